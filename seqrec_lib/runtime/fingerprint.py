"""Cache keys that change with the settings, the data, the library's source and its numerical dependencies."""

import ast
import hashlib
import json
import sys
import warnings
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from seqrec_lib.runtime.paths import PACKAGE

NUMERICAL_LIBRARIES = ("numba", "numpy", "pandas", "scipy", "torch")
PRESENTATION_PACKAGES = ("report", "cli")  # they compute no cached result

# After an edit, a file no longer holds the code that this process runs.
_IMPORT_MTIMES = {path: path.stat().st_mtime_ns for path in PACKAGE.rglob("*.py")}


class UncacheableError(Exception):
    """No key can identify the running code: a source file was modified after import, or there is none."""


def compute_digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, default=repr).encode()).hexdigest()


def compute_run_key(function: Callable[..., Any], model: Any, log: Any, *options: Any) -> str:
    """Return a digest of all that `function(model, log, *options)` depends on."""
    code = function.__name__, compute_source_digest(), _get_library_versions()
    return compute_digest(code, _describe_model(model), log.name, log.ties, log.notes, log.digest, options)


def try_run_key(function: Callable[..., Any], model: Any, log: Any, *options: Any) -> str | None:
    """Return `compute_run_key`, or None with a warning if the result must not be cached."""
    try:
        return compute_run_key(function, model, log, *options)
    except UncacheableError as error:
        warnings.warn(f"{error} It runs without the cache and without checkpoints.", stacklevel=2)
        return None


def check_worker_key(worker_key: str | None, caller_key: str | None) -> None:
    """Raise unless a worker computes the same run key as the process that stores its result."""
    if worker_key != caller_key:
        raise ValueError(
            "A worker has another device type, or another version of seqrec_lib, "
            f"{', '.join(NUMERICAL_LIBRARIES)}. Install the same versions everywhere, and set device."
        )


def compute_source_digest(package: Path = PACKAGE, excluded: tuple[str, ...] = PRESENTATION_PACKAGES) -> str:
    """Return a digest of the package's source, less comments, docstrings and the `excluded` subpackages."""
    paths = _list_sources(package, excluded)
    for path in _IMPORT_MTIMES.keys() & paths:
        if not path.exists() or path.stat().st_mtime_ns != _IMPORT_MTIMES[path]:
            raise UncacheableError(f"{path.name} changed after import. Restart Python.")
    return compute_digest(*map(_hash_source, paths))


@cache
def _list_sources(package: Path, excluded: tuple[str, ...]) -> list[Path]:
    return sorted(
        path for path in package.rglob("*.py") if path.relative_to(package).parts[0] not in excluded
    )


@cache
def _hash_source(path: Path) -> str:
    tree = ast.parse(path.read_bytes())
    scopes: list[Any] = [tree]
    for scope in scopes:
        if ast.get_docstring(scope):
            del scope.body[0]
        scopes += [node for node in scope.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    return compute_digest(ast.dump(tree))


@cache
def _get_library_versions() -> list[str]:
    return [version(name) for name in NUMERICAL_LIBRARIES]


def hash_definition(definition: Any) -> str | None:
    """Return a digest of the file that defines a user's class or function, or None if it has no file."""
    if definition.__module__.startswith(f"{PACKAGE.name}."):
        return definition.__qualname__  # the library's source is in every key
    path = Path(getattr(sys.modules.get(definition.__module__), "__file__", None) or "")
    return compute_digest(definition.__qualname__, _hash_source.__wrapped__(path)) if path.is_file() else None


def _describe_model(model: Any) -> dict[str, Any]:
    if None in (digests := model.list_source_digests()):
        raise UncacheableError(
            f"{type(model).__name__} or its loss is not defined in a file, so edits cannot be detected."
        )
    settings = {field.name: getattr(model, field.name) for field in fields(model)}
    members = {name: _describe_model(value) for name, value in settings.items() if is_dataclass(value)}
    return settings | members | {"device": model.torch_device.type, "source": digests}
