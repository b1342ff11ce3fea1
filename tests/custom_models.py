"""A model, an encoder and a loss as a user would write them."""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt

import seqrec_lib as sr


class ConvEncoder(sr.Encoder):
    def __init__(self, width, window):
        super().__init__()
        self.width, self.window = width, window
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(width * window, width), torch.nn.ReLU(), torch.nn.Dropout(0.1)
        )

    def create_state(self, lane_count):
        return [torch.zeros(self.window - 1, lane_count, self.width)]

    def forward(self, inputs, positions, state):
        padded = torch.cat([state[0], inputs])
        age = torch.arange(self.window - 1, -1, -1, device=inputs.device)
        windows = padded.unfold(0, self.window, 1) * (age <= positions[:, :, None, None])
        return inputs + self.layers(windows.flatten(2)), [padded[len(inputs) :]]


@sr.register_model("conv")
class ConvRec(sr.NeuralModel):
    window: PositiveInt = 3

    def create_encoder(self, task):
        return ConvEncoder(self.get_width(task), self.window)


@sr.register_loss("hinge")
def compute_hinge_loss(positive, negative, mask):
    return ((1 + negative - positive[:, None]).relu() * mask).mean(1)


class MarkovHead:
    def __init__(self, transitions):
        self.transitions = transitions

    def encode(self, queries):
        last_item = queries.log.item[queries.ends - 1]
        return lambda block: self.transitions[last_item[block]]

    def state_dict(self):
        return {"transitions": self.transitions}


@sr.register_model("markov")
class Markov(sr.Model):
    smoothing: NonNegativeFloat = 1.0

    search_space = {"smoothing": (0.01, 100)}  # noqa: RUF012

    def fit_head(self, log, task):
        counts, has_previous = (
            np.tile(self.smoothing * log.popularity, (len(log.items), 1)),
            log.position[1:] > 0,
        )
        np.add.at(counts, (log.item[:-1][has_previous], log.item[1:][has_previous]), 1)
        return MarkovHead(torch.tensor(np.log(counts, dtype=float), device=self.torch_device))

    def load_head(self, task, state):
        return MarkovHead(state["transitions"])
