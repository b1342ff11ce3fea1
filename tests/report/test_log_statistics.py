import pytest

from seqrec_lib.data.splits import split_log
from seqrec_lib.report import log_statistics
from seqrec_lib.report.toys import build_toy_log


@pytest.mark.parametrize("protocol", ["paper", "leave-one-out", "time"])
def test_build_timeline_roles_match_split(protocol, ratings):
    events = log_statistics.build_timeline(ratings, protocol, history_count=200)
    train = split_log(ratings, protocol).train
    for roles, subset in {
        ("training", "validation"): train,
        ("training",): split_log(train, protocol).train,
    }.items():
        assert sorted(events[events["role"].isin(roles)]["time"]) == sorted(subset.to_frame()["time"])
    starts = (
        log_statistics.build_timeline(ratings, protocol, history_count=3).groupby("history")["time"].min()
    )
    assert starts.tolist() == events.groupby("user")["time"].min().sort_values().iloc[[0, 99, 199]].tolist()


def test_compute_drift_matches_hand_computed_shares():
    drift = log_statistics.compute_drift(build_toy_log("a a b b c", "a a c c b", "c c d d a"), 3, top_count=2)
    assert drift.iloc[:, -1].tolist() == [1, 0.5, 0]
