"""A saved model gives the same outputs anywhere, old files keep opening, and an invalid file is named."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from helpers import Fixed, all_scores, every_variant
from numpy.testing import assert_allclose, assert_array_equal
from saved.make import record_outputs

import seqrec_lib as sr
from seqrec_lib.io import model_file
from seqrec_lib.report.toys import build_toy_log

SAVED = Path(__file__).parents[1] / "saved"
CPU = torch.device("cpu")


@pytest.fixture
def saved(tmp_path):
    sr.ItemKNN().fit(build_toy_log("a b c", "a c")).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@every_variant
def test_load_model_reproduces_the_saved_model(make, ratings, tmp_path):
    model = make().fit(ratings)
    model.save(tmp_path / "model")
    loaded = sr.load_model(tmp_path / "model", "cpu")
    assert repr(loaded) == repr(model).replace("device='auto'", "device='cpu'")
    assert loaded.fitted_state.summary == model.fitted_state.summary
    assert_array_equal(all_scores(loaded, ratings), all_scores(model, ratings))
    pd.testing.assert_frame_equal(loaded.recommend([3, 12]), model.recommend([3, 12]))
    if "stars" in model.fitted_state.heads:
        pairs = ratings.to_frame()
        assert_array_equal(loaded.predict_ratings(ratings, pairs), model.predict_ratings(ratings, pairs))


def test_load_model_in_a_new_process_returns_ids_as_written(tmp_path):
    ids = ["007", "7", "9007199254740993", "nan", "é"]
    sr.SequentialRules().fit(build_toy_log(" ".join(["a", *ids]))).save(tmp_path / "model")
    code = "import seqrec_lib as sr; print(ascii(sorted(sr.load_model('model').recommend('a')['item'])))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == ascii(
        ids
    )


@pytest.mark.parametrize("path", sorted(SAVED.glob("1/*.safetensors")), ids=lambda path: path.stem)
def test_load_model_opens_each_model_of_format_1(path):
    expected, model = json.loads(path.with_name("answers.json").read_text())[path.stem], sr.load_model(path)
    history = pd.DataFrame(expected["history"])
    best = model.recommend(history, k=3)
    assert best["item"].tolist() == expected["items"] and model.catalogue.titles["007"] == "Café"
    assert_allclose(best["score"], expected["scores"], rtol=1e-4)
    if "ratings" in expected:
        assert_allclose(model.predict_ratings(sr.read_log(history), history), expected["ratings"], rtol=1e-4)


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/variants/*.safetensors")), ids=lambda path: f"{path.parts[-3]}-{path.stem}"
)
def test_load_model_reproduces_recorded_outputs_also_after_saving_again(path, tmp_path):
    expected = json.loads(path.with_name("outputs.json").read_text())[path.stem]
    sr.load_model(path).save(tmp_path / "model")
    for outputs in (record_outputs(sr.load_model(each)) for each in (path, tmp_path / "model")):
        assert outputs.keys() == expected.keys()
        for name, columns in outputs.items():
            pd.testing.assert_frame_equal(
                pd.DataFrame(columns)[list(expected[name])],
                pd.DataFrame(expected[name]),
                rtol=1e-4,
                atol=1e-5,
            )


def test_format_1_keeps_the_fit_summary_and_the_members():
    summary = sr.load_model(SAVED / "1" / "variants" / "validated.safetensors").fitted_state.summary
    assert len(summary.curves["preference"]) >= summary.facts["preference_epochs"] and summary.curves["stars"]
    fusion = sr.load_model(SAVED / "1" / "ra-lst.safetensors")
    assert fusion.long_term.item_vectors().shape == (12, 2) and len(fusion.rules.table(top=3)) == 3
    assert set(fusion.get_reported_parts()) == {"long_term", "short_term", "rules", "knn", "pair"}


def test_format_1_ids_are_found_in_their_stored_and_their_normalized_spelling():
    model = sr.load_model(SAVED / "1" / "variants" / "id-spellings.safetensors")
    for query, stored in {"12": "12", "12.0": "12.0", "Café": "Cafe\u0301"}.items():
        assert set(model.catalogue.items) - set(
            model.recommend([query], k=20, exclude_seen=True)["item"]
        ) == {stored}


def test_load_model_refuses_a_truncated_or_corrupted_file_by_name(saved):
    content, expected, rng = (
        saved.read_bytes(),
        sr.load_model(saved).recommend(["a"]),
        np.random.default_rng(0),
    )
    for index in rng.integers(len(content), size=100):
        for damaged in (
            content[:index],
            content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :],
        ):
            saved.write_bytes(damaged)
            try:
                loaded = sr.load_model(saved)
            except ValueError as error:
                assert saved.name in str(error)
            else:  # the byte was padding
                assert len(damaged) == len(content) and loaded.recommend(["a"]).equals(expected)


def test_load_model_refuses_a_newer_or_foreign_file(saved):
    for metadata, message in [
        ({"format": "seqrec", "version": "3"}, "has format version 3.*Upgrade"),
        (None, "was not saved by"),
    ]:
        safetensors.numpy.save_file({"weight": np.zeros(2)}, saved, metadata)
        with pytest.raises(ValueError, match=rf"model\.safetensors {message}"):
            sr.load_model(saved)


def test_load_model_imports_nothing_and_checks_indices(saved):
    description, state = model_file.read_model_file(saved, CPU)
    model_file.write_model_file(saved, description | {"name": "this"}, state)
    with pytest.raises(ValueError, match="There is no model this"):
        sr.load_model(saved)
    assert "this" not in sys.modules
    state["heads.preference.neighbours.items"] += 10**6
    model_file.write_model_file(saved, description, state)
    with pytest.raises(ValueError, match=r"is damaged.*out of range"):
        sr.load_model(saved)


def test_failed_save_keeps_the_earlier_file(saved):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match="not fitted"):
        sr.LFM().save(saved)
    with pytest.raises(TypeError, match="Fixed cannot be saved until"):
        Fixed(scores={"a": 1}).fit(build_toy_log("a")).save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
