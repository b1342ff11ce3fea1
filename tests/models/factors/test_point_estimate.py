import numpy as np
import pandas as pd
import pytest
from helpers import small_lfm
from numpy.testing import assert_allclose, assert_array_equal

import seqrec_lib as sr
from seqrec_lib.data.log import Queries
from seqrec_lib.report.toys import build_toy_log


@pytest.mark.parametrize("task", ["preference", "stars"])
def test_compute_user_vectors_matches_least_squares_for_new_history(task, ratings):
    head = small_lfm(epochs=10, negatives=2).fit(ratings).get_head(task)
    frame = pd.DataFrame({"user": "new", "item": [5, 9, 5, 30], "rating": [5, 1, 4, 3]})
    log = sr.read_log(frame).reindex_items(ratings.items)
    vectors, bias, objective = head.item_vectors, head.factors.item_bias, head.objective
    unseen, width = np.setdiff1d(np.arange(len(vectors)), log.item), vectors.shape[1]
    weight = np.sqrt(objective.negatives * len(log) / len(unseen))
    ridge = np.sqrt(objective.l2 * len(log) * (1 + objective.negatives))
    design = np.vstack([vectors[log.item], weight * vectors[unseen], ridge * np.eye(width)])
    targets = np.concatenate(
        [objective.compute_targets(log) - bias[log.item], -weight * bias[unseen], np.zeros(width)]
    )
    expected = np.linalg.lstsq(design, targets)[0]
    assert_allclose(head.compute_user_vectors(Queries.from_log(log))[0], expected, atol=1e-4)


def test_compute_user_vectors_returns_trained_factors_for_training_history(ratings):
    head = small_lfm().fit(ratings).get_head("stars")
    assert_array_equal(head.compute_user_vectors(Queries.from_log(ratings))[:, :8], head.factors.user[:, :8])


def test_fold_in_is_finite_without_regularization():
    model = sr.LFM(l2=0, init_scale=0.3, epochs=50).fit(build_toy_log("a b c", "c d", "b d e"))
    assert len(model.recommend(["a", "e"])) == 3


def test_sgd_trainer_names_learning_rate_on_divergence(ratings):
    with pytest.raises(FloatingPointError, match="learning_rate"):
        small_lfm(learning_rate=5).fit(ratings)
