import numpy as np
import pandas as pd
import pytest
from helpers import Fixed, all_scores, small_gru, small_lfm
from sklearn import metrics

import seqrec_lib as sr
from seqrec_lib.data.log import DAY
from seqrec_lib.data.protocols import PROTOCOLS
from seqrec_lib.data.splits import split_log
from seqrec_lib.metrics import top_k
from seqrec_lib.report.toys import build_toy_log


def build_timed_log(*sessions):
    rows = [
        (n, item, pd.Timestamp(int(day * DAY) + step, unit="us"))
        for n, (day, text) in enumerate(sessions)
        for step, item in enumerate(text.split())
    ]
    return sr.read_log(pd.DataFrame(rows, columns=["user", "item", "time"]))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_metrics_match_scikit_learn(protocol, ratings):
    split = split_log(ratings, protocol)
    model = small_lfm().fit(split.train)
    is_nonempty = split.queries.ends > split.queries.starts
    scores, relevant = (
        all_scores(model, split.queries),
        np.zeros((len(split.queries), len(model.catalogue.items))),
    )
    assert is_nonempty.all() and (split.item >= 0).all()
    if split.exclude_seen:
        scores[split.queries.list_events(slice(None))] = -1e9
    relevant[split.query, split.item] = 1
    result = sr.evaluate(small_lfm(), ratings, protocol).metrics
    assert result["ndcg@10"] == pytest.approx(metrics.ndcg_score(relevant, scores, k=10))
    top_relevance = np.take_along_axis(relevant, np.argsort(-scores)[:, :20], 1)
    assert result["recall@20"] == pytest.approx(np.mean(top_relevance.sum(1) / relevant.sum(1)))
    if protocol != "paper":
        labels = range(len(model.catalogue.items))
        assert result["hr@10"] == pytest.approx(
            metrics.top_k_accuracy_score(split.item, scores, k=10, labels=labels)
        )
        has_hit = top_relevance.any(1)
        assert result["mrr@20"] == pytest.approx(
            has_hit.mean() * metrics.label_ranking_average_precision_score(relevant[has_hit], scores[has_hit])
        )
    if protocol in ("paper", "leave-one-out"):
        target_pairs = pd.DataFrame(
            {"user": ratings.users[split.user], "item": model.catalogue.items[split.item]}
        )
        assert result["rmse"] == pytest.approx(
            metrics.root_mean_squared_error(split.rating, model.predict_ratings(split.train, target_pairs))
        )


def test_recall_is_zero_for_constant_scores():
    items = [f"i{n}" for n in range(100)]
    log = build_timed_log((0, " ".join(items)), (5, "i0 i1 i2"))
    assert sr.evaluate(Fixed(scores=dict.fromkeys(items, 1)), log, "sessions").metrics["recall@20"] == 0


def test_tied_targets_take_the_last_ranks_of_their_tie():
    log = build_toy_log("a a a a a a a a a x y", "x y z w a")
    users = sr.evaluate(Fixed(scores={"a": 9, "w": 2, "x": 1, "y": 1, "z": 1}), log, "paper").users
    assert users.loc["0", "ndcg@10"] == pytest.approx(
        (1 / np.log2(4) + 1 / np.log2(5)) / (1 + 1 / np.log2(3))
    )
    assert users.loc["0", "mrr@20"] == pytest.approx(1 / 3)


def test_unknown_and_seen_targets_are_misses():
    result = sr.evaluate(
        sr.Popularity(), build_toy_log("a b new", "a b a", "b a c c", "a b"), "leave-one-out"
    )
    assert result.users["hr@10"].tolist() == [0, 0, 0, 1]
    assert (result.facts["unknown_targets"], result.facts["seen_targets"]) == (1, 2)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_metrics_do_not_depend_on_the_block_size(protocol, ratings, monkeypatch):
    expected = sr.evaluate(small_gru(), ratings, protocol)
    monkeypatch.setitem(top_k.BLOCK_SCORES, "cpu", 250)
    monkeypatch.setattr(top_k, "BLOCK_PAIRS", 7)
    pd.testing.assert_frame_equal(sr.evaluate(small_gru(), ratings, protocol).users, expected.users)
