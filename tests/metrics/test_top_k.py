import numpy as np
import pytest
import torch
from helpers import Fixed

import seqrec_lib as sr
from seqrec_lib.metrics import top_k
from seqrec_lib.report.toys import build_toy_log


@pytest.mark.parametrize("score", [np.nan, np.inf, -np.inf])
def test_ranking_rejects_non_finite_scores(score):
    model, log = Fixed(scores={"a": 1, "b": score, "c": 0}), build_toy_log("a b c", "c b a")
    with pytest.raises(FloatingPointError, match="NaN or infinite"):
        sr.evaluate(model, log, "leave-one-out")
    with pytest.raises(FloatingPointError, match="NaN or infinite"):
        model.fit(log).recommend(["a"])


def test_recommend_returns_only_catalogue_items_when_all_scores_are_negative():
    model = Fixed(scores={"0": -3, "1": -1, "2": -2}).fit(build_toy_log("0 1 2"))
    assert model.recommend(["0"], k=10, exclude_seen=False)["item"].tolist() == ["1", "2", "0"]


@pytest.mark.parametrize("item_count", [7, 640, 1001])
@pytest.mark.parametrize("level_count", [3, 10**6])
def test_select_top_k_matches_torch_topk(item_count, level_count):
    torch.manual_seed(0)
    scores = torch.randint(level_count, (40, item_count)).float()
    scores[0, 5:], scores[1, -3:], scores[2, :: max(item_count // 16, 1)] = (
        -torch.inf,
        level_count,
        level_count,
    )
    values, indices = top_k.select_top_k(scores, 10)
    assert values.equal(scores.topk(min(10, item_count)).values) and values.equal(scores.gather(1, indices))
    assert (indices.sort().values.diff() > 0).all()


def test_recommend_breaks_ties_by_item_index_in_any_batch():
    items = [str(n) for n in range(700)]
    model = Fixed(scores={item: int(item) % 100 // 95 + (item == "650") * 5 for item in items})
    model.fit(build_toy_log(" ".join(items)))
    expected = ["650", "95", "97", "98", "99", "195"]
    assert model.recommend(["96"], k=6)["item"].tolist() == expected
    assert model.recommend_all(build_toy_log(*["96"] * 40), k=6)["item"].tolist() == expected * 40
