import numpy as np
import pandas as pd
import torch
from numpy.testing import assert_allclose

import seqrec_lib as sr
from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Queries
from seqrec_lib.models.fusion.features import RecentEvents, compute_item_features


def test_fusion_features_match_hand_computed_values():
    frame = pd.DataFrame(
        {"user": [*"uuuuv"], "item": [*"abaac"], "time": [0, 1, 2, 9, 5], "rating": [1, 3, 5, 3, 3]}
    )
    log = sr.read_log(frame)
    recent = RecentEvents(Queries.from_log(log), slice(None), torch.device("cpu"))
    item_features = compute_item_features(log)
    assert_allclose(recent.compute_time_features().expm1(), [[4, 7], [1, np.nan]], rtol=1e-6)
    assert_allclose(
        recent.compute_repeat_features(item_features),
        [[0, 1, 0.5, np.log(4 * 3 / 5)], [1, 0, 0, np.log(2 * 3 / 5)]],
        rtol=1e-6,
    )
    assert_allclose(
        recent.compute_rating_features(RatingScale.from_log(log))[0], [1, 0, 0, 2**0.5, -2, 2], rtol=1e-6
    )
    assert_allclose(
        recent.compute_candidate_features(torch.tensor([[0, 1, 2]] * 2))[0],
        [[1, 1, 1, np.log(4)], [1 / 3, 0, 1, np.log(2)], [0, 0, 0, 0]],
        rtol=1e-6,
    )
    trend = item_features[:, 1]
    assert trend.argmax() == 0 and trend.argmin() == 1  # a has the newest event, and b only an old one
