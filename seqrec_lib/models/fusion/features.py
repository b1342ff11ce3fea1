"""The features that a fusion reads besides its members' scores: of a history, and of an item after it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import SECOND, Log, Queries

RECENT_EVENT_COUNT = 24  # the events of a history that are read one by one
NEWEST_SHARE = 0.1  # an item's trend compares this share of the log, the newest, with all of it
PRIOR_RATING_COUNT = 5.0  # an item's mean rating is shrunk toward the log's by this many ratings


def compute_item_features(log: Log) -> np.ndarray:
    """Return [item, feature]: popularity and trend, and with ratings their mean, trend and spread."""

    def sum_per_item(values: np.ndarray) -> np.ndarray:
        return np.bincount(log.item, values, len(log.items))

    age = 1 - np.searchsorted(np.sort(log.time), log.time, side="right") / len(log)
    recency = np.exp(-age / NEWEST_SHARE)
    features = [
        np.log((log.counts + 1) / log.counts.mean()),
        np.log((sum_per_item(recency) + 1) / (log.counts * recency.mean() + 1)),
    ]
    if log.rating is not None:
        scale = RatingScale.from_log(log)
        stars = scale.to_stars(log)
        mean = sum_per_item(stars) / (log.counts + PRIOR_RATING_COUNT)
        residual = stars - mean[log.item]
        spread = (sum_per_item(residual**2) + PRIOR_RATING_COUNT * residual.var()) / (
            log.counts + PRIOR_RATING_COUNT
        )
        features += [
            mean,
            sum_per_item(recency * residual) / (sum_per_item(recency) + PRIOR_RATING_COUNT),
            spread,
        ]
    return np.column_stack(features).astype(np.float32)


@dataclass(frozen=True)
class RecentEvents:
    """The newest events of some queries. A feature that a history lacks is NaN."""

    queries: Queries
    rows: np.ndarray | slice
    device: torch.device

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.queries.ends[self.rows]

    @cached_property
    def _lengths(self) -> np.ndarray:
        return self._ends - self.queries.starts[self.rows]

    def _get_newest(self, column: np.ndarray, count: int, missing: float) -> np.ndarray:
        """Return [query, count], newest first."""
        age = np.arange(1, count + 1)
        exists = age <= self._lengths[:, None]
        values = np.full(exists.shape, missing)
        values[exists] = column[(self._ends[:, None] - age)[exists]]
        return values

    @cached_property
    def _items(self) -> np.ndarray:
        return self._get_newest(self.queries.log.item, RECENT_EVENT_COUNT, -1)

    def compute_time_features(self) -> Tensor:
        """Return [query, 2]: the logarithms of the length, and of the time gap before the newest event."""
        times = self._get_newest(self.queries.log.time, 2, np.nan) / SECOND
        gap = times[:, 0] - times[:, 1] if self.queries.log.has_timestamps else np.full(len(times), np.nan)
        return self._stack_columns(np.log1p(self._lengths), np.log1p(gap))

    def compute_repeat_features(self, features: np.ndarray) -> Tensor:
        """Return [query, 4]: whether it has one event, two repeat rates, and its last item's popularity."""
        items, ordered = self._items, np.sort(self._items)
        repeats = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).sum(1)
        share = repeats / self._lengths.clip(1, RECENT_EVENT_COUNT)
        return self._stack_columns(
            self._lengths == 1, items[:, 0] == items[:, 1], share, features[items[:, 0], 0]
        )

    def compute_rating_features(self, scale: RatingScale) -> Tensor:
        """Return [query, 6]: the newest ratings' level over three spans, their spread, and their extremes."""
        rating = self.queries.log.rating
        if rating is None:
            return self._stack_columns(*np.full((6, len(self._ends)), np.nan))
        stars = (self._get_newest(rating, 4 * RECENT_EVENT_COUNT, np.nan) - scale.mean) / scale.star
        stars[self._lengths == 0] = 0
        levels = [np.nanmean(stars[:, :span], 1) for span in (2, RECENT_EVENT_COUNT // 2, None)]
        return self._stack_columns(
            *levels,
            np.nanstd(stars, 1),
            *(f(stars[:, :RECENT_EVENT_COUNT], 1) for f in (np.nanmin, np.nanmax)),
        )

    def compute_candidate_features(self, candidates: Tensor) -> Tensor:
        """Return [query, candidate, 4]: whether, how recently and how often each is a recent item."""
        items = torch.as_tensor(self._items[:, : max(self._lengths.max(), 2)], device=self.device)
        is_equal, age = (
            candidates[:, :, None] == items[:, None],
            torch.arange(items.shape[1], device=self.device),
        )
        recency, times = (is_equal / (1 + age)).amax(2), is_equal.sum(2)
        return torch.stack([recency, recency == 1, times > 0, times.log1p()], 2)

    def _stack_columns(self, *columns: np.ndarray) -> Tensor:
        return torch.as_tensor(np.column_stack(columns).astype(np.float32), device=self.device)
