"""Progress on standard error: one bar in a terminal or a notebook, and a line per stage elsewhere."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextvars import ContextVar
from importlib import import_module

MODE_VARIABLE = "SEQREC_PROGRESS"  # "terminal", "notebook", "lines" or "off"; set for kernels and workers
DELAY_SECONDS = 3  # quicker work shows nothing
LINE_INTERVAL_SECONDS = 60


class _Display:
    """Shows the outermost stage. An inner stage appears as its suffix."""

    def __init__(self, label: str, unit: str, total: int | None, mode: str, delay: float) -> None:
        self.label, self.unit, self.total, self.count = label, unit, total, 0
        self.next_line_time, self.bar = time.monotonic() + delay, None
        if mode != "lines":
            tqdm = import_module("tqdm.notebook" if mode == "notebook" else "tqdm").tqdm
            self.bar = tqdm(desc=label, total=total, unit=unit, delay=delay, leave=False, miniters=0)

    def update(self, increment: int, suffix: str = "") -> None:
        self.count += increment
        if self.bar is not None:
            self.bar.set_postfix_str(suffix, refresh=False)
            self.bar.update(increment)
        elif time.monotonic() >= self.next_line_time:
            self.next_line_time = time.monotonic() + LINE_INTERVAL_SECONDS
            status = _format_status(self.label, self.unit, self.count, self.total)
            print(status, *([f"({suffix})"] if suffix else []), file=sys.stderr, flush=True)


_ACTIVE: ContextVar[_Display | None] = ContextVar("progress", default=None)


def get_progress_mode() -> str:
    default = (
        "terminal"
        if sys.stderr.isatty()
        else "notebook"
        if "ipykernel" in type(sys.stderr).__module__
        else "lines"
    )
    return os.environ.get(MODE_VARIABLE) or default


def track_progress[T](
    steps: Iterable[T],
    label: str,
    unit: str = "epoch",
    total: int | None = None,
    delay: float = DELAY_SECONDS,
) -> Iterator[T]:
    """Yield `steps`, and show the progress once they have taken `delay` seconds."""
    total = len(steps) if isinstance(steps, Sized) else total
    if outer := _ACTIVE.get():
        for index, step in enumerate(steps):
            outer.update(0, _format_status(label, unit, index, total))
            yield step
    elif (isinstance(steps, Sized) and len(steps) < 2) or (mode := get_progress_mode()) == "off":
        yield from steps  # a bar would take longer than a single recommendation
    else:
        _ACTIVE.set(display := _Display(label, unit, total, mode, delay))
        try:
            display.update(0)
            for step in steps:
                yield step
                display.update(1)
        finally:
            _ACTIVE.set(None)
            if display.bar is not None:
                display.bar.close()


def _format_status(label: str, unit: str, count: int, total: int | None) -> str:
    return f"{label}: {count:,}{f'/{total:,}' if total else ''} {unit}s"
