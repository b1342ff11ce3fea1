"""What a fitted model keeps of its training log: items, titles, popularity and the rating scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from seqrec_lib.data.ids import IdLookup
from seqrec_lib.data.log import Log
from seqrec_lib.runtime.state import State, decode_json, encode_json, flatten_state, to_numpy


class RatingScale(NamedTuple):
    low: float
    high: float
    mean: float

    @classmethod
    def from_log(cls, log: Log) -> Self:
        assert log.rating is not None
        return cls(float(log.rating.min()), float(log.rating.max()), float(log.rating.mean(dtype=np.float64)))

    @property
    def star(self) -> float:
        """One step of a five-star scale. Models learn in this unit, so their settings suit any scale."""
        return (self.high - self.low) / 4 or 1.0

    def to_stars(self, log: Log, origin: float | None = None) -> np.ndarray:
        """Return each event's rating less `origin`, by default the mean, in stars. No rating is the mean."""
        rating = np.full(len(log), self.mean, np.float32) if log.rating is None else log.rating
        return (rating - (self.mean if origin is None else origin)) / self.star


@dataclass(frozen=True, eq=False)
class Catalogue:
    items: pd.Index
    titles: dict[str, str]
    popularity: np.ndarray
    scale: RatingScale | None
    allows_repeats: bool

    @classmethod
    def from_log(cls, log: Log) -> Self:
        scale = None if log.rating is None else RatingScale.from_log(log)
        return cls(log.items, log.titles, log.popularity, scale, log.repeats)

    @classmethod
    def from_state(cls, state: State) -> Self:
        items, titles, scale, allows_repeats = decode_json(state["description"])
        popularity = to_numpy(state["popularity"]).reshape(len(items))
        return cls(
            pd.Index(items, dtype="str"), titles, popularity, scale and RatingScale(*scale), allows_repeats
        )

    def state_dict(self) -> State:
        description = encode_json([self.items.tolist(), self.titles, self.scale, self.allows_repeats])
        return flatten_state(description=description, popularity=self.popularity)

    @cached_property
    def lookup(self) -> IdLookup:
        return IdLookup(self.items)
