import numpy as np
import pytest
import torch
from helpers import all_scores, small_sasrec
from torch.nn.functional import layer_norm
from torch.testing import assert_close

import seqrec_lib as sr
from seqrec_lib.data.log import Queries
from seqrec_lib.models.neural.features import EventFeatures
from seqrec_lib.models.neural.network import SequenceNetwork
from seqrec_lib.models.neural.sasrec import AttentionEncoder
from seqrec_lib.report.toys import build_toy_log


@pytest.mark.parametrize("window", [1, 5, 100])
def test_attention_encoder_matches_torch_attention_per_history(window, ratings, monkeypatch):
    # With small batches, histories cross chunk boundaries and read the key-value cache.
    monkeypatch.setattr("seqrec_lib.models.neural.network.INFERENCE_BATCH_EVENTS", 21)
    monkeypatch.setattr(AttentionEncoder, "inference_steps", 7)
    log, encoder = ratings.select_events(ratings.user < 12), AttentionEncoder(8, 2, 2, window)
    network = SequenceNetwork(encoder, len(log.items), 8, "tied", False, EventFeatures(), None)
    network.eval().requires_grad_(False).initialize_weights(np.random.default_rng(0))
    attention, expected = torch.nn.MultiheadAttention(8, 2, bias=False), []
    for history in np.split(log.item, log.offsets[1:-1]):
        x = network.item_embedding.weight[history]
        distance = torch.arange(len(history))[:, None] - torch.arange(len(history))
        for layer in encoder.layers:
            attention.in_proj_weight.data = layer.qkv_weight.T
            attention.out_proj.weight.data = layer.projection_weight.T
            bias = layer.distance_bias[:, distance.clamp(0, window - 1)]
            bias = bias.masked_fill((distance < 0) | (distance >= window), -torch.inf)
            x = x + attention(*[layer_norm(x, [8])] * 3, attn_mask=bias)[0]
            x = x + (layer_norm(x, [8]) @ layer.up_weight).relu() @ layer.down_weight
        expected.append(x[-1])
    assert_close(network.encode_queries(Queries.from_log(log)), torch.stack(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_sasrec_defaults_use_items_before_the_last(seed):
    model = sr.SASRec(seed=seed).fit(build_toy_log("A X B", "C X D"))
    assert [model.recommend([first, "X"])["item"][0] for first in "AC"] == ["B", "D"]


def test_sasrec_single_layer_attends_only_within_window(clicks):
    model = small_sasrec(layers=1, window=3).fit(clicks)
    base, outside, inside = all_scores(model, build_toy_log("1 2 3 4", "9 2 3 4", "1 9 3 4"))
    assert np.allclose(base, outside, atol=1e-5)
    assert not np.allclose(base, inside, atol=1e-3)


def test_sasrec_rejects_width_not_divisible_by_attention_heads():
    with pytest.raises(ValueError, match="multiple of attention_heads"):
        sr.SASRec(hidden=10, attention_heads=3)
