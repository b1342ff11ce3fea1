import numpy as np
import pytest
from helpers import small_gru

from seqrec_lib.models.neural.lanes import PADDING, build_lane_schedule, split_long_histories
from seqrec_lib.report.toys import build_toy_log


@pytest.mark.parametrize("seed", range(10))
def test_build_lane_schedule_places_each_history_once_contiguously_with_little_padding(seed):
    rng = np.random.default_rng(seed)
    ends = np.cumsum(lengths := rng.geometric(0.2, 500) - 1)
    starts = ends - lengths
    schedule = build_lane_schedule(starts, ends, rng.integers(1, 40), rng)
    assert sorted(schedule[schedule != PADDING]) == list(range(ends[-1]))
    is_continuation = (schedule[1:] != PADDING) & ~np.isin(schedule[1:], starts)
    assert (schedule[1:][is_continuation] == schedule[:-1][is_continuation] + 1).all()
    assert np.isin(schedule[0], starts).all()
    assert (schedule != PADDING).mean() > 0.95


def test_split_long_histories_gives_trainable_pieces_that_fill_lanes():
    log = build_toy_log("a b c", "a b " * 5_250, "c a")
    assert split_long_histories(log, 8).lengths.tolist() == [3, *[1000] * 10, 500, 2]
    assert split_long_histories(log, 1) is log
    assert small_gru(epochs=1, learning_rate=0.03).fit(log).recommend(["b", "a"])["item"][0] == "b"
