import numpy as np
import pandas as pd
import pytest

import seqrec_lib as sr


def get_histories(log):
    return log.to_frame().groupby("user")["item"].agg(" ".join).to_dict()


@pytest.mark.parametrize(
    "order", [sorted, lambda ids: sorted(ids, key=str), lambda ids: sorted(ids, reverse=True)]
)
def test_read_log_shuffles_ties_that_are_sorted_by_item(order):
    items = order(range(1, 31))
    frame = pd.DataFrame({"user": np.repeat(range(50), 30), "item": items * 50, "time": 0})
    log = sr.read_log(frame)
    assert log.ties == "shuffle" and log.digest == sr.read_log(frame).digest
    assert (
        abs(np.corrcoef(log.position, [items.index(int(item)) for item in log.items[log.item]])[0, 1]) < 0.1
    )
    assert get_histories(sr.read_log(frame, ties="file"))["0"] == " ".join(map(str, items))


def test_read_log_keeps_tied_rows_in_order_in_a_chronological_file():
    frame = pd.DataFrame({"user": 1, "item": list("cadbe"), "time": [1, 1, 1, 1, 2]})
    assert get_histories(sr.read_log(frame)) == {"1": "c a d b e"}
    assert sr.read_log(frame.assign(time=[3, 1, 1, 1, 2])).ties == "shuffle"


def test_read_log_shuffles_histories_sorted_by_item_without_times():
    items = np.sort(
        np.random.default_rng(0).permuted(np.tile(np.arange(300), (100, 1)), axis=1)[:, :20]
    ).ravel()
    frame = pd.DataFrame({"user": np.repeat(range(100), 20), "item": items, "rating": items})
    log = sr.read_log(frame)
    assert abs(np.corrcoef(log.position, log.item)[0, 1]) < 0.1 and "sorted by item" in log.report()
    assert log.items[log.item].astype(int).tolist() == log.rating.tolist()
    assert sr.read_log(frame, ties="file").rating.tolist() == items.tolist()
    episodes = frame.assign(item=np.tile(range(20), 100))
    assert sr.read_log(episodes).item.tolist() == episodes["item"].tolist()
