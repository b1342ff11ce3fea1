import numpy as np
import pytest
import torch
from helpers import small_gru

import seqrec_lib as sr
from seqrec_lib.models.neural.objectives import NextItemObjective
from seqrec_lib.models.neural.sampling import PooledDropout
from seqrec_lib.report.toys import build_toy_log


def get_torch_settings():
    return torch.get_num_threads(), torch.backends.mkldnn.matmul.fp32_precision


@pytest.mark.parametrize("lanes", [1, 2, 100])
@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize(
    ("histories", "expected"),
    [(["a b", "c d", "e f g h i j k l m"], "bdfghijklm"), (["a", "b c d", "e"], "cd")],
)
def test_train_epoch_uses_each_target_once(lanes, steps, histories, expected, monkeypatch):
    log, targets, backpropagate_loss = build_toy_log(*histories), [], NextItemObjective.backpropagate_loss

    def record_targets(self, network, outputs, events, batch):
        targets.extend(log.items[events.item[batch.target[batch.weight > 0]].numpy()])
        return backpropagate_loss(self, network, outputs, events, batch)

    monkeypatch.setattr(NextItemObjective, "backpropagate_loss", record_targets)
    facts = small_gru(lanes=lanes, steps=steps, epochs=1).fit(log).fitted_state.summary.facts
    assert "".join(sorted(targets)) == expected
    assert facts["histories_without_target"] == sum(len(history) == 1 for history in histories)


def test_trainer_and_inference_restore_global_torch_settings(clicks):
    before = get_torch_settings()
    small_gru().fit(clicks).recommend_all(clicks)
    assert get_torch_settings() == before


@pytest.mark.parametrize(("input_rate", "hidden_rate"), [(0.1, 0.9), (0.9, 0.1)])
def test_dropout_applies_each_rate_to_its_layer_only_in_training(
    input_rate, hidden_rate, clicks, monkeypatch
):
    calls, apply_dropout = [], PooledDropout.__call__

    def record_dropout(self, values):
        dropped = apply_dropout(self, values)
        zero_share, norm_ratio = (dropped == 0).float().mean(), dropped.abs().sum() / values.abs().sum()
        calls.append((values.shape[1], zero_share.item(), norm_ratio.item()))
        return dropped

    monkeypatch.setattr(PooledDropout, "__call__", record_dropout)
    model = small_gru(input="one-hot", input_dropout=input_rate, hidden_dropout=hidden_rate, epochs=1)
    model.fit(clicks)
    training_calls = np.array(calls)
    for width, rate in {48: input_rate, 16: hidden_rate}.items():
        assert training_calls[training_calls[:, 0] == width, 1:].mean(0) == pytest.approx([rate, 1], abs=0.04)
    assert model.recommend(["1"]).equals(model.recommend(["1"]))
    assert len(calls) == len(training_calls)


@pytest.mark.parametrize("rate", [1e4, 1e30])
def test_train_epoch_names_learning_rate_on_divergence(rate, clicks):
    with pytest.raises(FloatingPointError, match="learning_rate"):
        small_gru(learning_rate=rate, weight_decay=0).fit(clicks)


@pytest.mark.parametrize(
    ("protocol", "is_above_one"), [("paper", True), ("leave-one-out", False), ("time", False)]
)
def test_default_horizon_follows_protocol(protocol, is_above_one, ratings):
    default, next_only = (sr.evaluate(small_gru(horizon=h), ratings, protocol).metrics for h in (None, 1))
    assert (default != next_only) == is_above_one
