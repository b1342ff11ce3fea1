from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import seqrec_lib as sr
from seqrec_lib.evaluation.bootstrap import replace_users
from seqrec_lib.report.claims import (
    compute_disagreement,
    describe_comparison,
    format_verdict_table,
    format_verdicts,
    judge_best_epoch,
    judge_claim,
    judge_epoch_lead,
    judge_equivalence,
    judge_superiority,
)


@pytest.fixture(scope="module")
def build_runs(ratings):
    base = sr.evaluate(sr.Popularity(), ratings)

    def build(*values):
        metrics = [{"ndcg@10": value, "rmse": value} for value in values]
        return [replace(base, users=base.users.assign(**each), metrics=each) for each in metrics]

    return build


@pytest.mark.parametrize(
    ("values", "on_ndcg", "on_rmse", "equivalence"),
    [
        ((0.51, 0.512, 0.514), "holds", "fails", "holds"),
        ((0.3, 0.32, 0.35), "fails", "holds", "fails"),
        ((0.4, 0.7, 0.7), "undecided", "undecided", "undecided"),
        ((0.52, 0.525, 0.53), "holds", "fails", "undecided"),
        ((0.5, 0.5, 0.5), "undecided", "undecided", "holds"),
    ],
)
def test_judge_superiority_and_equivalence_match_expected_verdicts(
    build_runs, values, on_ndcg, on_rmse, equivalence
):
    results = {"a": build_runs(*values), "b": build_runs(0.5, 0.5, 0.5)}
    rows = judge_superiority(results, "a", "b", ["ndcg@10", "rmse"])
    assert rows["contrast_verdict"].tolist() == [on_ndcg, on_rmse]
    assert rows["effect"].tolist() == pytest.approx([np.mean(values) - 0.5] * 2)
    assert judge_equivalence(results, "a", "b", ["ndcg@10"])["contrast_verdict"].item() == equivalence


@pytest.mark.parametrize(
    ("baselines", "verdict"), [("ww", "holds"), ("wt", "undecided"), ("wl", "fails"), ("tl", "fails")]
)
def test_judge_claim_holds_only_if_all_contrasts_hold(build_runs, baselines, verdict):
    results = {"a": build_runs(0.5), "w": build_runs(0.4), "t": build_runs(0.5), "l": build_runs(0.6)}
    rows = judge_claim(
        "C0", "A wins", *(judge_superiority(results, "a", baseline, ["ndcg@10"]) for baseline in baselines)
    )
    assert f"**C0. A wins: {verdict}.**" in format_verdicts(rows)


def test_compute_disagreement_and_judge_best_epoch_match_hand_computed_values(build_runs):
    pairs = compute_disagreement(build_runs(0.1, 0.2, 0.6), "ndcg@10")
    assert [each.metrics["disagreement"] for each in pairs] == pytest.approx([0.1, 0.5, 0.4])
    runs = {
        name: [replace(pairs[0], facts={"data": "toy", "preference_epochs": n}) for n in epochs]
        for name, epochs in {"late": (10, 12, 14), "early": (5, 6, 7)}.items()
    }
    row = judge_best_epoch(runs, "late", "early").iloc[0]
    assert (row["effect"], row["low"]) == pytest.approx((6, 6 - 4.3027 / 3**0.5), abs=1e-3)
    assert row["contrast_verdict"] == "holds"


@pytest.mark.parametrize(
    ("leads", "verdicts_on_ndcg", "worst"),
    [
        ((0.02, 0.03, 0.04), ["holds", "holds"], 1),
        ((0.05, -0.01, 0.05), ["fails", "holds"], 2),
        ((0.01, 0.01, 0.005), ["holds", "fails"], 3),
        ((0.05, 0, 0.05), ["undecided", "holds"], 2),
    ],
)
@pytest.mark.parametrize(("metric", "sign"), [("ndcg@10", 1), ("rmse", -1)])
def test_judge_epoch_lead_matches_expected_verdicts(build_runs, leads, verdicts_on_ndcg, worst, metric, sign):
    def build_curve(values):
        pools = pd.DataFrame({"epoch": np.repeat([1, 2, 3], 9), "queries": 1, "targets": 1})
        return replace(build_runs(0)[0], pools=pools.assign(**{metric: np.repeat(values, 9)}))

    results = {"a": build_curve(0.5 + sign * np.array(leads)), "b": build_curve([0.5] * 3)}
    rows = judge_epoch_lead(results, "a", "b", metric, lead=0.015)
    assert rows["contrast_verdict"].tolist() == verdicts_on_ndcg and rows["a"][0] == f"a, epoch {worst}"
    assert rows["effect"].tolist() == pytest.approx([sign * leads[worst - 1], sign * np.mean(leads)])


def test_format_verdict_table_shows_deciding_contrast_and_other_setups(build_runs):
    results = {"a": build_runs(0.5), "w": build_runs(0.1), "l": build_runs(0.6)}
    holding, failing = (judge_superiority(results, "a", baseline, ["ndcg@10"]) for baseline in "wl")
    table = format_verdict_table(
        pd.concat(
            [
                judge_claim("C0", "A wins", holding, failing),
                judge_claim("C0", "A wins", holding, setup="tuned"),
            ]
        )
    )
    assert "**fails** | -0.100 (-0.100 to -0.100)" in table and "tuned: holds" in table


@pytest.mark.parametrize(
    ("metric", "shift", "expected"),
    [("ndcg@10", 0.1, "**better**"), ("rmse", 0.1, "**worse**"), ("rmse", 0, "not clearly differ")],
)
def test_describe_comparison_states_direction_of_effect(build_runs, metric, shift, expected):
    (base,) = build_runs(0.5)
    values = np.linspace(0.1, 0.9, len(base.users))
    a, b = (replace_users(base, base.users.assign(**{metric: values + offset})) for offset in (shift, 0))
    assert expected in describe_comparison({"A": a, "B": b}, "A", "B", metric)
