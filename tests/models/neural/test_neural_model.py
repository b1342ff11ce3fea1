from dataclasses import replace

import pandas as pd
import pytest
from helpers import small_gru
from torch.testing import assert_close

import seqrec_lib as sr
from seqrec_lib.data.splits import split_validation
from seqrec_lib.models.neural.model import WARM_START_EPOCHS
from seqrec_lib.report.toys import build_toy_log
from seqrec_lib.training.epochs import plan_training, select_best_epoch


def test_fit_rejects_log_of_single_event_histories():
    with pytest.raises(ValueError, match="all 3 histories have one event"):
        sr.GRU4Rec().fit(build_toy_log("a", "b", "c"))


def test_warm_start_keeps_item_weights_and_adds_new_items(ratings_frame, monkeypatch):
    log = sr.read_log(pd.concat([ratings_frame[:1].assign(item=-1, time=10**7), ratings_frame]))
    validation, model = split_validation(log, "time"), small_gru(epochs=6, feedback="implicit")
    best = select_best_epoch(model, validation, "preference")
    monkeypatch.setattr("seqrec_lib.training.epochs.select_best_epoch", lambda *_: best)
    monkeypatch.setattr("seqrec_lib.models.neural.model.MIN_WARM_START_WORK", 0)
    model = replace(model, epochs=None, learning_rate=1e-12)  # so the refit keeps its initial weights
    plan = plan_training(model, log, "preference", "time")
    first_epoch = next(plan.results)
    assert plan.epoch_count == WARM_START_EPOCHS
    assert first_epoch.summary.facts["preference_resumed_from"] == 6
    after, before = first_epoch.head.network, best.head.network
    assert len(after.item_embedding.weight) == len(before.item_embedding.weight) + 1
    rows = log.items.get_indexer(validation.train.items)
    assert_close(after.item_embedding.weight[rows], before.item_embedding.weight)
    assert_close(after.encoder.layers[0].recurrent_weight, before.encoder.layers[0].recurrent_weight)
    assert plan_training(replace(model, resume=False), log, "preference", "time").epoch_count == 6
