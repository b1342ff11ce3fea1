from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import MODELS, all_scores, small_gru, small_lfm
from numpy.testing import assert_array_equal

import seqrec_lib as sr
from seqrec_lib.models.factors.gibbs import GibbsTrainer
from seqrec_lib.models.factors.point_estimate import SgdTrainer
from seqrec_lib.models.neural import model as neural
from seqrec_lib.models.neural.trainer import NeuralTrainer
from seqrec_lib.training import checkpoints

ITERATIVE_MODELS = ["lfm", "bayesian-lfm", "gru4rec", "sasrec", "ra-lst", "ra-lst-sgd"]


@pytest.fixture
def epoch_counter(monkeypatch):
    """Checkpoint and count every trained epoch, and raise KeyboardInterrupt once `count` is `stop_at`."""
    counter = SimpleNamespace(count=0, stop_at=None)

    def count_calls(train_epoch):
        def train_counted_epoch(trainer):
            head = train_epoch(trainer)
            if counter.count == counter.stop_at:
                raise KeyboardInterrupt
            counter.count += 1
            return head

        return train_counted_epoch

    monkeypatch.setattr(checkpoints, "MIN_SAVE_INTERVAL_SECONDS", 0)
    for trainer_class in (SgdTrainer, GibbsTrainer, NeuralTrainer):
        monkeypatch.setattr(trainer_class, "train_epoch", count_calls(trainer_class.train_epoch))
    return counter


def compute_outputs(model, log):
    return np.append(all_scores(model, log), model.predict_ratings(log, log.to_frame()))


def interrupt_fit(model, log, epoch_counter, epoch_index):
    epoch_counter.stop_at = epoch_index
    with pytest.raises(KeyboardInterrupt), sr.resumable():
        model.fit(log)
    epoch_counter.stop_at = None


@pytest.mark.parametrize("name", [*ITERATIVE_MODELS, "validated", "warm-started"])
def test_resumable_fit_continues_from_the_last_epoch_to_the_same_model(
    name, ratings, epoch_counter, tmp_path, monkeypatch
):
    model = MODELS.get(name, lambda: small_gru(epochs=None, learning_rate=0.02))()
    if name == "warm-started":  # from the validation head's weights
        monkeypatch.setattr(neural, "MIN_WARM_START_WORK", 0)
    expected, epoch_count = compute_outputs(model.fit(ratings), ratings), epoch_counter.count
    epoch_counter.count = 0
    for epoch_index in (1, epoch_count // 2, epoch_count - 1):
        interrupt_fit(model, ratings, epoch_counter, epoch_index)
    with sr.resumable() as resumption:
        assert_array_equal(compute_outputs(model.fit(ratings), ratings), expected)
    assert epoch_counter.count == epoch_count and resumption.restored_seconds > 0
    is_warm_started = any(fact.endswith("_resumed_from") for fact in model.fitted_state.summary.facts)
    assert is_warm_started == (name == "warm-started")
    assert not list((tmp_path / "cache" / "checkpoints").iterdir())


@pytest.mark.parametrize("change", ["state", "2", "setting", "data"])
def test_resumable_fit_ignores_a_damaged_or_stale_checkpoint(change, ratings, epoch_counter, tmp_path):
    model = small_lfm(epochs=4)
    interrupt_fit(model, ratings, epoch_counter, 6)
    for file in (tmp_path / "cache").rglob(change):
        file.write_bytes(file.read_bytes()[:-9])
    model = replace(model, l2=0.1) if change == "setting" else model
    log = replace(ratings, rating=6 - ratings.rating) if change == "data" else ratings
    with sr.resumable():
        resumed = compute_outputs(model.fit(log), log)
    assert_array_equal(resumed, compute_outputs(model.fit(log), log))
