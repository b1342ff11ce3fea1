"""The names that release 0.1.0 documents keep working."""

import inspect
import json
import re
from dataclasses import fields
from operator import attrgetter

import pytest
import typer
from helpers import small_fusion

import seqrec_lib as sr
from seqrec_lib.cli import commands
from seqrec_lib.cli.overrides import build_models
from seqrec_lib.datasets.sources import DATASETS
from seqrec_lib.report.profiles import PROFILES
from seqrec_lib.runtime.paths import PROJECT

# Parameters before a slash must keep their positions.
SIGNATURES = {
    "load_dataset": "name /",
    "read_log": "source / user item time offset rating session_gap titles ties day_first encoding",
    "evaluate": "model log protocol / test_curve",
    "run": "model log protocol / test_curve",
    "tune": "model log / minutes",
    "load_model": "path / device",
    "resumable": "/",
    "Workers": "/ jobs cluster",
    "Log.to_frame": "self /",
    "Log.report": "self /",
    "Popularity.fit": "self log /",
    "Popularity.recommend": "self history / k exclude_seen",
    "Popularity.recommend_all": "self log / k exclude_seen",
    "Popularity.predict_ratings": "self log pairs /",
    "Popularity.save": "self path /",
    "SequentialRules.table": "self /",
    "LFM.item_vectors": "self /",
    "LFM.published": "/",
    "GRU4Rec.published": "/",
    "RALST.published": "/",
    "RALST.explain": "self history / k",
    "RALST.with_theta": "self theta /",
}
NEURAL_SETTINGS = (
    "hidden stars_hidden layers input normalise read_ratings read_times input_dropout hidden_dropout loss "
    "negatives alpha in_batch score_penalty spare_seen horizon lanes steps optimizer learning_rate momentum "
    "weight_decay averaging resume kernels epochs feedback"
)
SETTINGS = {
    "popularity": "",
    "item-knn": "neighbours shrink decay",
    "rules": "max_length min_support max_gap decay long_weight shrink",
    "lfm": "factors stars_factors learning_rate l2 negatives init_scale biases bayesian epochs feedback",
    "gru4rec": f"{NEURAL_SETTINGS} cell earlier_inputs residual",
    "sasrec": f"{NEURAL_SETTINGS} window attention_heads",
    "ra-lst": "long_term short_term rules knn mixing theta_rate epochs",
}
COMMON_FLAGS = "user item time offset rating session-gap titles ties day-first month-first encoding device"
FLAGS = {
    "study": "profile data only out jobs cluster redraw",
    "evaluate": "model set published json jobs cluster protocol",
    "fit": "model out set published",
    "recommend": "k explain histories out exclude-seen keep-seen",
    "tune": "model minutes set jobs cluster protocol",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_function_keeps_its_parameters(name):
    positional, keywords = map(str.split, SIGNATURES[name].split("/"))
    parameters = list(inspect.signature(attrgetter(name)(sr)).parameters)
    assert parameters[: len(positional)] == positional and set(keywords) <= set(parameters)


@pytest.mark.parametrize("name", SETTINGS)
def test_model_keeps_its_settings(name):
    (model,) = build_models([name], [], published=False)
    assert getattr(sr, type(model).__name__) is type(model)
    assert {"seed", "device", *SETTINGS[name].split()} <= {field.name for field in fields(model)}


@pytest.mark.parametrize("name", FLAGS)
def test_command_keeps_its_flags(name):
    parameters = typer.main.get_command(commands.app).commands[name].params
    flags = {flag.lstrip("-") for each in parameters for flag in (*each.opts, *each.secondary_opts)}
    assert set(f"{FLAGS[name]} {COMMON_FLAGS}".split()) <= flags


def test_results_keep_their_fields_and_keys(ratings):
    result = sr.evaluate(small_fusion(), ratings)
    assert {"metrics", "users", "curve", "pools", "facts", "traces", "members"} <= set(vars(result))
    assert isinstance(result, sr.Result)
    assert set(result.metrics) == {"ndcg@10", "hr@10", "recall@20", "mrr@20", "rmse", "preference_rmse"}
    assert {"targets", "left_out", "unknown_targets", "seen_targets"} <= set(result.facts)
    assert set(result.members) == {"long_term", "short_term", "rules", "knn", "pair"}
    lists = sr.Popularity().fit(ratings).recommend_all(ratings)
    assert list(lists) == ["user", "rank", "item", "score"] and set(lists.attrs) == {"skipped", "fallback"}


def test_project_keeps_its_targets_data_sets_and_notebook_parameters():
    targets = set(re.findall(r"^([\w-]+):", (PROJECT / "Makefile").read_text(), re.MULTILINE))
    assert {"study", "paper", "redraw", "leaderboard", "lab", "bench", "bench-size"} <= targets
    assert {"test", "test-slow", "test-browser"} <= targets
    assert {"ml-1m", "ml-100k", "ml-latest-small", "ml-sample", "simulated-clicks"} <= set(DATASETS)
    assert {"netflix", "netflix-small", "yoochoose", "yoochoose-100k"} <= set(DATASETS)
    assert {"quick", "paper", "full"} <= set(PROFILES)
    for path in PROJECT.glob("notebooks/*.ipynb"):
        cells = json.loads(path.read_text())["cells"]
        (source,) = [
            "".join(each["source"]) for each in cells if "parameters" in each["metadata"].get("tags", [])
        ]
        assert "profile = " in source and ("redraw = " in source) == path.name.startswith("07")
