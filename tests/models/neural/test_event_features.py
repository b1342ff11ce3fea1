import numpy as np
import pandas as pd
import pytest
from helpers import all_scores, small_gru, small_sasrec

import seqrec_lib as sr
from seqrec_lib.models.neural.features import ERA_BUCKETS, GAP_BUCKETS, RATING_BUCKETS, EventFeatures
from seqrec_lib.report.toys import build_toy_log


def test_compute_buckets_matches_hand_computed_values():
    frame = pd.DataFrame(
        {"user": [*"aaaab"], "item": [*"vwxyz"], "time": [0, 0, 1, 8, 9], "rating": [10, 30, 50, 35, 10]}
    )
    log = sr.read_log(frame, ties="file")
    features = EventFeatures.from_log(log, reads_ratings=True, reads_times=True)
    rating, gap, era = features.compute_buckets(log).T
    assert (rating - 1).tolist() == [0, 4, 8, 5, 0]
    assert (gap - 1 - RATING_BUCKETS).tolist() == [GAP_BUCKETS - 1, 0, 1, 3, GAP_BUCKETS - 1]
    assert (era - 1 - RATING_BUCKETS - GAP_BUCKETS).tolist() == [0, 0, 15, 23, ERA_BUCKETS - 1]
    assert not features.compute_buckets(build_toy_log("v w")).any()
    assert EventFeatures.from_log(build_toy_log("v w"), reads_ratings=True, reads_times=True).is_empty


@pytest.mark.parametrize("create_model", [small_gru, small_sasrec])
@pytest.mark.parametrize(("column", "setting"), [("rating", "read_ratings"), ("time", "read_times")])
def test_network_uses_planted_feature_unless_disabled(create_model, column, setting):
    """After a and b comes x or y, and only the feature of b determines which."""
    label = np.random.default_rng(0).integers(2, size=400)
    feature = {"rating": [[3, 1, 3], [3, 5, 3]], "time": [[0, 2, 900], [0, 600, 900]]}[column]
    items = np.array([[*"abx"], [*"aby"]])[label]
    frame = pd.DataFrame(
        {"user": np.repeat(range(400), 3), "item": items.ravel(), column: np.array(feature)[label].ravel()}
    )
    prefixes, accuracy = sr.read_log(frame[frame["item"] < "x"]), {}
    for is_enabled in (True, False):
        model = create_model(epochs=12, learning_rate=0.02, feedback="implicit", **{setting: is_enabled})
        top_item = model.fit(sr.read_log(frame)).recommend_all(prefixes, k=1).set_index("user")["item"]
        accuracy[is_enabled] = np.mean(top_item[[str(user) for user in range(400)]] == items[:, 2])
        assert model.recommend(["a"], k=1)["item"].item() == "b"  # a list of ids has no features
    assert accuracy[True] == 1 and accuracy[False] < 0.6


def test_stars_head_reads_ratings_when_read_ratings_is_false(ratings_frame, ratings):
    model = small_gru(read_ratings=False).fit(ratings)
    inverted = sr.read_log(ratings_frame.assign(rating=6 - ratings_frame["rating"]))
    assert (all_scores(model, ratings) == all_scores(model, inverted)).all()
    assert not np.allclose(
        model.predict_ratings(ratings, ratings_frame), model.predict_ratings(inverted, ratings_frame)
    )
