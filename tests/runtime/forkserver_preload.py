"""Imports and compiles what test_process_kills.py runs, so that forked processes start without delay."""

import pytest  # noqa: F401
import torch

import seqrec_lib as sr
from seqrec_lib.datasets.synthetic import simulate_clicks
from seqrec_lib.evaluation import run_cache

torch.set_num_threads(1)  # threads do not survive a fork
log = sr.read_log(simulate_clicks(sessions=50, shelves=1).assign(rating=1))
for model in (sr.GRU4Rec(epochs=1, device="cpu"), sr.LFM(epochs=1, device="cpu")):
    sr.evaluate(model, log)
    assert run_cache.RunSpec.on_test(model, log).key
