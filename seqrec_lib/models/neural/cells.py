"""Recurrent cells as functions of one step. `gates` is the input's part, W·x + b."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def gru_cell(gates: Tensor, state: Tensor, recurrent: Tensor) -> Tensor:
    """The reset gate acts after U·h, as in `torch.nn.GRU`."""
    x_reset, x_update, x_new = gates.chunk(3, -1)
    h_reset, h_update, h_new = (state @ recurrent).chunk(3, -1)
    reset, update = (x_reset + h_reset).sigmoid(), (x_update + h_update).sigmoid()
    return update * state + (1 - update) * (x_new + reset * h_new).tanh()


def rnn_cell(gates: Tensor, state: Tensor, recurrent: Tensor) -> Tensor:
    return (gates + state @ recurrent).tanh()


def lstm_cell(gates: Tensor, state: Tensor, recurrent: Tensor) -> Tensor:
    """The state is the output followed by the memory."""
    output, memory = state.chunk(2, -1)
    input_gate, forget_gate, new, output_gate = (gates + output @ recurrent).chunk(4, -1)
    memory = forget_gate.sigmoid() * memory + input_gate.sigmoid() * new.tanh()
    return torch.cat([output_gate.sigmoid() * memory.tanh(), memory], -1)


def unroll_cell(
    cell: Callable[..., Tensor], gates: Tensor, carry: Tensor, state: Tensor, recurrent: Any
) -> Tensor:
    """Return the state after each step. `carry` [step, lane] is 0 where a lane starts a new history."""
    states = []
    for step_gates, step_carry in zip(gates.unbind(), carry.unbind(), strict=True):
        state = cell(step_gates, state * step_carry[:, None], recurrent)
        states.append(state)
    return torch.stack(states)
