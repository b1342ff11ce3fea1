import numpy as np
import pytest
import torch

from seqrec_lib.models.neural.sampling import NegativeSampler, draw_targets
from seqrec_lib.report.toys import build_toy_log


def test_negative_sampler_follows_given_distribution():
    probability = np.array([0.5, 0.3, 0.15, 0.05, 0.0])
    items = NegativeSampler(probability, 100_000, torch.Generator().manual_seed(0)).draw_items()
    assert np.bincount(items, minlength=5) / 100_000 == pytest.approx(probability, abs=0.005)


def test_draw_targets_stays_within_history_at_mean_distance_of_horizon():
    log, rng = build_toy_log("a b c", " ".join(["x"] * 20_000), "d e"), np.random.default_rng(0)
    source = np.flatnonzero(log.position < log.lengths[log.user] - 1)
    target = draw_targets(log, 4, rng)[source]
    assert (target > source).all() and (log.user[target] == log.user[source]).all()
    assert np.mean(target - source) == pytest.approx(4, abs=0.1)
