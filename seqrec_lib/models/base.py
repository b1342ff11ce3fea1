"""`Model`: settings, the hooks that fit and load a head, and the methods that answer in the user's ids."""

import warnings
from collections.abc import Iterator
from copy import copy
from dataclasses import asdict, dataclass, fields
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, ValidationInfo, field_validator

from seqrec_lib.data.catalogue import Catalogue, RatingScale
from seqrec_lib.data.ids import IdLookup, format_ids
from seqrec_lib.data.log import Log, Queries, check_log
from seqrec_lib.data.protocols import select_fit_protocol
from seqrec_lib.data.splits import prepare_for_training
from seqrec_lib.io.history import History, parse_history
from seqrec_lib.io.model_file import check_model_path, write_model_file
from seqrec_lib.metrics.top_k import Scorer, compute_ratings, compute_top_items, create_scorer
from seqrec_lib.models.calibration import CalibratedHead, Calibration
from seqrec_lib.models.registry import define_settings
from seqrec_lib.runtime.device import select_device
from seqrec_lib.runtime.fingerprint import hash_definition
from seqrec_lib.runtime.memory import reuse_freed_memory
from seqrec_lib.runtime.progress import track_progress
from seqrec_lib.runtime.state import State, encode_json, flatten_state
from seqrec_lib.training.epochs import TrainingPlan, iter_plans, plan_training
from seqrec_lib.training.protocols import FitSummary, Head, Task, WarmStart

# A list holds choices. A pair is a range, searched on a log scale unless it starts at 0.
type SearchSpace = dict[str, list[Any] | tuple[float, float]]

CHUNK_EVENTS = 1 << 20  # that `recommend_all` encodes at a time


@dataclass(frozen=True)
class FittedState:
    catalogue: Catalogue
    heads: dict[Task, Head]
    summary: FitSummary
    calibration: Calibration | None = None  # of the preference head of a fusion's member


@define_settings
class Model:
    """A function from histories to scores. Its fields are settings, and `fitted_state` holds all else.

    A subclass is decorated with `register_model`, and implements `fit_head` and `load_head`.

    Args:
        seed: The seed of every random draw.
        device: "cpu", "cuda", "cuda:N", or "auto" for CUDA where there is one.
    """

    seed: NonNegativeInt = 0
    device: str = "auto"

    name: ClassVar[str] = "unregistered"
    search_space: ClassVar[SearchSpace] = {}
    log_smoothing: ClassVar[float | None] = None  # if scores are counts, a fusion reads log(score + this)
    source_digests: ClassVar[tuple[str | None, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "source_digests" not in vars(cls):
            cls.source_digests = (*cls.source_digests, hash_definition(cls))

    def __post_init__(self) -> None:
        self.torch_device = select_device(self.device)
        self.fitted_state: FittedState | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _reject_bool_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and "bool" not in str(cls.__pydantic_fields__[info.field_name].annotation):  # type: ignore[attr-defined]
            raise ValueError("Input should not be a bool")
        return value

    def fit_head(self, log: Log, task: Task) -> Head:
        """Return a head that is fitted to `log`. It must not change `self`."""
        raise NotImplementedError

    def load_head(self, task: Task, state: State) -> Head:
        """Rebuild a head from its `state_dict()`, whose tensors are on `torch_device`."""
        raise NotImplementedError

    def list_tasks(self, log: Log) -> list[Task]:
        return ["preference"]

    def check_limits(self, log: Log, task: Task) -> None:
        """Raise if training would exceed a stated limit."""

    def get_search_space(self) -> SearchSpace:
        return self.search_space

    def list_source_digests(self) -> tuple[str | None, ...]:
        """Return a digest of each definition that its results depend on, for cache keys."""
        return self.source_digests

    def members(self) -> dict[str, "Model"]:
        """Return a fusion's members by role."""
        return {}

    def get_reported_parts(self) -> dict[str, "Model"]:
        """Return the fitted models that `evaluate` reports beside this one."""
        return {}

    def iter_heads(self, log: Log, task: Task, warm_start: WarmStart | None = None) -> Iterator[Head]:
        """Yield the head after each epoch."""
        yield self.fit_head(log, task)

    def get_fixed_epochs(self) -> int | None:
        return 1

    def get_plateau_epochs(self, task: Task) -> int:
        """Return the number of epochs without a gain after which validation stops."""
        return 4

    def count_warm_start_epochs(self, log: Log, best_epoch: int) -> int:
        """Return the epochs to train on from the validation head, or 0 to refit from the start."""
        return 0

    def plan_training(self, log: Log, task: Task, protocol: str, every_epoch: bool) -> TrainingPlan:
        return plan_training(self, log, task, protocol)

    def fit(self, log: Log, protocol: str | None = None) -> Self:
        """Train on every event, and return `self`. On a training part, that is the model `evaluate` scores.

        Args:
            log: The events, from `read_log` or `load_dataset`.
            protocol: The task to train and validate for. The default is `evaluate`'s, with `leave-one-out`
                in place of `paper`.
        """
        check_log(log)
        for _ in self.iter_fit(log, protocol or select_fit_protocol(log)):
            pass
        return self

    def iter_fit(self, log: Log, protocol: str, every_epoch: bool = False) -> Iterator[int]:
        """Fit, and yield the epoch with `self` usable after the last epoch, or after each."""
        log = prepare_for_training(log, protocol)
        for task in self.list_tasks(log):
            self.check_limits(log, task)
        reuse_freed_memory()
        plans = {task: self.plan_training(log, task, protocol, every_epoch) for task in self.list_tasks(log)}
        catalogue, epoch_count = Catalogue.from_log(log), max(plan.epoch_count for plan in plans.values())
        epochs = track_progress(iter_plans(plans), f"{self.name}: training", total=epoch_count)
        for epoch, results in enumerate(epochs, 1):
            if every_epoch or epoch == epoch_count:
                summary = reduce(
                    FitSummary.merge, (each.summary for each in results.values()), self.describe_log(log)
                )
                self.set_fitted_state(
                    FittedState(catalogue, {task: each.head for task, each in results.items()}, summary)
                )
                yield epoch

    def describe_log(self, log: Log) -> FitSummary:
        """Return facts about how this model uses the training log."""
        return FitSummary()

    def set_fitted_state(self, state: FittedState) -> None:
        self.fitted_state = state

    def copy_with_state(self, state: FittedState) -> Self:
        model = copy(self)
        model.set_fitted_state(state)
        return model

    def get_fitted_state(self) -> FittedState:
        if self.fitted_state is None:
            raise ValueError(f"This {type(self).__name__} is not fitted yet. Call fit(log) first.")
        return self.fitted_state

    def get_head(self, task: Task, is_raw: bool = False) -> Any:
        """Return the task's head. With `is_raw`, a fusion's member returns it without its calibration."""
        state = self.get_fitted_state()
        if task not in state.heads:
            action, feedback = (
                ("predict ratings", "ratings") if task == "stars" else ("rank items", "implicit")
            )
            raise ValueError(
                f"This {type(self).__name__} cannot {action}: it was not fitted to {feedback} feedback."
            )
        is_calibrated = task == "preference" and not is_raw
        return (
            CalibratedHead(state.heads[task], state.calibration)
            if is_calibrated and state.calibration
            else state.heads[task]
        )

    @property
    def catalogue(self) -> Catalogue:
        return self.get_fitted_state().catalogue

    @property
    def is_calibrated(self) -> bool:
        """Whether preference scores are probabilities."""
        return self.get_fitted_state().calibration is not None

    def create_scorer(self, queries: Queries) -> Scorer:
        """Return the preference scorer of queries over this model's catalogue."""
        return create_scorer(
            self.get_head("preference"), queries, self.catalogue.popularity, self.torch_device
        )

    def save(self, path: str | Path) -> None:
        """Write one safetensors file for `load_model`.

        An earlier model stays until the new one is complete.
        """
        state, description = self.get_fitted_state(), self.describe_settings()
        check_model_path(path)
        tensors = flatten_state(heads=state.heads, catalogue=state.catalogue, calibration=state.calibration)
        write_model_file(Path(path), description, tensors | {"summary": encode_json(asdict(state.summary))})

    def describe_settings(self) -> dict[str, Any]:
        """Return the registered name and the settings as JSON values, with members nested."""
        if "name" not in vars(type(self)):
            raise TypeError(
                f"{type(self).__name__} cannot be saved until it is decorated with register_model."
            )
        if type(self).load_head is Model.load_head:
            raise TypeError(f"{type(self).__name__} cannot be saved until it implements load_head.")
        settings = {each.name: getattr(self, each.name) for each in fields(self)}
        members = {
            name: value.describe_settings() for name, value in settings.items() if isinstance(value, Model)
        }
        return {"name": self.name, "settings": settings | members}

    def recommend(self, history: History, k: int = 10, exclude_seen: bool | None = None) -> pd.DataFrame:
        """Return the best next items, as columns `rank`, `item` and `score`.

        Unknown items are skipped with a warning and listed in `attrs["skipped"]`. If none is left, the list
        has the most popular items, and `attrs["fallback"]` is true.

        Args:
            history: Item ids from oldest to newest, or a frame with `item` and optionally `rating` and
            `time`.
            k: The length of the list.
            exclude_seen: Whether to remove the history's items. The default is the training protocol's rule.
        """
        log, skipped = parse_history(history, self.catalogue.lookup)
        return _annotate_lists(pd.DataFrame(self._rank_items(log, k, exclude_seen)[1]), skipped, not len(log))

    def recommend_all(self, log: Log, k: int = 10, exclude_seen: bool | None = None) -> pd.DataFrame:
        """Return `recommend` for each history of `log`, with a `user` column.

        `attrs["fallback"]` lists users.
        """
        check_log(log)
        catalogue, lists, fallback = self.catalogue, [], []
        for chunk in track_progress(
            list(log.iter_chunks(CHUNK_EVENTS)), f"{self.name}: recommending", "chunk"
        ):
            histories = chunk.reindex_items(catalogue.items)
            user, columns = self._rank_items(histories, k, exclude_seen)
            lists.append(pd.DataFrame({"user": chunk.users[user], **columns}))
            fallback += list(chunk.users[histories.lengths == 0])
        skipped = list(log.items[catalogue.lookup.find(log.items) < 0])
        return _annotate_lists(pd.concat(lists, ignore_index=True), skipped, fallback)

    def predict_ratings(self, log: Log, pairs: pd.DataFrame) -> np.ndarray:
        """Return a rating per row of `pairs`.

        Args:
            log: The users' histories. A user that it lacks has an empty one.
            pairs: A frame with the columns `user` and `item`.
        """
        check_log(log)
        head, histories = self.get_head("stars"), log.reindex_items(self.catalogue.items)
        # One more, empty query stands for every user that the log lacks.
        queries = Queries(histories, histories.offsets, np.append(histories.offsets[1:], len(histories)))
        query = IdLookup(log.users).find(format_ids(pairs["user"])) % len(queries)
        item = self.catalogue.lookup.find(format_ids(pairs["item"]))
        return compute_ratings(head.encode(queries), query, item, cast(RatingScale, self.catalogue.scale))

    def _rank_items(self, log: Log, k: int, exclude_seen: bool | None) -> tuple[np.ndarray, dict[str, Any]]:
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}.")
        exclude_seen = not self.catalogue.allows_repeats if exclude_seen is None else exclude_seen
        if not exclude_seen and getattr(self.get_head("preference", is_raw=True), "demotes_seen", False):
            warnings.warn(
                "exclude_seen=False lists seen items last, because this model was trained to rank unseen "
                "items only. To rank seen items too, fit it with protocol='sessions'.",
                stacklevel=3,
            )
        queries = Queries.from_log(log)
        scores, items = compute_top_items(
            self.create_scorer(queries), queries, k, exclude_seen, self.torch_device
        )
        user, index = np.nonzero(np.isfinite(scores))
        return user, {"rank": index + 1, "item": log.items[items[user, index]], "score": scores[user, index]}


def _annotate_lists(lists: pd.DataFrame, skipped: list[str], fallback: bool | list[str]) -> pd.DataFrame:
    if skipped:
        shown = ", ".join(skipped[:10]) + (f" and {len(skipped) - 10:,} more" if len(skipped) > 10 else "")
        warnings.warn(f"Skipped items that training never saw: {shown}.", stacklevel=3)
    if fallback:
        warnings.warn("For a history with no known item, the fallback is popular items.", stacklevel=3)
    lists.attrs = {"skipped": skipped, "fallback": fallback}
    return lists
