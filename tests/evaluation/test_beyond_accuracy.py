from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import Fixed, small_lfm
from scipy import stats

import seqrec_lib as sr
from seqrec_lib.evaluation.beyond_accuracy import evaluate_beyond_accuracy
from seqrec_lib.report.toys import build_toy_log


def test_evaluate_beyond_accuracy_matches_hand_computed_coverage_and_bestsellers():
    """Of 20 items, 0 and 1 are the bestsellers. The users' top 10 are 2 to 11, and 0 and 3 to 11."""
    log = build_toy_log("0 1 5", "1 2 0", "0", "0", "1", *map(str, range(3, 20)))
    result = evaluate_beyond_accuracy(Fixed(scores={str(n): -n for n in range(20)}), log, "leave-one-out")
    assert result.users["bestsellers"].tolist() == [0, 0.1]
    assert (result.facts["coverage"], result.facts["bestseller_targets"]) == (11 / 20, 0.5)


def test_evaluate_beyond_accuracy_includes_the_metrics_of_evaluate(ratings):
    model = replace(small_lfm(), feedback="implicit")
    assert (
        sr.evaluate(model, ratings).metrics.items()
        <= evaluate_beyond_accuracy(model, ratings, "paper").metrics.items()
    )


def test_sampled_ndcg_follows_the_hypergeometric_distribution():
    """50 of each target's 998 unseen negatives rank above it."""
    pairs = pd.DataFrame({"user": np.repeat(range(2000), 2), "item": [999, 50] * 2000})
    log = sr.read_log(pd.concat([pairs, pd.DataFrame({"user": range(2000, 3000), "item": range(1000)})]))
    result = evaluate_beyond_accuracy(Fixed(scores={str(n): -n for n in range(1000)}), log, "leave-one-out")
    expected = stats.hypergeom(998, 50, 100).pmf(range(10)) @ (1 / np.log2(np.arange(2, 12)))
    assert result.metrics["ndcg@10"] == 0
    assert result.metrics["sampled_ndcg@10"] == pytest.approx(expected, abs=0.008)
