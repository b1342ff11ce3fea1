from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import small_fusion

import seqrec_lib as sr
from seqrec_lib.evaluation.bootstrap import compute_difference


def test_stacking_outperforms_complementary_members():
    """LFM can predict the next item's category, which is the user's, and rules its index in the category."""
    rng, rows = np.random.default_rng(0), []
    for user in range(600):
        category, start = rng.integers(6), rng.integers(20)
        categories = np.where((rng.random(8) < 0.6) | (np.arange(8) > 6), category, rng.integers(6, size=8))
        rows += [(user, 20 * each + (start + n) % 20) for n, each in enumerate(categories)]
    log = sr.read_log(pd.DataFrame(rows, columns=["user", "item"]))
    members = {
        "long_term": sr.LFM(factors=6, epochs=30),
        "short_term": sr.SequentialRules(max_length=2, max_gap=1),
    }
    result = sr.evaluate(sr.RALST(**members, rules=None, knn=None), log, "leave-one-out")
    assert all(compute_difference(result, member, "ndcg@10").low > 0 for member in result.members.values())
    assert 0.1 < result.facts["preference_theta"] < 0.9


def test_stacking_with_untrained_member_is_no_worse_than_rules(clicks):
    untrained = replace(small_fusion().short_term, epochs=1, learning_rate=1e-9, input="embedding")
    result = sr.evaluate(small_fusion(short_term=untrained), clicks, "sessions")
    assert compute_difference(result, result.members["rules"], "ndcg@10").high > 0


@pytest.mark.parametrize("mixing", ["constant", "gate"])
def test_describe_gate_reports_varying_theta_only_for_gate_mixing(mixing, ratings):
    thetas_by_feature = sr.evaluate(small_fusion(mixing=mixing), ratings).facts["preference_gate"]
    assert list(thetas_by_feature)[:3] == ["history length", "last pause", "lfm confidence"]
    assert all((low != high) == (mixing == "gate") for low, high in thetas_by_feature.values())
