from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
from helpers import small_gru, small_lfm

import seqrec_lib as sr
from seqrec_lib.data.splits import split_log
from seqrec_lib.evaluation import trials, tuning
from seqrec_lib.evaluation.evaluator import validate
from seqrec_lib.report.toys import build_toy_log


@pytest.fixture(autouse=True)
def fake_clock(monkeypatch):
    """Advance one second per call, so that a time budget allows the same trials on any machine."""
    clock = SimpleNamespace(monotonic=count().__next__)
    for module in (tuning, trials):
        monkeypatch.setattr(module, "time", clock)


@pytest.mark.parametrize(
    ("feedback", "metric", "sign"), [("implicit", "ndcg@10", 1), ("ratings", "rmse", -1)]
)
def test_tune_beats_the_baseline_and_reports_reproducible_scores(feedback, metric, sign, ratings):
    baseline = small_lfm(feedback=feedback, epochs=None, init_scale=1e-4)
    result = sr.tune(baseline, ratings, minutes=6)
    best, before = (validate(model, ratings).metrics[metric] for model in (result.model, baseline))
    assert best == result.trials[metric].iloc[0] and sign * best > sign * before
    assert result.trials.query("as_given")[metric].tolist() == [before]
    assert result.model.factors == 8 and "factors" not in result.trials


def test_tune_does_not_depend_on_test_events(clicks):
    frame, split = clicks.to_frame(), split_log(clicks, "sessions")
    scrambled = frame.assign(item=frame["item"].where(frame["user"].isin(split.train.users), "0"))
    original, modified = (
        sr.tune(sr.ItemKNN(), sr.read_log(each), "sessions", 0.5) for each in (frame, scrambled)
    )
    assert len(original.trials) > 5 and original.trials.equals(modified.trials)


def test_tune_resumes_on_the_same_log_and_restarts_on_another(clicks, ratings):
    first, second = (sr.tune(sr.ItemKNN(), clicks, minutes=0.2, keep=["shrink"]).trials for _ in range(2))
    assert len(second) > len(first) and set(first["ndcg@10"]) <= set(second["ndcg@10"])
    assert not second.duplicated(["decay", "neighbours"]).any() and "shrink" not in second
    assert len(sr.tune(sr.ItemKNN(), ratings, minutes=0.2, keep=["shrink"]).trials) == len(first)


def test_tune_stops_a_trial_at_the_timeout_and_prunes_poor_trials(ratings, monkeypatch):
    epoch_counts, iter_validated_epochs = [], trials.iter_validated_epochs

    def iter_counted_epochs(model, validation, task):
        epoch_counts.append(0)
        for validated_epoch in iter_validated_epochs(model, validation, task):
            epoch_counts[-1] += 1
            yield validated_epoch

    monkeypatch.setattr(trials, "iter_validated_epochs", iter_counted_epochs)
    sr.tune(small_lfm(epochs=1000), ratings, minutes=0.1)
    assert len(epoch_counts) == 1 and epoch_counts[0] <= 6
    epoch_counts.clear()
    sr.tune(small_lfm(epochs=10, feedback="implicit"), ratings, minutes=3)
    assert epoch_counts[:4] == [10] * 4 and min(epoch_counts[:-1]) < 10


def test_tune_makes_no_head_of_a_fusion_worse(ratings):
    fusion = sr.RALST(long_term=small_lfm(), short_term=small_gru())
    result = sr.tune(fusion, ratings, minutes=1.5)
    assert set(result.trials["model"]) == {"lfm", "gru4rec", "ra-lst"}
    after, before = (validate(model, ratings).metrics for model in (result.model, fusion))
    assert after["ndcg@10"] >= before["ndcg@10"] and after["rmse"] <= before["rmse"]
    assert result.trials.query("model == 'ra-lst'")["ndcg@10"].iloc[0] == after["ndcg@10"]
    for name, value in result.changes.items():
        role, setting = name.split(".")
        assert getattr(result.model.members()[role], setting) == value


@pytest.mark.parametrize("epochs", [None, 12])
def test_tune_rejects_settings_that_rank_better_and_rate_worse(epochs, ratings):
    baseline = small_lfm(epochs=epochs, negatives=1, init_scale=0.1)
    result = sr.tune(baseline, ratings, minutes=8)
    after, before = (validate(model, ratings).metrics for model in (result.model, baseline))
    assert after["ndcg@10"] >= before["ndcg@10"] and after["rmse"] <= before["rmse"]
    assert not result.trials.query(f"rmse > {before['rmse']}")["eligible"].any()


def test_trial_history_rejects_a_worse_second_head_and_keeps_the_sampler_multivariate(tmp_path):
    history = trials.TrialHistory(
        tmp_path / "trials", {"l2": (0.1, 1), "factors": [2, 4]}, ["preference", "stars"], 0
    )
    for changes, ndcg, rmse in [
        ({}, 0.1, 1),
        ({"l2": 0.2, "factors": 2}, 0.3, 1.1),
        ({"l2": 0.3, "factors": 4}, 0.2, 1),
    ]:
        history.add(trials.TrialRecord(changes, [-ndcg], {"preference": -ndcg, "stars": rmse}, "complete"))
    assert history.find_best().changes == {"l2": 0.3, "factors": 4}
    assert set(history.propose_changes()) == {"l2", "factors"}
    assert set(history.study.sampler.infer_relative_search_space(history.study, None)) == {"l2", "factors"}
    assert all(trial.state.is_finished() for trial in history.study.trials)


def test_tune_restarts_after_its_history_is_damaged(clicks, tmp_path):
    first = sr.tune(sr.ItemKNN(), clicks, minutes=0.2).trials
    (path,) = (tmp_path / "cache" / "tuning").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert sr.tune(sr.ItemKNN(), clicks, minutes=0.2).trials.equals(first)


def test_tune_rejects_invalid_arguments_and_a_diverging_baseline(ratings):
    with pytest.raises(ValueError, match="no setting left"):
        sr.tune(sr.Popularity(), ratings)
    with pytest.raises(ValueError, match="minutes must be"):
        sr.tune(sr.LFM(), ratings, minutes=0)
    with pytest.raises(ValueError, match="validation targets"):
        sr.tune(sr.LFM(), build_toy_log("a b c d", "d c b a"), "paper")
    with pytest.raises(FloatingPointError, match="diverged as given"):
        sr.tune(small_lfm(learning_rate=5), ratings, minutes=0.1)


@pytest.mark.parametrize("model", [sr.LFM(), sr.LFM(bayesian=True), sr.GRU4Rec()])
def test_stars_search_space_has_only_settings_that_affect_the_head(model, ratings):
    model = replace(model, feedback="ratings", epochs=1)
    for name, values in model.get_search_space().items():
        low, high = (sr.evaluate(replace(model, **{name: values[n]}), ratings).metrics for n in (0, -1))
        assert low != high, name
