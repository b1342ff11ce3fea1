from typing import get_args

import numpy as np
import pytest
import torch
from helpers import all_scores, small_gru
from torch.testing import assert_close

import seqrec_lib as sr
from seqrec_lib.data.log import Queries
from seqrec_lib.models.neural.features import EventFeatures
from seqrec_lib.models.neural.gru4rec import RecurrentEncoder, RecurrentLayer
from seqrec_lib.models.neural.network import InputKind, SequenceNetwork
from seqrec_lib.report.toys import build_toy_log

SETTING_CHANGES = {
    "hidden": 8,
    "layers": 2,
    "input": "embedding",
    "normalise": False,
    "residual": False,
    "input_dropout": 0,
    "hidden_dropout": 0,
    "negatives": 4,
    "alpha": 1,
    "in_batch": False,
    "score_penalty": 0,
    "lanes": 16,
    "steps": 2,
    "optimizer": "adagrad",
    "learning_rate": 0.1,
    "momentum": 0,
    "weight_decay": 1,
    "averaging": 0,
    "read_ratings": False,
    "read_times": False,
    "spare_seen": False,
    "horizon": 3,
    "cell": "lstm",
    "earlier_inputs": 0.5,
}


def compute_moving_average(inputs, decay):
    age = torch.arange(len(inputs))[:, None] - torch.arange(len(inputs))
    weights = torch.where(age >= 0, float(decay) ** age, 0)
    return weights @ inputs / weights.sum(1, keepdim=True)


@pytest.mark.parametrize(
    ("cell", "kernels", "decay"),
    [("gru", "eager", 0), ("gru", "auto", 0), ("lstm", "auto", 0), ("rnn", "auto", 0.7)],
)
def test_recurrent_encoder_matches_stacked_torch_layers(cell, kernels, decay, ratings, monkeypatch):
    # With small batches, the state must cross chunk boundaries.
    monkeypatch.setattr("seqrec_lib.models.neural.network.INFERENCE_BATCH_EVENTS", 600)
    layers = [
        RecurrentLayer(5, cell, takes_gates=False, has_residual=False, kernels=kernels) for _ in range(2)
    ]
    encoder = RecurrentEncoder(layers, decay)
    network = SequenceNetwork(encoder, len(ratings.items), 5, "embedding", False, EventFeatures(), None)
    network.eval().requires_grad_(False).initialize_weights(np.random.default_rng(0))
    reference = getattr(torch.nn, cell.upper())(5, 5, 2)
    for index, layer in enumerate(layers):
        layer.bias.normal_()
        for name, value in {
            "weight_ih": layer.input_weight.T,
            "weight_hh": layer.recurrent_weight.T,
            "bias_ih": layer.bias,
            "bias_hh": torch.zeros_like(layer.bias),
        }.items():
            getattr(reference, f"{name}_l{index}").data = value
    expected = [
        reference(compute_moving_average(network.input_embedding.weight[history].tanh(), decay))[0][-1]
        for history in np.split(ratings.item, ratings.offsets[1:-1])
    ]
    assert_close(network.encode_queries(Queries.from_log(ratings)), torch.stack(expected))


@pytest.mark.parametrize("input_kind", get_args(InputKind.__value__))
@pytest.mark.parametrize("steps", [1, 2])
def test_gru4rec_state_retains_items_before_the_last(input_kind, steps):
    model = small_gru(input=input_kind, steps=steps, lanes=4, epochs=60, input_dropout=0, hidden_dropout=0)
    model.fit(build_toy_log(*["A X B", "C X D"] * 8))
    assert [model.recommend([first, "X"])["item"][0] for first in "AC"] == ["B", "D"]


@pytest.mark.parametrize("copy_count", [1, 8, 300])
@pytest.mark.parametrize("seed", range(3))
def test_gru4rec_defaults_learn_tiny_log(copy_count, seed):
    model = sr.GRU4Rec(seed=seed).fit(build_toy_log(*["A X B", "C X D"] * copy_count))
    assert [model.recommend([first, "X"])["item"][0] for first in "AC"] == ["B", "D"]


@pytest.fixture(scope="module")
def baseline_scores(ratings):
    return all_scores(small_gru(loss="bpr-max", feedback="implicit").fit(ratings), ratings)


@pytest.mark.parametrize("name", SETTING_CHANGES)
def test_gru4rec_setting_changes_scores(name, ratings, baseline_scores):
    model = small_gru(loss="bpr-max", feedback="implicit", **{name: SETTING_CHANGES[name]}).fit(ratings)
    assert not np.allclose(baseline_scores, all_scores(model, ratings), atol=1e-4)
