"""The interfaces between models and the code that trains, scores and saves them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import pandas as pd
import torch

from seqrec_lib.data.log import Log, Queries
from seqrec_lib.runtime.state import State

type Task = Literal["preference", "stars"]  # ranking, and rating prediction


class Head(Protocol):
    """The immutable fitted state of one task."""

    def encode(self, queries: Queries) -> Any:
        """Return a `Scorer` for the preference task, or a `RatingPredictor` for the stars task."""

    def state_dict(self) -> State: ...


class Trainer(Protocol):
    def train_epoch(self) -> Head:
        """Train for one more epoch. Later epochs must not change the returned head."""

    def state_dict(self) -> State:
        """Return all that changes in training: weights, optimizer moments and random states."""

    def load_state_dict(self, state: State) -> None: ...


class WarmStart(NamedTuple):
    head: Head
    items: pd.Index  # the catalogue that `head` was trained on


class Trainable(Protocol):
    """What `training.epochs` needs of a model."""

    name: ClassVar[str]
    torch_device: torch.device

    def iter_heads(self, log: Log, task: Task, warm_start: WarmStart | None = None) -> Iterator[Head]: ...

    def get_fixed_epochs(self) -> int | None: ...

    def get_plateau_epochs(self, task: Task) -> int: ...

    def count_warm_start_epochs(self, log: Log, best_epoch: int) -> int: ...


@dataclass(frozen=True)
class FitSummary:
    """What fitting decided. It holds only JSON values, and the summaries of a fusion's members."""

    facts: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, list[dict[str, float]]] = field(default_factory=dict)  # per task and validation epoch
    traces: dict[str, list[float]] = field(default_factory=dict)  # the history of a fitted parameter
    members: dict[str, "FitSummary"] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "FitSummary":
        members = {role: cls.from_dict(each) for role, each in values["members"].items()}
        return cls(values["facts"], values["curves"], values["traces"], members)

    def merge(self, other: "FitSummary") -> "FitSummary":
        members = {
            role: self.members.get(role, FitSummary()).merge(each) for role, each in other.members.items()
        }
        return FitSummary(
            self.facts | other.facts,
            self.curves | other.curves,
            self.traces | other.traces,
            self.members | members,
        )

    def tabulate_curves(self) -> pd.DataFrame:
        """Return the validation metrics of all tasks, with a row per epoch."""
        tables = [
            pd.DataFrame(curve, pd.RangeIndex(1, len(curve) + 1, name="epoch"))
            for curve in self.curves.values()
        ]
        return (pd.concat(tables, axis=1).reset_index() if tables else pd.DataFrame()).assign(
            part="validation"
        )
