"""The harness scores a worker's output as the evaluator does. No test asserts on a duration."""

import sys
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest
from helpers import small_fusion

import seqrec_lib as sr
from benchmarks import gpu, leaderboard
from benchmarks.comparison import Runner, run_comparison
from seqrec_lib.data.splits import split_log
from seqrec_lib.evaluation.run_cache import run_all


def test_run_comparison_reports_the_metrics_of_evaluate(ratings):
    settings, split = {"factors": 4, "epochs": 3, "device": "cpu"}, split_log(ratings, "paper")
    expected = sr.evaluate(sr.LFM(**settings), ratings, "paper").metrics
    (ranking_row,) = run_comparison(
        [Runner("a", "ours.prepare_ranking", settings | {"model": "LFM"})], split, ["ndcg@10"], sys.executable
    )
    (rating_row,) = run_comparison(
        [Runner("b", "ours.prepare_rating_prediction", settings, run_count=1)],
        split,
        ["rmse"],
        sys.executable,
    )
    assert ranking_row["quality"] == f"NDCG@10 {expected['ndcg@10']:.4f}"
    assert rating_row["quality"] == f"RMSE {expected['rmse']:.4f}"


def test_leaderboard_averages_seeds_and_marks_insignificant_leads():
    model = small_fusion(epochs=1, mixing="constant")
    entry = leaderboard.Entry(
        "simulated-clicks", "sessions", "auto", model, leaderboard.SESSION_METRICS, seed_count=2
    )
    results = run_all(entry.list_runs())
    table = pd.DataFrame(leaderboard.iter_rows(entry, results))
    fusion, lfm = (table.set_index(["model", "metric"]).loc[name, "mrr@20"] for name in ("RA_LST", "LFM"))
    assert results[0].metrics != results[1].metrics
    assert fusion["value"] == pytest.approx(np.mean([each.metrics["mrr@20"] for each in results]))
    assert lfm["lead"] == pytest.approx(fusion["value"] - lfm["value"])
    assert f"{lfm['value']:.4f}†" not in leaderboard.format_markdown(table)
    assert f"{lfm['value']:.4f}†" in leaderboard.format_markdown(table.assign(lead_low=-1))


def test_check_agreement_passes_on_the_cpu_and_can_fail(ratings, monkeypatch):
    assert all(row["Agrees"] and row["Repeats"] for row in gpu.check_agreement(ratings, "cpu"))
    seeds = count()
    monkeypatch.setattr(gpu, "replace", lambda model, device: replace(model, device=device, seed=next(seeds)))
    row = next(gpu.check_agreement(ratings, "cpu"))
    assert not row["Agrees"] and not row["Repeats"]
