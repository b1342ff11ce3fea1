import pandas as pd
import pytest
from helpers import MODELS, small_lfm

import seqrec_lib as sr
from seqrec_lib.evaluation import run_cache
from seqrec_lib.evaluation.evaluator import validate
from seqrec_lib.runtime import fingerprint


@pytest.fixture
def trained_tasks(monkeypatch):
    """Return a list to which every LFM trainer appends its task."""
    tasks, create_trainer = [], sr.LFM.create_trainer

    def create_recorded_trainer(model, log, task, warm_start=None):
        tasks.append(task)
        return create_trainer(model, log, task, warm_start)

    monkeypatch.setattr(sr.LFM, "create_trainer", create_recorded_trainer)
    return tasks


def test_run_returns_the_cached_result_without_training(ratings, trained_tasks):
    first = sr.run(MODELS["ra-lst"](), ratings, test_curve=True)
    trained_tasks.clear()
    cached = sr.run(MODELS["ra-lst"](), ratings, test_curve=True)
    assert not trained_tasks
    for expected, actual in [(first, cached), (first.members["long_term"], cached.members["long_term"])]:
        assert actual.metrics == expected.metrics
        assert actual.facts == expected.facts
        assert actual.traces == expected.traces
        pd.testing.assert_frame_equal(expected.users, actual.users)
        pd.testing.assert_frame_equal(expected.curve, actual.curve)


@pytest.mark.parametrize("change", ["setting", "seed", "protocol", "data", "code", "damage"])
def test_run_trains_again_after_any_change_that_affects_the_result(
    change, ratings, ratings_frame, trained_tasks, tmp_path, monkeypatch
):
    sr.run(small_lfm(), ratings, "paper")
    trained_tasks.clear()
    if change == "code":
        monkeypatch.setattr(fingerprint, "compute_source_digest", lambda: "other")
    if change == "damage":
        (entry,) = (tmp_path / "cache" / "runs").iterdir()
        entry.write_bytes(entry.read_bytes().replace(b"0.", b"1.", 1))
    model = small_lfm(**{"setting": {"factors": 4}, "seed": {"seed": 1}}.get(change, {}))
    log = (
        sr.read_log(ratings_frame.assign(rating=ratings_frame["rating"].mask(ratings_frame.index == 0, 2.5)))
        if change == "data"
        else ratings
    )
    sr.run(model, log, "time" if change == "protocol" else "paper")
    assert trained_tasks


def test_select_best_models_picks_the_best_on_validation(ratings):
    candidates, only_candidate = [small_lfm(epochs=1), small_lfm(epochs=30), small_lfm(epochs=2)], small_lfm()
    best = max(candidates, key=lambda model: validate(model, ratings).metrics["ndcg@10"])
    assert run_cache.select_best_models([candidates, [only_candidate]], ratings) == [best, only_candidate]
    assert best is candidates[1]


def test_run_bypasses_the_cache_after_a_source_edit(ratings, trained_tasks, tmp_path, monkeypatch):
    sr.run(small_lfm(), ratings)
    trained_tasks.clear()
    monkeypatch.setitem(fingerprint._IMPORT_MTIMES, fingerprint.PACKAGE / "data/splits.py", 0)
    for model in (small_lfm(), small_lfm(seed=1)):
        with pytest.warns(UserWarning, match="splits.py changed"):
            sr.run(model, ratings)
    assert len(trained_tasks) == 4 and len(list((tmp_path / "cache" / "runs").iterdir())) == 1
