"""The registry: model classes by name. Commands and saved files can name only what is registered."""

__lazy_modules__ = ["importlib.metadata", "pydantic"]

from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, cast, dataclass_transform

import pydantic

ENTRY_POINT_GROUP = "seqrec_lib.models"
BUILT_IN_MODULES = {  # imported on first use
    "popularity": "counting.popularity",
    "item-knn": "counting.item_knn",
    "rules": "counting.rules",
    "lfm": "factors.lfm",
    "gru4rec": "neural.gru4rec",
    "sasrec": "neural.sasrec",
    "ra-lst": "fusion.ralst",
}
MODELS: dict[str, Any] = {}


@dataclass_transform(kw_only_default=True)
def define_settings[T](model_class: type[T]) -> type[T]:
    """Turn the annotated attributes of a model class into validated keyword arguments."""
    config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return cast(type[T], pydantic.dataclasses.dataclass(model_class, kw_only=True, config=config))


@dataclass_transform(kw_only_default=True)
def register_model[T](name: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that defines a model's settings and makes it loadable.

    Args:
        name: The model's name in `--model`, in results and in saved files.
    """

    def register(model_class: Any) -> Any:
        if name in BUILT_IN_MODULES and model_class.__module__ != f"{__package__}.{BUILT_IN_MODULES[name]}":
            raise ValueError(f"name={name!r} belongs to a built-in model. Choose another.")
        model_class.name = name
        MODELS[name] = define_settings(model_class)
        return MODELS[name]

    return register


def get_model_class(name: str) -> Any:
    if name in BUILT_IN_MODULES:
        import_module(f"{__package__}.{BUILT_IN_MODULES[name]}")
    elif name not in MODELS:
        load_entry_points()
    if name not in MODELS:
        raise ValueError(
            f"There is no model {name}. Choose from {', '.join(BUILT_IN_MODULES | MODELS)}, or first import "
            "the module that registers it (--plugin)."
        )
    return MODELS[name]


def load_entry_points() -> None:
    """Import the installed packages that register models or losses."""
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()


def format_error(error: Exception) -> str:
    """Return the message on one line. For a validation error, it names each setting and its value."""
    if not isinstance(error, pydantic.ValidationError):
        return str(error)
    return " ".join(
        f"{each['loc'][0]}={each['input']}: {each['msg']}." if each["loc"] else str(each["ctx"]["error"])
        for each in error.errors()
    )
