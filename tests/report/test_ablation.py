from dataclasses import replace

import numpy as np
import pytest

import seqrec_lib as sr
from seqrec_lib.report import ablation


def test_build_ablation_steps_goes_from_published_to_default_in_distinct_steps(ratings, clicks):
    steps = list(ablation.build_ablation_steps(ratings, sr.RALST.published(), sr.RALST()).values())
    assert steps[0] == sr.RALST.published() and steps[-1] == sr.RALST()
    assert len(set(map(repr, steps))) == len(steps) == 10
    assert steps[4] == sr.RALST(long_term=sr.LFM.published(), mixing="sgd")
    assert len(ablation.build_ablation_steps(clicks, sr.RALST.published(), sr.RALST())) == 8


def test_compute_length_gains_finds_gain_planted_in_long_histories(ratings):
    base = sr.evaluate(sr.Popularity(), ratings)
    users = base.users.assign(
        **{"ndcg@10": base.users["ndcg@10"] + (ratings.lengths > np.median(ratings.lengths))}
    )
    results = {"base": base, "better": replace(base, users=users)}
    gains = ablation.compute_length_gains(results, "base", ratings, "ndcg@10", bin_count=2)
    assert gains["value"].tolist() == pytest.approx([0, 1]) and gains["lengths"][0].startswith("15–")
