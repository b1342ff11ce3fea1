"""A user's model, encoder or loss works wherever a built-in one does. The contract tests run on them too."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import custom_models
import pytest
from custom_models import ConvRec, Markov
from helpers import all_scores, small_conv, small_gru, small_lfm
from numpy.testing import assert_array_equal

import seqrec_lib as sr
from seqrec_lib.evaluation.run_cache import RunSpec, run_all
from seqrec_lib.models.neural.losses import LOSSES
from seqrec_lib.models.registry import get_model_class
from seqrec_lib.runtime.atomic_write import write_atomically
from seqrec_lib.training import checkpoints

PLUGIN = Path(custom_models.__file__)
SOURCE = """
import seqrec_lib as sr

@sr.register_loss("scaled")
def compute_scaled_loss(positive, negative, mask):
    return {} * ((negative - positive[:, None]).sigmoid() * mask).mean(1)
"""


def test_custom_loss_learns_planted_transitions(clicks):
    models = small_gru(loss="hinge", epochs=10), sr.Popularity()
    custom, baseline = (sr.evaluate(each, clicks).metrics["ndcg@10"] for each in models)
    assert custom > 1.5 * baseline


def test_custom_models_are_members_of_a_saved_fusion(ratings, tmp_path):
    fusion = sr.RALST(long_term=small_lfm(), short_term=small_conv(loss="hinge"), rules=Markov()).fit(ratings)
    fusion.save(tmp_path / "model")
    loaded = sr.load_model(tmp_path / "model")
    assert isinstance(loaded.short_term, ConvRec) and loaded.explain([1, 2]).equals(fusion.explain([1, 2]))


def test_custom_encoder_resumes_to_the_same_model(ratings, monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_SAVE_INTERVAL_SECONDS", 0)
    model = small_conv(epochs=3)
    expected = all_scores(model.fit(ratings), ratings)
    with pytest.raises(KeyboardInterrupt), sr.resumable():
        next(model.iter_fit(ratings, "leave-one-out", every_epoch=True))
        raise KeyboardInterrupt
    with sr.resumable() as resumption:
        assert_array_equal(all_scores(model.fit(ratings), ratings), expected)
    assert resumption.restored_seconds > 0


def test_custom_model_is_cached_and_tuned(clicks, monkeypatch):
    tuning = sr.tune(Markov(smoothing=1.0), clicks, minutes=0.002)
    assert tuning.trials["eligible"].any() and type(tuning.model) is Markov
    expected = sr.run(Markov(), clicks).metrics
    monkeypatch.delattr(Markov, "fit_head")
    assert sr.run(Markov(), clicks).metrics == expected


def test_cache_key_follows_the_file_of_a_custom_loss(ratings, tmp_path, monkeypatch):
    keys = []
    monkeypatch.setitem(LOSSES, "scaled", LOSSES["hinge"])  # so that the entry is removed afterwards
    for factor in ("1", "1 ", "2"):
        (tmp_path / "loss.py").write_text(SOURCE.format(factor))
        runpy.run_path(tmp_path / "loss.py")
        keys.append(RunSpec.on_test(small_gru(loss="scaled"), ratings).key)
    assert keys[0] == keys[1] != keys[2]


def test_loss_without_a_file_runs_on_workers_without_the_cache(ratings, tmp_path, monkeypatch):
    monkeypatch.setitem(LOSSES, "scaled", LOSSES["hinge"])
    exec(SOURCE.format(1), {"__name__": "notebook"})
    models = [small_gru(loss="scaled", seed=seed) for seed in range(2)]
    with pytest.warns(UserWarning, match="not defined in a file.*without the cache"):
        results = run_all([RunSpec.on_test(each, ratings) for each in models], sr.Workers(jobs=2))
    assert results[1].metrics == sr.evaluate(models[1], ratings).metrics
    assert not list(tmp_path.glob("cache/runs/*"))


def test_commands_take_a_plugin(file, tmp_path):
    def run_command(*arguments):
        code = "from seqrec_lib.cli import main; main()"
        return subprocess.run(
            [sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    settings = [
        f"--set={each}" for each in ("short_term=conv", "window=2", "loss=hinge", "hidden=8", "epochs=1")
    ]
    fitted = run_command("fit", file, "--plugin", PLUGIN, "--model", "ra-lst", *settings, "--out", "model")
    assert fitted.returncode == 0, fitted.stderr
    assert sr.load_model(tmp_path / "model").short_term.window == 2
    assert re.search("There is no model conv.*--plugin", run_command("recommend", "model", "1").stderr)


def test_entry_point_registers_a_model(tmp_path, monkeypatch):
    write_atomically(tmp_path / "mine-1.dist-info" / "METADATA", "Name: mine\n")
    write_atomically(
        tmp_path / "mine-1.dist-info" / "entry_points.txt", "[seqrec_lib.models]\nmine = my_models\n"
    )
    source = "import seqrec_lib as sr\n@sr.register_model('mine')\nclass Mine(sr.Popularity):\n"
    source += "    sizes: list[int] | None = None\n"
    write_atomically(tmp_path / "my_models.py", source)
    monkeypatch.syspath_prepend(tmp_path)
    assert get_model_class("mine")(sizes=[1, 2]).sizes == [1, 2]


def test_interface_mistakes_are_named(ratings, tmp_path, monkeypatch):
    monkeypatch.setitem(
        LOSSES, "hinge", LOSSES["hinge"]._replace(function=lambda positive, *_: positive.mean())
    )
    with pytest.raises(ValueError, match=r"hinge loss has shape \(\), not \[target\]"):
        small_gru(loss="hinge").fit(ratings)
    monkeypatch.delattr(Markov, "load_head")
    with pytest.raises(TypeError, match="implements load_head"):
        Markov().fit(ratings).save(tmp_path / "model")


def test_built_in_names_cannot_be_replaced():
    with pytest.raises(ValueError, match="built-in model"):
        sr.register_model("lfm")(type("Mine", (sr.Model,), {}))
    with pytest.raises(ValueError, match="built-in loss"):
        sr.register_loss("bpr")(custom_models.compute_hinge_loss)
