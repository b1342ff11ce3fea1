"""`load_model`: rebuilds a model from its registered name, its settings and its state dict."""

from pathlib import Path
from typing import Any

from seqrec_lib.data.catalogue import Catalogue
from seqrec_lib.io.model_file import ModelFileError, read_model_file, report_damage
from seqrec_lib.models.base import FittedState, Model
from seqrec_lib.models.calibration import load_calibration
from seqrec_lib.models.registry import format_error, get_model_class
from seqrec_lib.runtime.device import select_device
from seqrec_lib.runtime.state import decode_json, select_state
from seqrec_lib.training.protocols import FitSummary, Task


def load_model(path: str | Path, device: str = "auto") -> Model:
    """Load a model that `save` wrote. It needs no training data, and runs no code from the file.

    Args:
        path: The file, of any format version up to this release's.
        device: Where to load it, whichever device it was trained on.
    """
    description, state = read_model_file(Path(path), select_device(device))
    try:
        model = _create_model(description, device)
    except (ValueError, LookupError, TypeError) as error:
        raise ModelFileError(f"{path} cannot be loaded. {format_error(error)}") from None
    with report_damage(Path(path)):
        tasks: list[Task] = ["preference", "stars"]
        heads = {
            task: model.load_head(task, each)
            for task in tasks
            if (each := select_state(state, f"heads.{task}"))
        }
        catalogue, summary = (
            Catalogue.from_state(select_state(state, "catalogue")),
            decode_json(state["summary"]),
        )
        model.set_fitted_state(
            FittedState(
                catalogue, heads, FitSummary.from_dict(summary), load_calibration(state, "calibration")
            )
        )
    return model


def _create_model(description: dict[str, Any], device: str) -> Model:
    settings = description["settings"] | {"device": device}
    members = {
        name: _create_model(value, device)
        for name, value in settings.items()
        if isinstance(value, dict) and value.keys() == {"name", "settings"}
    }
    return get_model_class(description["name"])(**settings | members)
