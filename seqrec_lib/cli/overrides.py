"""Builds models from the names and `--set` assignments of a command line."""

import json
import re
import sys
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from seqrec_lib.models.registry import get_model_class

KEYWORD_VALUES = {"true": True, "false": False, "none": None, "null": None}


def import_plugins(plugins: list[str]) -> None:
    """Import Python files or modules that register models and losses."""
    for plugin in plugins:
        path = Path(plugin).resolve()
        name = path.stem if path.suffix == ".py" else plugin
        if path.suffix == ".py":
            sys.path.insert(0, str(path.parent))  # worker processes inherit it
        try:
            module = import_module(name.lstrip("."))
        except ModuleNotFoundError as error:
            raise ValueError(
                f"--plugin takes a module or a .py file, and {plugin} cannot be imported: {error}."
            ) from None
        if path.suffix == ".py" and module.__file__ != str(path):
            raise ValueError(f"--plugin {plugin} has the name of another module. Rename the file.")


def build_models(names: list[str], assignments: list[str], published: bool) -> list[Any]:
    classes = list(map(get_model_class, names))
    models = [getattr(each, "published", each)() if published else each() for each in classes]
    # `short_term=sasrec` replaces a member, and so decides which other names are valid.
    members = dict(each.split("=", 1) for each in assignments if re.match(r"(long|short)_term=", each))
    models = [_apply_changes(model, members) if members else model for model in models]
    known, changes = {name for model in models for name in _list_setting_names(model)}, {}
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        if not separator or name not in known:
            listing = ", ".join(sorted(name for name in known if "." not in name))
            raise ValueError(f"--set takes NAME=VALUE, not {assignment!r}. The names are {listing}.")
        changes[name] = json.loads(text) if text.startswith("[") else KEYWORD_VALUES.get(text.lower(), text)
    return [_apply_changes(model, changes) for model in models]


def _list_setting_names(model: Any) -> list[str]:
    """A member's setting is named `hidden` or `short_term.hidden`, unless the fusion sets it itself."""
    names = [each.name for each in fields(model)]
    for role, member in model.members().items():
        member_names = _list_setting_names(member)
        names += member_names + [f"{role}.{name}" for name in member_names if name not in ("seed", "device")]
    return names


def _apply_changes(model: Any, changes: dict[str, Any]) -> Any:
    direct = {each.name: changes[each.name] for each in fields(model) if each.name in changes}
    shared = {name: value for name, value in changes.items() if name not in direct}
    for role in model.members():
        if (member := direct.get(role, getattr(model, role))) is not None:  # `rules=none` drops that member
            member = get_model_class(member)() if isinstance(member, str) else member
            scoped = {
                name.partition(".")[2]: value
                for name, value in changes.items()
                if name.startswith(f"{role}.")
            }
            direct[role] = _apply_changes(member, shared | scoped)
    return replace(model, **direct)
