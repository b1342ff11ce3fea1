import pytest
from helpers import small_lfm

import seqrec_lib as sr
from seqrec_lib.evaluation.evaluator import validate
from seqrec_lib.report.toys import build_toy_log


def test_evaluate_counts_single_event_histories_and_rejects_a_log_of_only_those():
    assert (
        sr.evaluate(sr.Popularity(), build_toy_log("a", "a b a", "b"), "leave-one-out").facts["left_out"] == 2
    )
    with pytest.raises(ValueError, match="two or more events"):
        sr.evaluate(sr.Popularity(), build_toy_log("a", "b", "c"), "leave-one-out")


def test_evaluate_stops_each_head_at_its_best_validation_epoch(ratings):
    model = small_lfm(epochs=None, learning_rate=0.05)
    result = sr.evaluate(model, ratings, "paper", test_curve=True)
    validation = result.curve.query("part == 'validation'").set_index("epoch")
    assert result.facts["preference_epochs"] == validation["ndcg@10"].idxmax() < validation["ndcg@10"].count()
    assert result.facts["stars_epochs"] == validation["rmse"].idxmin()
    assert result.curve.query("part == 'test'").iloc[-1]["rmse"] == result.metrics["rmse"]
    assert result.metrics == sr.evaluate(model, ratings, "paper").metrics
    assert validate(model, ratings, "paper").metrics["ndcg@10"] == validation["ndcg@10"].max()
    assert model.fitted_state is None
