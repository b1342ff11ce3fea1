"""GRU4Rec: a recurrent encoder."""

from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from seqrec_lib.models.base import SearchSpace
from seqrec_lib.models.neural.backends.reference import Kernels
from seqrec_lib.models.neural.backends.selection import select_backend
from seqrec_lib.models.neural.cells import lstm_cell, rnn_cell, unroll_cell
from seqrec_lib.models.neural.model import NeuralModel
from seqrec_lib.models.neural.network import Encoder, EncoderState
from seqrec_lib.models.registry import register_model
from seqrec_lib.models.settings import ProperFraction
from seqrec_lib.training.protocols import Task

type Cell = Literal["gru", "lstm", "rnn"]

GATE_COUNTS = {"gru": 3, "lstm": 4, "rnn": 1}


@register_model("gru4rec")
class GRU4Rec(NeuralModel):
    """A recurrent network reads a history item by item. Its state spans the whole history.

    Args:
        cell: Only "gru" has fused kernels.
        earlier_inputs: Above 0, the input is a moving average of the history's inputs with this decay.
        residual: Add a learned multiple of a layer's input to its output, in the preference head.
    """

    cell: Cell = "gru"
    earlier_inputs: ProperFraction = 0.0
    residual: bool = True

    search_space: ClassVar[SearchSpace] = NeuralModel.search_space | {"layers": [1, 2]}

    @classmethod
    def published(cls, **changes: Any) -> Self:
        """Return the settings of the RA_LST paper, and our reading where it is silent."""
        network = {"hidden": 100, "input": "embedding", "normalise": False, "residual": False}
        unregularized = {"input_dropout": 0, "hidden_dropout": 0, "weight_decay": 0, "averaging": 0}
        training = {"loss": "softmax", "learning_rate": 0.001, "lanes": 64, "steps": 16, "epochs": 30}
        order_only = {"read_ratings": False, "read_times": False, "spare_seen": False, "horizon": 1}
        return cls(**{**network, "stars_hidden": None, **unregularized, **training, **order_only, **changes})

    def create_encoder(self, task: Task) -> Encoder:
        width, has_residual = self.get_width(task), self.residual and task == "preference"
        # A one-hot vector times a matrix is one of its rows, so that input embeds the gates directly.
        takes_gates = [self.input == "one-hot", *[False] * (self.layers - 1)]
        layers = [RecurrentLayer(width, self.cell, each, has_residual, self.kernels) for each in takes_gates]
        return RecurrentEncoder(layers, self.earlier_inputs)


class RecurrentLayer(nn.Module):
    """Unlike `nn.GRU`, it can reset single lanes within a call. Weights have the layout [in, out]."""

    def __init__(
        self, width: int, cell: Cell, takes_gates: bool, has_residual: bool, kernels: Kernels
    ) -> None:
        super().__init__()
        gate_width, self.width, self.cell, self.kernels = GATE_COUNTS[cell] * width, width, cell, kernels
        self.input_width, self.state_width = (
            gate_width if takes_gates else width,
            2 * width if cell == "lstm" else width,
        )
        self.input_weight = None if takes_gates else nn.Parameter(torch.zeros(width, gate_width))
        self.residual_weight = nn.Parameter(torch.ones(width)) if has_residual and not takes_gates else None
        self.recurrent_weight = nn.Parameter(torch.zeros(width, gate_width))
        self.bias = nn.Parameter(torch.zeros(gate_width))

    def forward(self, x: Tensor, carry: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map x [step, lane, input_width] to the outputs [step, lane, width] and the last state."""
        weight, bias, residual_weight = self.input_weight, self.bias, self.residual_weight
        gates = x + bias if weight is None else bias.addmm(x.flatten(0, 1), weight).view(*carry.shape, -1)
        arguments = gates, carry, state, self.recurrent_weight
        if self.cell == "gru":
            states = select_backend(self.kernels, x.device.type).run_recurrence(*arguments)
        else:
            states = unroll_cell(lstm_cell if self.cell == "lstm" else rnn_cell, *arguments)
        outputs = states[:, :, : self.width] if self.cell == "lstm" else states
        return outputs if residual_weight is None else outputs.addcmul(x, residual_weight), states.detach()[
            -1
        ]


class RecurrentEncoder(Encoder):
    """Its state has a tensor per layer, and with `input_decay` a last one for the sum of the inputs."""

    def __init__(self, layers: list[RecurrentLayer], input_decay: float) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)
        self.input_width, self.input_decay = layers[0].input_width, input_decay

    def list_random_weights(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.ndim == 2]

    def create_state(self, lane_count: int) -> EncoderState:
        widths = [layer.state_width for layer in self.layers] + [self.input_width] * bool(self.input_decay)
        return [torch.zeros(lane_count, width) for width in widths]

    def forward(self, inputs: Tensor, positions: Tensor, state: EncoderState) -> tuple[Tensor, EncoderState]:
        carry, state = positions.sign(), list(state)
        if decay := self.input_decay:
            sums = unroll_cell(lambda x, total, decay: x + decay * total, inputs, carry, state[-1], decay)
            inputs, state[-1] = sums * ((1 - decay) / (1 - decay ** (positions + 1)))[:, :, None], sums[-1]
        x = inputs
        for index, layer in enumerate(self.layers):
            x, state[index] = layer(self.dropout(x) if index else x, carry, state[index])
        return x, state
