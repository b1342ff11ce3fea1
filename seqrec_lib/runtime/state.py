"""State dicts: flat mappings from dotted names to tensors, in which models and checkpoints are stored."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

type State = dict[str, Tensor]


def flatten_state(**values: Any) -> State:
    """Flatten tensors, arrays, numbers, mappings, named tuples and objects with `state_dict`.

    None is omitted.
    """
    state: State = {}
    for name, value in values.items():
        value = value.state_dict() if hasattr(value, "state_dict") else value
        value = value._asdict() if hasattr(value, "_asdict") else value
        if isinstance(value, Mapping):
            state |= {f"{name}.{key}": tensor for key, tensor in flatten_state(**value).items()}
        elif value is not None:
            state[name] = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.asarray(value))
    return state


def select_state(state: State, prefix: str) -> State:
    """Return the entries under `prefix`, without it."""
    return {
        key.removeprefix(f"{prefix}."): value for key, value in state.items() if key.startswith(f"{prefix}.")
    }


def load_tuple[T](tuple_class: Callable[..., T], state: State, prefix: str) -> T:
    """Rebuild a named tuple of arrays and numbers."""
    return tuple_class(**{name: to_numpy(tensor) for name, tensor in select_state(state, prefix).items()})


def to_numpy(tensor: Tensor) -> Any:
    """Return an array, or a Python number for a scalar."""
    return tensor.cpu().numpy() if tensor.ndim else tensor.item()


def encode_json(value: Any) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)


def decode_json(tensor: Tensor) -> Any:
    return json.loads(tensor.cpu().numpy().tobytes())
