"""What a network reads of an event besides its item: its rating, its date, and the time gap before it."""

from typing import NamedTuple, Self

import numpy as np

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import SECOND, Log
from seqrec_lib.runtime.state import State, load_tuple, to_numpy

UNKNOWN = 0
RATING_BUCKETS, GAP_BUCKETS, ERA_BUCKETS = 9, 28, 32
FEATURE_ROW_COUNT = 1 + RATING_BUCKETS + GAP_BUCKETS + ERA_BUCKETS


class EventFeatures(NamedTuple):
    """Maps each feature to a row of one small embedding. What a log lacks is UNKNOWN."""

    scale: RatingScale | None = None  # set if ratings are read
    era_starts: np.ndarray | None = None  # set if times are read

    @classmethod
    def from_log(cls, log: Log, reads_ratings: bool, reads_times: bool) -> Self:
        scale = RatingScale.from_log(log) if reads_ratings and log.rating is not None else None
        era_starts = np.quantile(log.time, np.arange(1, ERA_BUCKETS) / ERA_BUCKETS, method="lower")
        return cls(scale, era_starts if reads_times and log.has_timestamps else None)

    @classmethod
    def from_state(cls, state: State) -> Self:
        scale = load_tuple(RatingScale, state, "scale") if "scale.mean" in state else None
        return cls(scale, to_numpy(state["era_starts"]) if "era_starts" in state else None)

    @property
    def is_empty(self) -> bool:
        return self.scale is None and self.era_starts is None

    def compute_buckets(self, log: Log) -> np.ndarray:
        """Return [event, feature]. An event's buckets depend on no later event."""
        columns, unknown = [], np.full(len(log), UNKNOWN)
        if self.scale is not None:
            level = np.rint(self.scale.to_stars(log, self.scale.low) * (RATING_BUCKETS - 1) / 4)
            columns.append(unknown if log.rating is None else 1 + level.clip(0, RATING_BUCKETS - 1))
        if self.era_starts is not None:
            seconds = np.diff(log.time, prepend=0).clip(min=0) / SECOND
            log_gap = np.ceil(np.log2(1 + seconds)).clip(max=GAP_BUCKETS - 2)
            gap = 1 + RATING_BUCKETS + np.where(log.position > 0, log_gap, GAP_BUCKETS - 1)
            era = 1 + RATING_BUCKETS + GAP_BUCKETS + np.searchsorted(self.era_starts, log.time)
            columns += [gap, era] if log.has_timestamps else [unknown, unknown]
        return np.array(columns, np.uint8).T.copy()
