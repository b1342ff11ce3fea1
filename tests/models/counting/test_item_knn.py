import numpy as np
from helpers import all_scores
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import cosine_similarity

import seqrec_lib as sr
from seqrec_lib.report.toys import build_toy_log


def test_item_knn_sums_cosine_similarities_decayed_by_age(ratings):
    matrix = np.zeros((len(ratings.items), len(ratings.users)))
    matrix[ratings.item, ratings.user] = 1
    older, newer = cosine_similarity(matrix)[ratings.items.get_indexer(["4", "9"])]
    model = sr.ItemKNN(shrink=0, decay=0.25).fit(ratings)
    assert_allclose(all_scores(model, build_toy_log("4 9"))[0], 0.25 * older + newer, atol=1e-5)


def test_item_knn_keeps_given_neighbour_count(ratings):
    assert (all_scores(sr.ItemKNN(neighbours=5).fit(ratings), build_toy_log("4")) > 1e-4).sum() == 5
