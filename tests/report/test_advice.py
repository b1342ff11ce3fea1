"""The advice on a user's log follows from the structure planted in it."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import small_fusion
from markdown_it import MarkdownIt

import seqrec_lib as sr
from seqrec_lib.evaluation.run_cache import run_all
from seqrec_lib.report.advice import format_advice
from seqrec_lib.report.experiments import build_order_conditions, compute_order_contrasts
from seqrec_lib.report.study import Study

TEST_SCORES = pd.DataFrame({"model": ["Popularity", "Rules", "RA_LST"], "ndcg@10": [0.1, 0.2, 0.3]})


def build_validation_contrasts(*highs):
    return pd.DataFrame(
        {"a": TEST_SCORES["model"], "b": "RA_LST", "high": highs, "options": [None, " --set decay=0.6", None]}
    )


@pytest.mark.parametrize(("has_order", "expected"), [(True, "Order matters"), (False, "no clear gain")])
def test_format_advice_reports_order_only_if_planted(has_order, expected):
    rng = np.random.default_rng(0)
    walks = (rng.integers(40, size=(300, 1)) + np.arange(12)) % 40
    events = pd.DataFrame({"user": np.repeat(range(300), 12), "time": np.tile(range(12), 300)})
    log = sr.read_log(events.assign(item=(walks if has_order else rng.permuted(walks, axis=1)).ravel()))
    runs = build_order_conditions(small_fusion(), log, log)
    contrasts = compute_order_contrasts(dict(zip(runs, run_all(list(runs.values())), strict=True)))
    assert expected in format_advice(contrasts, build_validation_contrasts(-1, -1, 0), TEST_SCORES, [])


@pytest.mark.parametrize(
    ("highs", "expected"),
    [((-0.1, -0.01, 0), "--model ra-lst --out"), ((-0.1, 0.01, 0), "--model rules --set decay=0.6 --out")],
)
def test_format_advice_selects_simplest_model_not_clearly_worse_than_best(highs, expected):
    contrasts = pd.DataFrame([{"question": "order", "a_value": 0, "b_value": 0, "low": 0, "high": 0}])
    assert expected in format_advice(contrasts, build_validation_contrasts(*highs), TEST_SCORES, [])


def test_format_advice_command_fits_same_log_from_any_directory(seqrec, ratings_frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ratings_frame.rename(columns={"user": "who is"}).to_csv("it's `a` log.csv", index=False)
    data = {"data": Path("it's `a` log.csv"), "user": "who is", "rating": "", "day_first": False}
    study = Study("quick", None, "cpu", data)
    contrasts = pd.DataFrame([{"question": "order", "a_value": 0, "b_value": 0, "low": 0, "high": 0}])
    text, log = (
        format_advice(contrasts, build_validation_contrasts(-1, 1, 0), TEST_SCORES, study.fit_arguments),
        study.logs[0],
    )
    (command,) = [token.content for token in MarkdownIt().parse(text) if token.type == "code_block"]
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    assert seqrec(*shlex.split(command)[1:])[0] == 0
    expected = sr.SequentialRules(decay=0.6).fit(log).recommend_all(log)
    assert sr.load_model("model.safetensors").recommend_all(log).equals(expected)
