"""The evaluation protocols' names, the default one for a log, and the task that each defines."""

from dataclasses import replace

import numpy as np

from seqrec_lib.data.log import Log

PROTOCOLS = ("paper", "leave-one-out", "sessions", "time")
TEST_SHARE = 0.1
MIN_TEST_SHARE, MAX_TEST_SHARE = 0.01, 0.6  # of a cut in time, which coarse dates move
MIN_FIT_HISTORIES = 100  # with fewer, one target per history is too few to validate on


def select_protocol(log: Log) -> str:
    """Return the protocol that `evaluate` and `tune` use by default."""
    return _decide_protocol(log)[0]


def select_fit_protocol(log: Log) -> str:
    """Return `select_protocol(log)`, unless that is `paper`, which trains for a later item than the next."""
    protocol = select_protocol(log)
    return (
        "leave-one-out" if protocol == "paper" and (log.lengths > 1).sum() >= MIN_FIT_HISTORIES else protocol
    )


def describe_protocol(log: Log, protocol: str) -> str:
    default, reason = _decide_protocol(log)
    return f"The protocol is {protocol}, because {reason if protocol == default else 'it was given'}."


def apply_protocol(log: Log, protocol: str) -> Log:
    """Fix whether seen items are valid, so that training, validation, testing and serving agree."""
    if protocol not in PROTOCOLS:
        raise ValueError(f"protocol must be one of {', '.join(PROTOCOLS)}, not {protocol!r}.")
    allows_repeats = protocol == "sessions" or (protocol != "paper" and log.repeats)
    return log if log.allows_repeats == allows_repeats else replace(log, allows_repeats=allows_repeats)


def mark_latest_events(time: np.ndarray) -> np.ndarray:
    """Mark the newest tenth. With coarse dates, the date at the cut is included if little comes after it."""
    cut = np.quantile(time, 1 - TEST_SHARE, method="lower")
    return is_later if (is_later := time > cut).mean() >= MIN_TEST_SHARE else time >= cut


def _decide_protocol(log: Log) -> tuple[str, str]:
    if log.protocol:
        return log.protocol, "the study chose it for this log"
    if log.test_users is not None or log.min_clicks:
        return "sessions", "the data set prescribes it"
    if log.rating is not None and not log.repeats:
        return "paper", "the log has ratings and its histories rarely repeat an item"
    if not log.has_timestamps:
        return "leave-one-out", "the log has no times"
    if not _supports_time_split(log):
        return "leave-one-out", "the log's times allow no cut with histories on both sides"
    return "time", "the log has times, and repeats items or has no ratings"


def _supports_time_split(log: Log) -> bool:
    """Return whether the cuts for test and for validation both leave events to train on and to predict."""
    time, has_prefix = log.time, log.mark_newest((log.lengths - 1).clip(min=0))
    for _ in range(2):
        is_held_out = mark_latest_events(time)
        if is_held_out.mean() > MAX_TEST_SHARE or not has_prefix[is_held_out].any():
            return False
        time, has_prefix = time[~is_held_out], has_prefix[~is_held_out]
    return True
