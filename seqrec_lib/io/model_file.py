"""Model format 2: one safetensors file of a flat state dict, with a JSON description and a checksum.

Reading builds only arrays and JSON values, so a file cannot bring code.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError, safe_open

from seqrec_lib.io.format1 import convert_format1
from seqrec_lib.runtime.atomic_write import check_writable, write_atomically
from seqrec_lib.runtime.memory import is_out_of_memory
from seqrec_lib.runtime.state import State, flatten_state

FORMAT, VERSION = "seqrec", 2
DAMAGE_ERRORS = SafetensorError, ValueError, LookupError, TypeError, AttributeError, RuntimeError


class ModelFileError(ValueError):
    """The message names the file and what is wrong with it."""


def check_model_path(path: str | Path) -> None:
    """Raise unless `path` is a new file or a saved model, which may be damaged past its header."""

    def holds_model(path: Path) -> bool:
        with path.open("rb") as file:
            header = file.read(1 << 20)[8:]
        return header.startswith(b'{"') and f'"format":"{FORMAT}"'.encode() in header

    check_writable(path, holds_model, "a saved model")


def write_model_file(path: Path, description: dict[str, Any], state: State) -> None:
    # safetensors would scramble an array that is not contiguous.
    arrays = {name: np.asarray(tensor.detach().cpu().numpy(), order="C") for name, tensor in state.items()}
    text = json.dumps(description)
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "description": text,
        "crc32": _compute_checksum(arrays, text),
    }
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_model_file(path: Path, device: torch.device) -> tuple[dict[str, Any], State]:
    """Return the description and the state dict. A file of format 1 is converted."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    with report_damage(path), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ModelFileError(f"{path} was not saved by seqrec_lib.")
        if (version := int(metadata["version"])) > VERSION:
            raise ModelFileError(
                f"{path} has format version {version}, and this seqrec_lib reads up to {VERSION}. Upgrade "
                f"seqrec_lib."
            )
        arrays, text = (
            {name: file.get_tensor(name) for name in file.offset_keys()},
            metadata.get("description", ""),
        )
        if metadata["crc32"] != _compute_checksum(arrays, text):
            raise ValueError("its checksum is wrong")
        description, state = (
            convert_format1(arrays) if version == 1 else (json.loads(text), flatten_state(**arrays))
        )
        # A copy is aligned, so products round as they did before saving.
        return description, {name: tensor.to(device, copy=True) for name, tensor in state.items()}


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Turn the errors that inconsistent content causes into one that names the file."""
    try:
        yield
    except DAMAGE_ERRORS as error:
        if isinstance(error, ModelFileError) or is_out_of_memory(error):
            raise
        raise ModelFileError(f"{path} is damaged, or is no saved model: {error}.") from None


def _compute_checksum(arrays: dict[str, np.ndarray], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
