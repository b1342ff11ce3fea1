"""A log has one task, on which fitting, evaluating and serving agree."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, all_scores, every_variant, small_fusion, small_gru, small_sasrec
from numpy.testing import assert_array_equal

import seqrec_lib as sr
from seqrec_lib.data.protocols import PROTOCOLS, mark_latest_events
from seqrec_lib.data.splits import split_log
from seqrec_lib.datasets.synthetic import simulate_clicks
from seqrec_lib.metrics.accuracy import aggregate_by_user, aggregate_metrics, score_targets


def generate_log(kind, ratings_frame):
    clicks = simulate_clicks(sessions=500, shelves=3)
    frames = {
        "ratings": ratings_frame,
        "ratings with a duplicate row": pd.concat([ratings_frame, ratings_frame[:1]]),
        "rated clicks": clicks.assign(rating=3),
        "clicks without times": clicks.drop(columns="time"),
        "clicks of one date": clicks.assign(time="2024-01-31"),
        "clicks of one date but a row": clicks.assign(
            time=np.where(clicks.index == 2, "2024-02-01", "2024-01-31")
        ),
        "clicks of two dates": clicks.assign(
            time=np.where(clicks["session"] < 400, "2024-01-31", "2024-02-01")
        ),
    }
    return sr.read_log(frames[kind])


@pytest.mark.parametrize(
    ("kind", "protocol", "exclude_seen"),
    [
        ("ratings", "paper", True),
        ("ratings with a duplicate row", "paper", True),
        ("rated clicks", "time", False),
        ("clicks without times", "leave-one-out", False),
        ("clicks of one date", "leave-one-out", False),
        ("clicks of one date but a row", "leave-one-out", False),
        ("clicks of two dates", "leave-one-out", False),
    ],
)
def test_default_protocol_scores_the_task_that_fit_serves(kind, protocol, exclude_seen, ratings_frame):
    log = generate_log(kind, ratings_frame)
    facts = sr.evaluate(sr.ItemKNN(), log).facts
    assert (facts["protocol"], facts["exclude_seen"], facts["seen_targets"]) == (protocol, exclude_seen, 0)
    assert any(each.startswith(f"The protocol is {protocol}, because the log") for each in facts["decisions"])
    assert len(sr.ItemKNN().fit(log).recommend(log.items[:1], k=1000)) == len(log.items) - exclude_seen


def test_mark_latest_events_holds_out_more_than_one_late_row():
    assert mark_latest_events(np.append(np.repeat(range(5), 100), 9)).sum() == 101


@every_variant
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_fit_on_the_training_part_gives_the_evaluated_model(make, protocol, ratings):
    split = split_log(ratings, protocol)
    model = make().fit(sr.read_log(split.train.to_frame()), protocol)
    rows = pd.concat(
        [
            score_targets(model.get_head(task), task, split, model.torch_device)
            for task in model.fitted_state.heads
        ],
        axis=1,
    )
    metrics = aggregate_metrics(aggregate_by_user(rows, split))
    assert metrics.items() <= sr.evaluate(make(), ratings, protocol).metrics.items()
    assert (
        len(model.recommend(model.catalogue.items[:1], k=1000))
        == len(model.catalogue.items) - split.exclude_seen
    )


def test_fit_trains_for_the_next_item_unless_the_protocol_is_paper(seqrec, file, ratings, tmp_path):
    default, next_item, paper = (
        all_scores(small_gru().fit(ratings, each), ratings) for each in (None, "leave-one-out", "paper")
    )
    assert np.array_equal(default, next_item) and not np.allclose(default, paper)
    settings = [f"--set={name}={value}" for name, value in SMALL.items()]
    seqrec("fit", file, "--model", "gru4rec", *settings, "--protocol", "paper", "--out", tmp_path / "model")
    assert_array_equal(all_scores(sr.load_model(tmp_path / "model"), ratings), paper)


@pytest.mark.parametrize("make", [small_gru, small_sasrec, small_fusion])
def test_recommend_warns_if_seen_items_are_kept_but_were_never_trained(make, ratings):
    with pytest.warns(UserWarning, match="lists seen items last"):
        make().fit(ratings).recommend(["1"], exclude_seen=False)
    with warnings.catch_warnings(action="error"):
        make().fit(ratings, "sessions").recommend(["1"], exclude_seen=False)
