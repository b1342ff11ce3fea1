"""SASRec: a self-attention encoder."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from seqrec_lib.data.log import Log
from seqrec_lib.models.base import SearchSpace
from seqrec_lib.models.neural.backends.reference import Dropout
from seqrec_lib.models.neural.model import NeuralModel
from seqrec_lib.models.neural.network import Encoder, EncoderState
from seqrec_lib.models.registry import register_model
from seqrec_lib.training.protocols import Task


@register_model("sasrec")
class SASRec(NeuralModel):
    """In each layer, an event attends to the newest `window` events of its history, itself included.

    Kang and McAuley's SASRec (2018) cuts a history to one window and learns a vector per position. Here
    the window slides, and each head learns a bias per distance. So whole histories use the same lanes as
    the GRU's, and every prefix is scored in one pass.
    """

    attention_heads: PositiveInt = 2
    window: PositiveInt = 48

    search_space: ClassVar[SearchSpace] = NeuralModel.search_space | {"layers": [1, 2]}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("hidden", "stars_hidden"):
            if (width := getattr(self, name) or 0) % self.attention_heads:
                raise ValueError(
                    f"{name} must be a multiple of attention_heads={self.attention_heads}, not {width}."
                )

    def get_default_steps(self, log: Log) -> int:
        """With fewer, most of what an event attends to would get no gradient."""
        return self.window

    def create_encoder(self, task: Task) -> Encoder:
        return AttentionEncoder(self.get_width(task), self.layers, self.attention_heads, self.window)


class AttentionLayer(nn.Module):
    """Adds attention(norm(x)) to x, and then feed_forward(norm(x)). Weights have the layout [in, out]."""

    def __init__(self, width: int, head_count: int, window: int) -> None:
        super().__init__()
        self.qkv_weight = nn.Parameter(torch.zeros(width, 3 * width))
        self.projection_weight, self.up_weight, self.down_weight = (
            nn.Parameter(torch.zeros(width, width)) for _ in range(3)
        )
        self.up_bias = nn.Parameter(torch.zeros(width))
        slopes = np.linspace(1.5, 0.5, head_count)[:, None]  # heads start with shorter and longer ranges
        self.distance_bias = nn.Parameter(
            torch.tensor(-slopes * np.log1p(np.arange(window)), dtype=torch.float32)
        )

    def forward(
        self, x: Tensor, distance: Tensor, mask: Tensor, cache: Tensor, dropout: Dropout
    ) -> tuple[Tensor, Tensor]:
        """Map x [step · lane, width] to the outputs, and `cache` to the next one."""
        (lane_count, _, step_count, _), width = mask.shape, x.shape[1]
        projected = (layer_norm(x, [width]) @ self.qkv_weight).view(
            step_count, lane_count, 3, len(self.distance_bias), -1
        )
        query, *new = projected.permute(2, 1, 3, 0, 4).unbind()  # [lane, head, step, width / heads]
        key, value = (torch.cat(pair, 2) for pair in zip(cache, new, strict=True))
        logits = (mask + self.distance_bias[:, distance]).add_(query @ key.mT, alpha=query.shape[-1] ** -0.5)
        x = x + dropout(
            (logits.softmax(-1) @ value).permute(2, 0, 1, 3).reshape(-1, width) @ self.projection_weight
        )
        x = x + dropout(self.up_bias.addmm(layer_norm(x, [width]), self.up_weight).relu_() @ self.down_weight)
        return x, torch.stack([key.detach()[:, :, step_count:], value.detach()[:, :, step_count:]])


class AttentionEncoder(Encoder):
    """A layer's state is the keys and values of the last `window - 1` steps: [2, lane, head, step, width]."""

    inference_steps = 64

    def __init__(self, width: int, layer_count: int, head_count: int, window: int) -> None:
        super().__init__()
        self.width, self.head_count, self.window = width, head_count, window
        self.layers = nn.ModuleList(AttentionLayer(width, head_count, window) for _ in range(layer_count))

    def list_random_weights(self) -> list[Tensor]:
        return [weight for name, weight in self.named_parameters() if name.endswith("_weight")]

    def create_state(self, lane_count: int) -> EncoderState:
        return [
            torch.zeros(2, lane_count, self.head_count, self.window - 1, self.width // self.head_count)
            for _ in self.layers
        ]

    def forward(self, inputs: Tensor, positions: Tensor, state: EncoderState) -> tuple[Tensor, EncoderState]:
        key_steps = torch.arange(1 - self.window, len(inputs), device=inputs.device)
        distance = key_steps[-len(inputs) :, None] - key_steps  # [step, key]
        max_distance = positions.T.clamp(max=self.window - 1)[:, None, :, None]
        mask = torch.where(
            (distance < 0) | (distance > max_distance), -torch.inf, 0.0
        )  # [lane, 1, step, key]
        x, distance, state = inputs.flatten(0, 1), distance.clamp(0, self.window - 1), list(state)
        for index, layer in enumerate(self.layers):
            x, state[index] = layer(x, distance, mask, state[index], self.dropout)
        return x.view_as(inputs), state
