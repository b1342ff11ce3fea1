import numpy as np
import pytest
from helpers import MODELS, all_scores, small_fusion, small_gru, small_lfm

import seqrec_lib as sr
from seqrec_lib.data.splits import split_log
from seqrec_lib.report.toys import build_toy_log


def test_ralst_long_and_short_term_members_match_standalone_metrics(ratings):
    members = sr.evaluate(MODELS["ra-lst"](), ratings).members
    for role, standalone in {"long_term": small_lfm(), "short_term": small_gru()}.items():
        expected = sr.evaluate(standalone, ratings).metrics
        assert {name: members[role].metrics[name] for name in expected} == pytest.approx(expected)


def test_ralst_counting_members_match_standalone_metrics(clicks):
    fusion = small_fusion(long_term=sr.Popularity())
    members = sr.evaluate(fusion, clicks, "sessions").members
    for role in ("long_term", "rules", "knn"):
        expected = sr.evaluate(getattr(fusion, role), clicks, "sessions").metrics
        assert {name: members[role].metrics[name] for name in expected} == pytest.approx(expected)


def test_ralst_pair_equals_fusion_without_counting_members(ratings):
    full = sr.evaluate(small_fusion(), ratings)
    pair = sr.evaluate(small_fusion(rules=None, knn=None), ratings)
    assert full.members["pair"].metrics == pair.metrics != full.metrics
    assert list(pair.members) == ["long_term", "short_term"]


def test_ralst_curve_at_epoch_equals_run_with_that_epoch_count(ratings):
    long, short = (
        sr.evaluate(sr.RALST.published(epochs=epochs), ratings, test_curve=True) for epochs in (3, 2)
    )
    assert long.curve.set_index("epoch").loc[2, list(short.metrics)].to_dict() == pytest.approx(short.metrics)


def test_ralst_metrics_do_not_depend_on_test_curve(ratings):
    model = small_fusion(long_term=sr.LFM(factors=4, bayesian=True))
    assert sr.evaluate(model, ratings, test_curve=True).metrics == sr.evaluate(model, ratings).metrics


def test_ralst_fits_theta_on_events_held_out_from_members(ratings, monkeypatch):
    event_counts, create_trainer = [], sr.LFM.create_trainer

    def record_event_count(self, log, *arguments):
        event_counts.append(len(log))
        return create_trainer(self, log, *arguments)

    monkeypatch.setattr(sr.LFM, "create_trainer", record_event_count)
    result = sr.evaluate(MODELS["ra-lst-sgd"](), ratings, "paper")
    refit = split_log(ratings, "paper").train
    assert sorted(event_counts) == [len(split_log(refit, "paper").train)] * 2 + [len(refit)] * 2
    assert len(result.traces["stars_theta"]) == len(ratings.users) + 1


def test_preference_rmse_labels_targets_one_and_sampled_negatives_zero(ratings):
    test, model = split_log(ratings, "paper"), MODELS["ra-lst"]()
    result = sr.evaluate(model, ratings, "paper")
    scores = all_scores(model.fit(test.train, "paper"), test.queries)
    errors = np.append(1 - scores[test.query, test.item], scores[test.query, test.sampled_negative])
    assert result.metrics["preference_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_ralst_accepts_counting_models_as_long_and_short_term(clicks):
    model = sr.RALST(long_term=sr.Popularity(), short_term=sr.SequentialRules())
    assert sr.evaluate(model, clicks, "sessions").facts["preference_theta"] > 0.55


def test_ralst_defaults_learn_tiny_log():
    model = sr.RALST().fit(build_toy_log(*["a b c d", "w x y z"] * 10))
    assert model.recommend(["w", "x"], k=1)["item"].item() == "y"


def test_ralst_rejects_log_without_validation_targets():
    with pytest.raises(ValueError, match="too small"):
        sr.RALST().fit(build_toy_log("a", "b"))


def test_ralst_names_cause_when_validation_split_leaves_single_event_histories():
    with pytest.raises(ValueError, match=r"RALST.*no history has two events"):
        sr.evaluate(small_fusion(), build_toy_log(*["a b c", "c a b"] * 4), "paper")


def test_ralst_exposes_fitted_members_without_fitting_its_arguments(ratings, tmp_path):
    lfm = small_lfm()
    sr.RALST(long_term=lfm, short_term=small_gru()).fit(ratings).save(tmp_path / "model")
    fusion, expected = sr.load_model(tmp_path / "model"), small_lfm().fit(ratings).item_vectors()
    assert fusion.long_term.item_vectors().equals(expected) and len(fusion.rules.table(top=3)) == 3
    assert fusion.members()["long_term"].item_vectors().equals(expected)
    with pytest.raises(ValueError, match="not fitted"):
        lfm.item_vectors()
