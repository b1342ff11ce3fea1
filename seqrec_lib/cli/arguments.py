"""The arguments that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from seqrec_lib.models.registry import BUILT_IN_MODULES

Data = Annotated[
    list[str], Argument(help="One or more files of events, or a data set's name, such as ml-1m.")
]
MODEL_HELP = f"One of {', '.join(BUILT_IN_MODULES)}, or a registered name."
OneModel = Annotated[str, Option(help=MODEL_HELP)]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", help="A Python file or module that registers a model or a loss. Repeatable."),
]
Protocol = Annotated[
    str | None, Option(help="paper, leave-one-out, sessions or time.  [default: by the data]")
]
Settings = Annotated[
    list[str] | None, Option("--set", help="NAME=VALUE, for each model that has it. Repeatable.")
]
Published = Annotated[bool, Option("--published", help="Start from the RA_LST paper's settings.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Jobs = Annotated[int, Option(min=1, help="Runs at a time, on this machine's cores or GPUs.")]
Cluster = Annotated[str | None, Option(help="The address of a Dask scheduler, in place of local jobs.")]
Column = Annotated[str | None, Option(help="This column's name or number, if it is not found. '' for none.")]


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_log`."""

    user: Column = None
    item: Column = None
    time: Column = None
    offset: Annotated[str | None, Option(help="A column to add to the time, such as the time of day.")] = None
    rating: Column = None
    session_gap: Annotated[
        str | None, Option(help="Cut users into sessions at longer pauses, such as 30min.")
    ] = None
    ties: Annotated[str, Option(help="The order of events with the same time: auto, file or shuffle.")] = (
        "auto"
    )
    titles: Annotated[Path | None, Option(help="A file of item ids and titles.")] = None
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="For dates like 01/02/2024.")
    ] = None
    encoding: Annotated[str | None, Option(help="For text that is not Unicode or Western, such as gbk.")] = (
        None
    )
    format: Annotated[str | None, Option(help="sequences: a history per line. events: an event per row.")] = (
        None
    )

    def to_keywords(self, data: list[str]) -> dict[str, Any]:
        """Return the keywords of `open_log`."""
        given = asdict(self) | {"titles": self.titles and str(self.titles)}
        return {"data": data} | {name: value for name, value in given.items() if value is not None}


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `read_options` parameter with an option per field, since Typer has no groups."""

    @wraps(command)
    def call_command(**arguments: Any) -> None:
        read_options = ReadOptions(**{each.name: arguments.pop(each.name) for each in fields(ReadOptions)})
        command(read_options=read_options, **arguments)

    own_parameters = dict(inspect.signature(command).parameters)
    del own_parameters["read_options"]
    parameters = [*own_parameters.values(), *inspect.signature(ReadOptions).parameters.values()]
    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {each.name: each.annotation for each in parameters}
    return call_command
