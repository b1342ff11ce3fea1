"""Verdicts on the sources' claims, and sentences on contrasts, computed from paired 95% intervals."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from seqrec_lib import Result
from seqrec_lib.evaluation import bootstrap
from seqrec_lib.evaluation.bootstrap import Runs, compute_contrast, list_results, replace_users
from seqrec_lib.report.labels import get_label

EQUIVALENCE_MARGIN = 0.05  # relative to the metric's value
AS_CLAIMED = "as claimed"  # the setup that determines a claim's verdict; other setups are supplementary
VERDICT_PHRASES = {
    "holds": "supports the claim",
    "fails": "*contradicts* the claim",
    "undecided": "leaves the claim *open*",
}


def judge_superiority(results: Mapping[str, Runs], a: str, b: str, metrics: list[str]) -> pd.DataFrame:
    """Return, per metric, the verdict on "a scores better than b": higher, or lower for an RMSE."""
    rows = pd.DataFrame(compute_contrast(results, a, b, metric) for metric in metrics)
    lower_is_better = rows["metric"].str.endswith("rmse")
    above, below = rows["low"] > 0, rows["high"] < 0
    return _add_verdicts(rows, below.where(lower_is_better, above), above.where(lower_is_better, below))


def judge_equivalence(results: Mapping[str, Runs], a: str, b: str, metrics: list[str]) -> pd.DataFrame:
    """Return, per metric, the verdict on "a is within EQUIVALENCE_MARGIN of b"."""
    rows = pd.DataFrame(compute_contrast(results, a, b, metric) for metric in metrics)
    margin = EQUIVALENCE_MARGIN * rows["b_value"]
    inside = (rows["low"] > -margin) & (rows["high"] < margin)
    return _add_verdicts(rows, inside, (rows["high"] < -margin) | (rows["low"] > margin))


def judge_epoch_lead(results: Mapping[str, Runs], a: str, b: str, metric: str, lead: float) -> pd.DataFrame:
    """Return the verdicts on "a is better than b at every epoch" and on "by at least `lead` on average"."""
    a_runs, sign = list_results(results[a]), -1 if metric.endswith("rmse") else 1
    epochs = a_runs[0].pools["epoch"].unique()
    pairs = [(_select_epoch(a_runs, epoch), _select_epoch(results[b], epoch)) for epoch in epochs]
    gaps, mean_gap = bootstrap.compute_simultaneous_differences(pairs, metric)
    low, high = np.sort(sign * np.array([*gaps, mean_gap])[:, 1:]).T  # of the lead per epoch, then its mean
    worst = int(high[:-1].argmin() if (high[:-1] < 0).any() else low[:-1].argmin())
    values = np.array([[bootstrap.compute_mean(runs, metric) for runs in pair] for pair in pairs])
    rows = pd.DataFrame(
        [[*values[worst], *gaps[worst]], [*values.mean(0), *mean_gap]],
        columns=["a_value", "b_value", "effect", "low", "high"],
    )
    names = [f"{a}, epoch {epochs[worst]}", f"{a}, mean of the epochs"]
    rows = rows.assign(a=names, metric=metric, data=a_runs[0].facts["data"], b=b, seeds=len(a_runs))
    thresholds = np.array([0, (1 - EQUIVALENCE_MARGIN) * lead])
    return _add_verdicts(rows, low[[worst, -1]] > thresholds, high[[worst, -1]] < thresholds)


def judge_best_epoch(results: dict[str, list[Result]], a: str, b: str) -> pd.DataFrame:
    """Return the verdict on "a's best epoch is later than b's". Their data differ, so only seeds vary."""
    a_epochs, b_epochs = np.array(
        [[run.facts["preference_epochs"] for run in results[key]] for key in (a, b)]
    )
    gaps = a_epochs - b_epochs
    margin = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
    keys = {"data": results[a][0].facts["data"], "a": a, "b": b, "seeds": len(gaps), "metric": "best epoch"}
    values = {"a_value": a_epochs.mean(), "b_value": b_epochs.mean(), "effect": gaps.mean()}
    rows = pd.DataFrame([keys | values | {"low": gaps.mean() - margin, "high": gaps.mean() + margin}])
    return _add_verdicts(rows, rows["low"] > 0, rows["high"] < 0)


def judge_claim(claim_id: str, text: str, *contrasts: pd.DataFrame, setup: str = AS_CLAIMED) -> pd.DataFrame:
    """Return the contrasts with the claim's verdict: it holds if all of them hold, and fails if any fails."""
    rows = pd.concat(contrasts, ignore_index=True)
    verdicts = set(rows["contrast_verdict"])
    verdict = "fails" if "fails" in verdicts else "holds" if verdicts == {"holds"} else "undecided"
    return pd.DataFrame({"claim": claim_id, "text": text, "setup": setup, "verdict": verdict, **rows})


def compute_disagreement(runs: list[Result], metric: str) -> list[Result]:
    """Return a result per pair of seeds, with their absolute difference per user as `disagreement`."""
    return [
        replace_users(runs[0], a.users.assign(disagreement=(a.users[metric] - b.users[metric]).abs()))
        for a, b in combinations(runs, 2)
    ]


def describe_comparison(results: Mapping[str, Runs], a: str, b: str, metric: str) -> str:
    return describe_contrast(compute_contrast(results, a, b, metric))


def describe_contrast(row: Mapping[str, Any]) -> str:
    """Return a Markdown sentence for a row of `compute_contrast`."""
    if row["low"] <= 0 <= row["high"]:
        verdict = "does not clearly differ from"
    else:
        is_better = (row["effect"] < 0) == row["metric"].endswith("rmse")
        verdict = "is **better** than" if is_better else "is **worse** than"
    return (
        "On {label}, `{a}` {relation} `{b}`: {a_value:.4f} against {b_value:.4f} "
        "(difference {effect:+.4f}, 95% interval {low:+.4f} to {high:+.4f})."
    ).format(label=get_label(row["metric"]), relation=verdict, **row)


def format_verdicts(claims: pd.DataFrame) -> str:
    """Return a Markdown list of each claim with its verdict, and its contrasts as a nested list."""
    lines = []
    for (claim_id, text, setup), rows in claims.groupby(["claim", "text", "setup"], sort=False):
        heading = text if setup == AS_CLAIMED else f"{text} ({setup})"
        lines.append(f"- **{claim_id}. {heading}: {rows['verdict'].iloc[0]}.**")
        lines += [
            f"    - {get_label(row['metric'])} on {get_label(row['data'])}: `{row['a']}` has "
            f"{row['a_value']:.4f}, and `{row['b']}` has {row['b_value']:.4f}. The difference is "
            f"{row['effect']:+.4f}, with a 95% interval of {row['low']:+.4f} to {row['high']:+.4f}, "
            f"which {VERDICT_PHRASES[row['contrast_verdict']]}."
            for row in rows.to_dict("records")
        ]
    return "\n".join(lines)


def format_verdict_table(claims: pd.DataFrame) -> str:
    """Return a Markdown table of each claim's verdict, deciding contrast and verdicts in other setups."""
    lines = []
    for (claim_id, text), rows in claims.reset_index(drop=True).groupby(["claim", "text"], sort=False):
        row, others = _select_deciding(rows[rows["setup"] == AS_CLAIMED]), rows[rows["setup"] != AS_CLAIMED]
        effect = "{effect:+.3f} ({low:+.3f} to {high:+.3f})".format(**row)
        contrast = f"{get_label(row['metric'])} on {get_label(row['data'])}, `{row['a']}` less `{row['b']}`"
        other_verdicts = "; ".join((others["setup"] + ": " + others["verdict"]).unique())
        lines.append([claim_id, text, f"**{row['verdict']}**", f"{effect}: {contrast}", other_verdicts])
    header = ["", "Claim", "Verdict", "Deciding difference (95% interval)", "Beside it"]
    return pd.DataFrame(lines, columns=header).to_markdown(index=False, disable_numparse=True) + "\n"


def _select_epoch(runs: Runs, epoch: int) -> list[Result]:
    return [
        replace_users(run, run.pools.set_index("epoch").loc[[epoch]].reset_index(drop=True))
        for run in list_results(runs)
    ]


def _select_deciding(rows: pd.DataFrame) -> pd.Series:
    """Return, of the contrasts with the claim's verdict, the largest if it fails, and else the smallest."""
    verdict = rows["verdict"].iloc[0]
    sizes = rows.loc[rows["contrast_verdict"] == verdict, "effect"].abs()
    return rows.loc[sizes.idxmax() if verdict == "fails" else sizes.idxmin()]


def _add_verdicts(rows: pd.DataFrame, holds: pd.Series, fails: pd.Series) -> pd.DataFrame:
    return rows.assign(contrast_verdict=np.select([fails, holds], ["fails", "holds"], "undecided"))
