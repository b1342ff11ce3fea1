"""Training that resumes from its last finished epoch after an interruption, with the same result."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import torch

from seqrec_lib.io.model_file import ModelFileError, read_model_file, write_model_file
from seqrec_lib.runtime.paths import get_cache_directory
from seqrec_lib.runtime.state import State
from seqrec_lib.training.protocols import Head, Trainer

MIN_SAVE_INTERVAL_SECONDS = 2.0  # quicker epochs are saved a few at a time


@dataclass
class Resumption:
    locks: ExitStack
    directories: list[Path] = field(default_factory=list)
    restored_seconds: float = 0.0  # of training that was read from checkpoints


_ACTIVE: ContextVar[Resumption | None] = ContextVar("resumption", default=None)


@contextmanager
def resumable() -> Iterator[Resumption]:
    """Keep the epochs of the fits in this block in the cache directory, until it ends without an error."""
    with ExitStack() as locks:
        token = _ACTIVE.set(resumption := Resumption(locks))
        try:
            yield resumption
        finally:
            _ACTIVE.reset(token)
        for directory in resumption.directories:
            shutil.rmtree(directory, ignore_errors=True)


def iter_checkpointed(
    create_trainer: Callable[[], Trainer],
    load_head: Callable[[State], Head],
    compute_key: Callable[[], str | None],
    device: torch.device,
) -> Iterator[Head]:
    """Yield the head after each epoch. Every head is stored, since validation and fusion use earlier ones."""
    resumption = _ACTIVE.get()
    if resumption is None or not (directory := _lock_directory(resumption, compute_key)):
        yield from iter(create_trainer().train_epoch, None)
        return
    epoch, state = 0, None
    with suppress(FileNotFoundError, ModelFileError):
        description, stored = read_model_file(directory / "state", device)
        while epoch < description["epoch"]:
            timing, head_state = read_model_file(directory / str(epoch + 1), device)
            epoch, resumption.restored_seconds = epoch + 1, resumption.restored_seconds + timing["seconds"]
            yield load_head(head_state)
        state = stored
    start_time, trainer, unsaved = time.perf_counter(), create_trainer(), {}
    if state is not None:
        trainer.load_state_dict(state)
    for _ in range(epoch if state is None else 0):  # a file was damaged: repeat the epochs already yielded
        trainer.train_epoch()
    for head in iter(trainer.train_epoch, None):
        epoch += 1
        unsaved[epoch] = head, time.perf_counter() - start_time
        if sum(seconds for _, seconds in unsaved.values()) >= MIN_SAVE_INTERVAL_SECONDS:
            for number, (each, seconds) in unsaved.items():
                write_model_file(directory / str(number), {"seconds": seconds}, each.state_dict())
            write_model_file(directory / "state", {"epoch": epoch}, trainer.state_dict())
            unsaved.clear()
        yield head
        start_time = time.perf_counter()


def _lock_directory(resumption: Resumption, compute_key: Callable[[], str | None]) -> Path | None:
    """Return the directory of this training, unless it has no key or another process is using it."""
    from filelock import FileLock, Timeout

    if not (key := compute_key()):
        return None
    directory = get_cache_directory("checkpoints") / key
    try:
        resumption.locks.enter_context(FileLock(directory / "lock", timeout=0))
    except (Timeout, FileNotFoundError):  # the latter if that process is deleting the directory
        return None
    resumption.directories.append(directory)
    return directory
