"""Reads a user's log for a study, selects its protocol, and describes both."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqrec_lib import Log
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import InsufficientDataError
from seqrec_lib.datasets.sources import DATASETS, open_log
from seqrec_lib.report.subsets import MIN_HISTORY_COUNT, can_split
from seqrec_lib.training.epochs import MIN_VALIDATION_TARGETS

PROTOCOL_DESCRIPTIONS = {
    "paper": "The protocol is `paper`: each history's newest tenth is predicted, and seen items are hidden.",
    "leave-one-out": "The protocol is `leave-one-out`: the last event of each history is predicted.",
    "time": "The protocol is `time`: the newest tenth of the events is predicted, one event at a time.",
    "sessions": "The protocol is `sessions`: the last sessions are predicted, one click at a time.",
}


def read_user_log(data: dict[str, Any]) -> Log:
    """Return the log of `open_log(**data)`, with the first protocol for which it is large enough.

    Its name is sanitised, because it is written into Markdown, LaTeX and CSV.
    """
    log = open_log(**data)
    log = replace(log, name=re.sub(r"[^\w .-]|^[\W_]", "_", log.name))
    # The splits are nested 3 deep: test, validation, and the validation split that a fusion fits θ on.
    for protocol in dict.fromkeys([select_protocol(log), "leave-one-out", "paper"]):
        if can_split(
            log, protocol, depth=3, min_histories=MIN_HISTORY_COUNT, min_targets=MIN_VALIDATION_TARGETS
        ):
            return replace(log, protocol=protocol)
    raise InsufficientDataError(
        f"{log.name} is too small to study. Each of 3 nested splits requires at least "
        f"{MIN_VALIDATION_TARGETS} targets on known items, in at least {MIN_HISTORY_COUNT} histories."
    )


def describe_user_log(log: Log, profile: str) -> str:
    no_ratings = "It has no ratings, so the star RMSE and the sections on it are left out. "
    return (
        f"*These outputs come from `{log.name}`, on the `{profile}` profile. "
        f"{no_ratings * (log.rating is None)}{PROTOCOL_DESCRIPTIONS[select_protocol(log)]} "
        "Where the text speaks of films, clicks or sessions, read this log's items, events and histories.*"
    )


def make_paths_absolute(data: dict[str, Any]) -> dict[str, Any]:
    """Return `open_log`'s keywords with a list of absolute paths, or of a data set's name, under "data"."""
    sources = [data["data"]] if isinstance(data["data"], str | Path) else data["data"]
    titles = {"titles": str(Path(data["titles"]).absolute())} if data.get("titles") else {}
    paths = [source if source in DATASETS else str(Path(source).absolute()) for source in sources]
    return data | titles | {"data": paths}


def format_fit_arguments(data: dict[str, Any], protocol: str) -> list[str]:
    """Return the arguments with which `seqrec fit` reads the same log and trains for the same task."""
    options = make_paths_absolute(data)
    arguments = [*options.pop("data"), f"--protocol={protocol}"]
    if (day_first := options.pop("day_first", None)) is not None:
        arguments.append("--day-first" if day_first else "--month-first")
    return arguments + [
        f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None
    ]
