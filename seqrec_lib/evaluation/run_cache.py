"""Cached runs, so that an interrupted or repeated study computes only what is missing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from seqrec_lib.data.log import Log
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.evaluation.evaluator import Result, evaluate, validate
from seqrec_lib.io.model_file import ModelFileError
from seqrec_lib.models.base import Model
from seqrec_lib.models.saving import load_model
from seqrec_lib.runtime.atomic_write import read_checked_json, write_checked_json
from seqrec_lib.runtime.device import use_one_thread
from seqrec_lib.runtime.fingerprint import check_worker_key, try_run_key
from seqrec_lib.runtime.paths import get_cache_directory
from seqrec_lib.runtime.progress import DELAY_SECONDS, track_progress
from seqrec_lib.runtime.workers import SERIAL, Workers
from seqrec_lib.training.checkpoints import resumable


class RunSpec(NamedTuple):
    """The pending call `compute(model, log, *options)`."""

    compute: Callable[..., Result]
    model: Model
    log: Log
    options: tuple[Any, ...]

    @classmethod
    def on_test(cls, model: Model, log: Log, protocol: str | None = None, test_curve: bool = False) -> Self:
        return cls(evaluate, model, log, (protocol or select_protocol(log), test_curve))

    @classmethod
    def on_validation(cls, model: Model, log: Log, protocol: str | None = None) -> Self:
        return cls(validate, model, log, (protocol or select_protocol(log),))

    @property
    def key(self) -> str | None:
        """The cache key, or None with a warning if the running code cannot be identified."""
        return try_run_key(self.compute, self.model, self.log, *self.options)


def run(model: Model, log: Log, protocol: str | None = None, test_curve: bool = False) -> Result:
    """Return `evaluate` on one thread, cached under the settings, the data, the protocol and the code."""
    return run_all([RunSpec.on_test(model, log, protocol, test_curve)])[0]


def run_all(runs: Sequence[RunSpec], workers: Workers = SERIAL, uses_cache: bool = True) -> list[Result]:
    """Return the results in order. Only this process uses the cache, so workers need no shared disk."""
    keys = [each.key for each in runs]
    task_ids = [key if key and uses_cache else index for index, key in enumerate(keys)]
    entries = {key: read_checked_json(_get_entry_path(key)) for key in set(task_ids) if isinstance(key, str)}
    results: dict[str | int, Result] = {key: _decode_result(entry) for key, entry in entries.items() if entry}
    tasks = {
        task_id: partial(_compute_result, each, key)
        for task_id, each, key in zip(task_ids, runs, keys, strict=True)
        if task_id not in results
    }
    delay = 0 if tasks and workers != SERIAL else DELAY_SECONDS  # workers show no progress of their own
    for task_id, result in track_progress(workers.map_unordered(tasks), "training", "run", len(tasks), delay):
        if isinstance(task_id, str):
            write_checked_json(_get_entry_path(task_id), _encode_result(result))
        results[task_id] = result
    return [results[task_id] for task_id in task_ids]


def select_best_models(
    groups: Sequence[Sequence[Model]], log: Log, protocol: str | None = None, workers: Workers = SERIAL
) -> list[Model]:
    """Return each group's model with the best validation NDCG@10. No test event is scored."""
    candidates = [model for group in groups if len(group) > 1 for model in group]
    results = run_all([RunSpec.on_validation(model, log, protocol) for model in candidates], workers)
    scores = {id(model): each.metrics["ndcg@10"] for model, each in zip(candidates, results, strict=True)}
    return [max(group, key=lambda model: scores.get(id(model), 0)) for group in groups]


def fit_cached(model: Model, log: Log) -> Model:
    """Return a copy that is fitted to the whole log, cached as a saved model."""
    if not (key := try_run_key(fit_cached, model, log, log.titles)):
        return replace(model).fit(log)
    path = get_cache_directory("models") / f"{key}.safetensors"
    with suppress(FileNotFoundError, ModelFileError):
        return load_model(path, model.device)
    path.unlink(missing_ok=True)
    with resumable(), use_one_thread():
        model = replace(model).fit(log)
        model.save(path)
    return model


def _compute_result(spec: RunSpec, key: str | None) -> Result:
    spec = spec._replace(model=replace(spec.model))  # so that "auto" finds this machine's device
    if key is None:
        return spec.compute(spec.model, spec.log, *spec.options)
    check_worker_key(spec.key, key)
    with resumable() as resumption:
        result = spec.compute(spec.model, spec.log, *spec.options)
    if "fit_seconds" in result.facts:
        result.facts["fit_seconds"] += resumption.restored_seconds
    return result


def _get_entry_path(key: str) -> Path:
    return get_cache_directory("runs") / f"{key}.json"


def _encode_result(result: Result) -> dict[str, Any]:
    frames = {"users": result.users.reset_index(), "curve": result.curve, "pools": result.pools}
    members = {role: _encode_result(each) for role, each in result.members.items()}
    return (
        vars(result) | {name: frame.to_dict("list") for name, frame in frames.items()} | {"members": members}
    )


def _decode_result(entry: dict[str, Any]) -> Result:
    frames = {name: pd.DataFrame(entry[name]) for name in ("users", "curve", "pools")}
    members = {role: _decode_result(each) for role, each in entry["members"].items()}
    frames["users"] = frames["users"].set_index("user")
    return replace(Result(**entry | frames), members=members)
