from dataclasses import replace

import pytest

from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import split_log
from seqrec_lib.report import subsets
from seqrec_lib.report.toys import build_toy_log


@pytest.mark.parametrize(
    ("lengths", "kept_count"),
    [([3, 3, 5_000], 3), ([3, 3, 5_001], 2), ([60, 60, 6_000], 3), ([60, 60, 6_001], 2), ([9_000] * 3, 3)],
)
def test_drop_outlier_histories_requires_both_thresholds(lengths, kept_count):
    log = build_toy_log(*("a " * length for length in lengths))
    subset = subsets.drop_outlier_histories(log)
    assert sorted(subset.lengths) == lengths[:kept_count]
    assert (subset.name == log.name) == (kept_count == 3)


def test_select_top_items_keeps_events_of_most_popular_items():
    log = build_toy_log("a b c", "c b c", "d")
    top = subsets.select_top_items(log, 2)
    assert top.to_frame().groupby("user")["item"].sum().to_dict() == {"0": "bc", "1": "cbc"}
    assert top.name.endswith(", top 2 items") and subsets.select_top_items(log, 4) is log


def test_sample_training_sessions_keeps_test_targets(clicks):
    log = replace(clicks, test_users=clicks.users[:100])
    original, subset = (
        split_log(each, "sessions") for each in (log, subsets.sample_training_sessions(log, 2))
    )
    assert len(subset.train.users) == len(original.train.users) // 2 and len(subset.item) == len(
        original.item
    )


def test_truncate_histories_keeps_last_events(ratings):
    short = subsets.truncate_histories(ratings, 20, 410)
    assert short.lengths.tolist() == [20] * 20
    user, frame = short.users[0], ratings.to_frame()
    assert short.to_frame()["item"][:20].tolist() == frame[frame["user"] == user]["item"].tail(20).tolist()


@pytest.mark.parametrize("kind", ["ratings", "clicks", "sessions"])
def test_shuffle_histories_keeps_targets_and_events_per_history(kind, ratings, clicks):
    sessions = replace(clicks, test_users=clicks.users[:99])
    log = {"ratings": ratings, "clicks": clicks, "sessions": sessions}[kind]
    before, after = (split_log(each, select_protocol(log)) for each in (log, subsets.shuffle_histories(log)))
    assert (before.item == after.item).all() and (before.train.time == after.train.time).all()
    assert (before.train.item != after.train.item).mean() > 0.5
    events = [
        each.train.to_frame().drop(columns="time").value_counts().sort_index() for each in (before, after)
    ]
    assert events[0].equals(events[1])
