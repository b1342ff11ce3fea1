import numpy as np
import pandas as pd
import torch
from helpers import small_lfm
from numpy.testing import assert_array_equal

import seqrec_lib as sr
from seqrec_lib.report.toys import build_toy_log


def test_gibbs_has_lower_rmse_than_sgd_on_planted_factors(ratings):
    sgd, gibbs = (
        sr.evaluate(sr.LFM(feedback="ratings", factors=8, bayesian=each), ratings) for each in (False, True)
    )
    assert gibbs.metrics["rmse"] < 0.95 * sgd.metrics["rmse"]


def test_posterior_head_weights_recent_ratings_above_old_ones(ratings):
    model, items = small_lfm(bayesian=True).fit(ratings), ratings.items[:40]
    low, high, users = [1] * 20, [5] * 20, ["rising", "falling"]
    histories = pd.DataFrame({"user": np.repeat(users, 40), "item": [*items, *items[::-1]]})
    log = sr.read_log(histories.assign(rating=low + high + high + low))  # the same ratings, in reverse
    rising, falling = model.predict_ratings(log, pd.DataFrame({"user": users, "item": ratings.items[50]}))
    assert rising > falling + 0.3


def test_posterior_head_personalizes_history_without_ratings(ratings):
    """In the planted log, users select the items that they rate highly."""
    frame, model = ratings.to_frame(), small_lfm(bayesian=True, epochs=10).fit(ratings)
    personalized = model.predict_ratings(sr.read_log(frame.drop(columns="rating")), frame)
    cold_start = model.predict_ratings(build_toy_log("1"), frame.assign(user="unknown"))
    assert np.std(personalized - frame["rating"]) < 0.9 * np.std(cold_start - frame["rating"])


def test_gibbs_is_independent_of_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {name: rng.integers(n, size=6000) for name, n in {"user": 1500, "item": 40, "rating": 5}.items()}
    )
    log, predictions = sr.read_log(frame), []
    for thread_count in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        model = small_lfm(bayesian=True, feedback="ratings", epochs=1).fit(log)
        predictions.append(model.predict_ratings(log, frame))
    assert_array_equal(*predictions)


def test_gibbs_predicts_constant_ratings_exactly(ratings_frame):
    log = sr.read_log(ratings_frame.assign(rating=1))
    assert sr.evaluate(small_lfm(bayesian=True), log).metrics["rmse"] == 0
