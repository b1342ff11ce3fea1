"""A job beyond a documented limit fails before training, with an error that names the cause and a fix."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import seqrec_lib as sr
from seqrec_lib.models.counting import item_knn
from seqrec_lib.report.toys import build_toy_log


@pytest.fixture(scope="module")
def many_items():
    return pd.DataFrame({"user": np.arange(260_000) // 4, "item": np.arange(260_000)})


def test_full_softmax_and_rules_reject_sizes_above_their_limits(many_items):
    with pytest.raises(ValueError, match=r"up to 250,000 items, and log has 260,000.*sampled-softmax"):
        sr.GRU4Rec(loss="softmax", epochs=1).fit(sr.read_log(many_items))
    with pytest.raises(ValueError, match=r"max_length\s+Input should be less than or equal to 13"):
        sr.SequentialRules(max_length=14)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not enforce RLIMIT_AS.")
@pytest.mark.parametrize(("model", "setting"), [("gru4rec", "hidden"), ("lfm", "factors")])
def test_fit_rejects_a_model_above_the_address_space_limit(model, setting, many_items, tmp_path):
    many_items.to_parquet(tmp_path / "log")
    set_limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (12 * 10**9,) * 2)"
    code = f"{set_limit}; from seqrec_lib.cli import main; main()"
    command = f"fit log --model {model} --set {setting}=4096 --device cpu --out model".split()
    process = subprocess.run(
        [sys.executable, "-c", code, *command], cwd=tmp_path, capture_output=True, text=True
    )
    assert (
        f"this process can have 12.0. Lower {setting}" in process.stderr and "Traceback" not in process.stderr
    )


def test_item_knn_counts_pairs_among_the_newest_events_of_a_history(monkeypatch):
    monkeypatch.setattr(item_knn, "MAX_HISTORY_LENGTH", 2)
    scores = sr.ItemKNN(shrink=0).fit(build_toy_log("a b c")).recommend(["c"]).set_index("item")["score"]
    assert scores.round(3).to_dict() == {"b": 1, "a": 0}


@pytest.mark.parametrize(
    "model", [sr.GRU4Rec(hidden=500_000), sr.SASRec(hidden=500_000), sr.LFM(factors=10**6)]
)
def test_fusion_checks_the_limits_of_every_member_before_training(model, monkeypatch):
    monkeypatch.delattr(sr.LFM, "create_trainer")
    with pytest.raises(ValueError, match="GB of memory"):
        sr.RALST(short_term=model).fit(build_toy_log(*["a b c d"] * 5))
