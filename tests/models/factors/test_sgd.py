import numpy as np
import pytest
import torch
from helpers import small_lfm
from numpy.testing import assert_allclose, assert_array_equal

from seqrec_lib.models.factors import sgd
from seqrec_lib.report.toys import build_toy_log


def draw_factors(log, width=3):
    rng = np.random.default_rng(0)
    shapes = (len(log.users), width), (len(log.items), width), len(log.users), len(log.items)
    return sgd.Factors(*(rng.normal(0, 0.3, shape).astype(np.float32) for shape in shapes))


def create_zero_factors(log):
    return sgd.Factors(*map(np.zeros_like, draw_factors(log)))


def iter_epoch_factors(log, targets, initial, *, rate=0, bias_rate, l2=0, negatives=0):
    descent = sgd.FactorDescent(log, targets, sgd.SgdStep(*np.float32([rate, bias_rate, l2])), negatives)
    descent.set_factors(initial)
    rng = np.random.default_rng(0)
    while True:
        descent.run_epoch(rng)
        yield descent.get_factors()


def test_run_epoch_matches_python_loop():
    log, targets, rate, l2 = build_toy_log("a c b a"), np.float32([1, -1, 2, 0.5]), 0.1, 0.05
    (p,), q, (b,), c = draw_factors(log)
    for i, target in zip(log.item, targets, strict=True):
        error = target - p @ q[i] - b - c[i]
        p, q[i] = p + rate * (error * q[i] - l2 * p), q[i] + rate * (error * p - l2 * q[i])
        b, c[i] = b + rate * (error - l2 * b), c[i] + rate * (error - l2 * c[i])
    fitted = next(iter_epoch_factors(log, targets, draw_factors(log), rate=rate, bias_rate=rate, l2=l2))
    for actual, expected in zip(fitted, ([p], q, [b], c), strict=True):
        assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("min_parallel_events", [1, 10**9])
def test_run_epoch_visits_each_event_once(ratings, min_parallel_events, monkeypatch):
    """With zero factors and a tiny rate, bias / rate is the sum of the errors, which are 1 per event."""
    monkeypatch.setattr(sgd, "MIN_PARALLEL_EVENTS", min_parallel_events)
    targets, rate = np.ones(len(ratings), np.float32), 1e-6
    fitted = next(iter_epoch_factors(ratings, targets, create_zero_factors(ratings), bias_rate=rate))
    assert_allclose(fitted.item_bias / rate, ratings.counts, rtol=1e-3)


@pytest.mark.parametrize("min_parallel_events", [1, 10**9])
def test_run_epoch_resamples_unseen_negatives(min_parallel_events, monkeypatch):
    """Only the negatives of user 0 have an error, of -1 each, so -bias / rate counts them."""
    monkeypatch.setattr(sgd, "MIN_PARALLEL_EVENTS", min_parallel_events)
    log = build_toy_log(" ".join(f"i{n}" for n in range(40)), " ".join(f"i{n}" for n in range(40, 100)))
    initial, rate = create_zero_factors(log)._replace(user_bias=np.float32([1, 0])), 1e-6
    epochs = iter_epoch_factors(log, (log.user == 0).astype(np.float32), initial, bias_rate=rate, negatives=2)
    first = np.rint(-next(epochs).item_bias / rate)
    second = np.rint(-next(epochs).item_bias / rate) - first
    assert first.sum() == second.sum() == 80
    assert not first[:40].any()
    assert (first != second).any()


@pytest.mark.parametrize("cell_events", [10**9, 1])
def test_run_epoch_drops_no_event_across_batches_or_cells(clicks, cell_events, monkeypatch):
    monkeypatch.setattr(sgd, "MIN_PARALLEL_EVENTS", 10**9 if cell_events > 1 else 1)
    monkeypatch.setattr(sgd, "CELL_EVENTS", cell_events)
    assert len(clicks) > sgd.BATCH_SIZE
    targets, rate = np.ones(len(clicks), np.float32), 1e-7
    fitted = next(iter_epoch_factors(clicks, targets, create_zero_factors(clicks), bias_rate=rate))
    assert_allclose(fitted.user_bias / rate, clicks.lengths, rtol=1e-3)


def test_run_epoch_is_independent_of_thread_count(ratings, monkeypatch):
    monkeypatch.setattr(sgd, "MIN_PARALLEL_EVENTS", 1)
    item_factors = []
    for thread_count in (1, 4):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        item_factors.append(small_lfm().fit(ratings).get_head("preference").factors.item)
    assert_array_equal(*item_factors)


def test_negative_sampling_terminates_when_user_has_every_item():
    assert len(small_lfm().fit(build_toy_log("a b c", "a")).recommend(["a"])) == 2
