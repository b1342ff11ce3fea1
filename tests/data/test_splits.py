import pandas as pd

import seqrec_lib as sr
from seqrec_lib.data.log import DAY
from seqrec_lib.data.splits import split_log
from seqrec_lib.report.toys import build_toy_log, tabulate_targets


def list_query_target_pairs(split):
    return list(tabulate_targets(split).replace("(unknown)", "?").itertuples(index=False, name=None))


def build_timed_log(*sessions):
    rows = [
        (n, item, pd.Timestamp(int(day * DAY) + step, unit="us"))
        for n, (day, text) in enumerate(sessions)
        for step, item in enumerate(text.split())
    ]
    return sr.read_log(pd.DataFrame(rows, columns=["user", "item", "time"]))


def test_paper_protocol_holds_out_a_tenth_rounded_up():
    split = split_log(build_toy_log("a b c d e f g h i j k", "k j", "a"), "paper")
    assert list_query_target_pairs(split) == [
        ("a b c d e f g h i", "?"),
        ("a b c d e f g h i", "k"),
        ("k", "?"),
    ]
    assert (len(split.train), split.left_out) == (11, 1)


def test_queries_contain_no_held_out_event():
    assert len(split_log(build_toy_log("a b c", "c a b"), "leave-one-out").queries.log) == 4


def test_sessions_protocol_holds_out_the_last_day_and_drops_unknown_items():
    split = split_log(
        build_timed_log((0, "a b c"), (1.5, "b c"), (2.5, "a new b a"), (3, "c new")), "sessions"
    )
    assert list_query_target_pairs(split) == [("a", "b"), ("a b", "a")]
    assert (len(split.train), split.left_out, split.exclude_seen) == (5, 3, False)


def test_time_protocol_cuts_all_histories_at_one_instant():
    log = build_timed_log(*[(day, "a b c") for day in range(9)], (9, "new a b"))
    split = split_log(log, "time")
    assert list_query_target_pairs(split) == [("", "a"), ("a", "b")]
    assert split.train.time.max() < 9 * DAY and split.left_out == 1


def test_sampled_negatives_are_unseen_items(ratings):
    split = split_log(ratings, "paper")
    seen_pairs = set(zip(ratings.user, ratings.items[ratings.item], strict=True))
    assert (split.sampled_negative >= 0).all() and not seen_pairs & set(
        zip(split.user, split.train.items[split.sampled_negative], strict=True)
    )
    assert split_log(build_toy_log("a b a"), "paper").sampled_negative.tolist() == [-1]


def test_time_protocol_holds_out_the_last_date_when_that_exceeds_a_tenth(ratings_frame):
    log = sr.read_log(ratings_frame.assign(time=ratings_frame["time"] // 250_000 * 86_400))
    assert len(split_log(log, "time").item) == (log.time == log.time.max()).sum()
