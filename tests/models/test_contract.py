"""What every model must do."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
from helpers import MODELS, all_scores, every_model, every_rater, every_variant
from numpy.testing import assert_allclose, assert_array_equal

import seqrec_lib as sr
from seqrec_lib.data.log import Queries
from seqrec_lib.data.protocols import PROTOCOLS
from seqrec_lib.data.splits import split_log
from seqrec_lib.report.toys import build_toy_log


@every_model
def test_recommend_returns_ranked_unseen_ids(make, ratings):
    best = make().fit(ratings).recommend(["3", "12"], k=7)
    assert list(best.columns) == ["rank", "item", "score"]
    assert best["rank"].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert best["score"].is_monotonic_decreasing
    assert best["item"].is_unique and set(best["item"]) <= set(ratings.items) - {"3", "12"}


@every_model
def test_recommend_accepts_numeric_ids(make, ratings):
    model = make().fit(ratings)
    pd.testing.assert_frame_equal(model.recommend([12, 3.0]), model.recommend(["12", "3"]))


@every_model
def test_recommend_keeps_seen_items_of_a_log_with_repeats(make, clicks):
    model, everything = make().fit(clicks), len(clicks.items)
    assert len(model.recommend(["5"], k=everything)) == everything
    assert len(model.recommend(["5"], k=everything, exclude_seen=True)) == everything - 1


@every_model
def test_scores_do_not_depend_on_the_batch(make, clicks):
    model = make().fit(clicks)
    histories = ["1 2 3 4 5 6 7", "9", "4 4 8", "1 2"]
    alone = np.concatenate([all_scores(model, build_toy_log(history)) for history in histories])
    assert_allclose(all_scores(model, build_toy_log(*histories)), alone, atol=1e-5)
    assert_allclose(all_scores(model, build_toy_log(*histories[::-1]))[::-1], alone, atol=1e-5)


@every_model
def test_prefix_scores_do_not_depend_on_later_events(make, clicks):
    model, history = make().fit(clicks), ["7", "3", "3", "50", "21", "8"]
    log = build_toy_log(" ".join(history)).reindex_items(model.catalogue.items)
    together = all_scores(model, Queries(log, np.zeros(5, np.int64), np.array([1, 2, 2, 4, 5])))
    apart = all_scores(model, build_toy_log(*(" ".join(history[:end]) for end in (1, 2, 2, 4, 5))))
    assert_allclose(together, apart, atol=1e-5)


@every_model
def test_recommend_skips_and_reports_unknown_items(make, ratings):
    model = make().fit(ratings)
    with pytest.warns(UserWarning, match="NEW"):
        best = model.recommend(["3", "NEW"])
    assert best.attrs == {"skipped": ["NEW"], "fallback": False}
    pd.testing.assert_frame_equal(best, model.recommend(["3"]))


@every_model
@pytest.mark.filterwarnings("ignore:Skipped")
def test_recommend_falls_back_to_popularity(make, ratings):
    model = make().fit(ratings)
    for history in (["NEW"], []):
        with pytest.warns(UserWarning, match="fallback"):
            best = model.recommend(history, k=3)
        assert best.attrs["fallback"]
        assert (
            ratings.counts[ratings.items.get_indexer(best["item"])].tolist() == sorted(ratings.counts)[:-4:-1]
        )


@every_model
def test_recommend_all_shortens_only_exhausted_lists(make):
    model = make().fit(build_toy_log(*["a b c d e", "e d c", "b a d"] * 4))
    best = model.recommend_all(build_toy_log("a b c", "a b c d e", "e"), k=10, exclude_seen=True)
    assert best.groupby("user")["item"].agg(set).to_dict() == {"0": set("de"), "2": set("abcd")}


@every_model
def test_fit_is_deterministic_also_on_a_refit(make, ratings, clicks):
    assert_array_equal(
        all_scores(make().fit(ratings), ratings), all_scores(make().fit(clicks).fit(ratings), ratings)
    )


@every_rater
def test_fit_depends_on_the_seed(make, ratings):
    assert not np.allclose(
        all_scores(make().fit(ratings), ratings), all_scores(replace(make(), seed=1).fit(ratings), ratings)
    )


@every_model
def test_evaluate_accepts_two_sessions(make):
    result = sr.evaluate(make(), build_toy_log("a b c d e", "a c b e d"), "leave-one-out")
    assert result.facts["targets"] == 2 and result.metrics["hr@10"] == 1


@every_variant
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_evaluate_leaks_no_held_out_event_into_the_weights(make, protocol, ratings, monkeypatch):
    monkeypatch.setattr("seqrec_lib.training.epochs.MAX_EPOCHS", 10)
    frame, test = ratings.to_frame(), split_log(ratings, protocol)
    held_out = (
        frame.merge(test.train.to_frame(), how="left", indicator=True)["_merge"].eq("left_only").to_numpy()
    )
    assert held_out.any()
    scrambled, rng = frame.copy(), np.random.default_rng(0)
    scrambled.loc[held_out, "item"] = rng.choice([*ratings.items, "NEW"], held_out.sum())
    scrambled.loc[held_out, "rating"] = rng.integers(0, 9, held_out.sum()).astype(np.float32)
    fits = []

    class Spy(type(make())):
        def iter_fit(self, *arguments):
            yield from super().iter_fit(*arguments)
            stars = self.predict_ratings(ratings, frame) if "stars" in self.fitted_state.heads else []
            fits.append(np.append(all_scores(self, ratings), stars))

    settings = {name: getattr(make(), name) for name in (each.name for each in fields(make()))}
    if "epochs" in settings and not make().members():
        settings["epochs"] = None  # so that the choice of epoch is under test too
    results = [sr.evaluate(Spy(**settings), sr.read_log(each), protocol) for each in (frame, scrambled)]
    assert_array_equal(*fits)
    assert results[0].metrics != results[1].metrics


@pytest.mark.parametrize(
    "name", ["item-knn", "rules", "lfm", "gru4rec", "sasrec", "ra-lst", "conv", "markov"]
)
def test_fit_learns_planted_transitions(name, clicks):
    model = MODELS[name]()
    model = replace(model, epochs=10) if hasattr(model, "epochs") else model
    popularity = sr.evaluate(sr.Popularity(), clicks, "sessions").metrics["ndcg@10"]
    assert sr.evaluate(model, clicks, "sessions").metrics["ndcg@10"] > 1.5 * popularity


@every_rater
def test_fit_learns_planted_ratings_on_any_scale(make, ratings_frame):
    model = replace(make(), epochs=30)
    stars = sr.evaluate(model, sr.read_log(ratings_frame)).metrics["rmse"]
    percent = sr.evaluate(
        model, sr.read_log(ratings_frame.assign(rating=25 * ratings_frame["rating"] - 25))
    ).metrics["rmse"]
    assert stars < 0.85 * ratings_frame["rating"].std()
    assert percent == pytest.approx(25 * stars, rel=0.01)


@every_rater
def test_predict_ratings_stays_on_the_scale(make, ratings):
    pairs = pd.DataFrame({"user": [0, 0, "stranger"], "item": ["NEW", 3, 3]})
    predicted = make().fit(ratings).predict_ratings(ratings, pairs)
    assert predicted[0] == pytest.approx(ratings.rating.mean())
    assert ((predicted >= 1) & (predicted <= 5)).all() and predicted[1] != predicted[2]


@every_model
def test_invalid_calls_raise_clear_errors(make, clicks):
    with pytest.raises(ValueError, match="not fitted"):
        make().recommend(["1"])
    with pytest.raises(TypeError, match="read_log"):
        make().fit(clicks.to_frame())
    with pytest.raises(ValueError, match="cannot predict ratings"):
        make().fit(clicks).predict_ratings(clicks, clicks.to_frame())
    with pytest.raises(ValueError, match="seed"):
        replace(make(), seed=-1)


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "unregistered"},
        {"hidden": 0},
        {"hidden": 1.5},
        {"hidden": True},
        {"hiden": 8},
        {"input_dropout": 1},
        {"epochs": 0},
        {"learning_rate": np.inf},
        {"device": "tpu"},
    ],
)
def test_constructor_names_an_invalid_setting(settings):
    with pytest.raises(ValueError, match=rf"(?m)^{next(iter(settings))}$|{next(iter(settings))} must be"):
        sr.GRU4Rec(**settings)


@every_model
def test_recommend_all_reports_skipped_items(make, ratings):
    with pytest.warns(UserWarning, match="NEW|fallback"):
        best = make().fit(ratings).recommend_all(build_toy_log("3 NEW", "NEW"), k=2)
    assert best.attrs == {"skipped": ["NEW"], "fallback": ["1"]} and len(best) == 4


@every_model
def test_fit_accepts_constant_times(make, ratings_frame):
    assert len(make().fit(sr.read_log(ratings_frame.assign(time=0))).recommend(3)) == 10


@pytest.mark.parametrize("kind", [sr.LFM, sr.RALST])
def test_predict_ratings_gives_an_unknown_user_the_mean_without_biases(kind, ratings):
    pairs = pd.DataFrame({"user": "stranger", "item": ratings.items[ratings.item]})
    predicted = kind.published().fit(ratings).predict_ratings(ratings, pairs)
    assert predicted.mean() == pytest.approx(ratings.rating.mean(), abs=0.5)


@every_model
def test_recommend_reads_ratings_and_times_of_a_frame(make, ratings):
    model, events = make().fit(ratings), ratings.slice_histories(3, 4).to_frame()
    in_a_log = model.recommend_all(ratings).query("user == '3'")
    alone = model.recommend(events[::-1].rename(columns={"time": "Timestamp"}))
    assert alone["item"].tolist() == in_a_log["item"].tolist()
    assert_allclose(alone["score"], in_a_log["score"], rtol=1e-4)
    with pytest.raises(ValueError, match="one user's frame"):
        model.recommend(ratings.to_frame())


@every_model
def test_recommend_all_does_not_depend_on_the_chunk_size(make, ratings, monkeypatch):
    model = make().fit(ratings)
    whole = model.recommend_all(ratings, k=3)
    monkeypatch.setattr("seqrec_lib.models.base.CHUNK_EVENTS", 700)
    pd.testing.assert_frame_equal(model.recommend_all(ratings, k=3), whole, rtol=1e-4)
