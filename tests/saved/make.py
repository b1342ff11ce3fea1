"""Write tiny fitted models of the current file format, with their outputs: python tests/saved/make.py

Existing files are never rewritten, because they stand for files that users have saved.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import seqrec_lib as sr
from seqrec_lib.io.model_file import VERSION

ITEMS = np.array(["007", *"abcdefghijk"])
NETWORK = {"hidden": 4, "stars_hidden": 2, "negatives": 4, "epochs": 2}


def generate_events(history_count=300, length=8, strides=(1, 1, 1, 2, 5)):
    rng = np.random.default_rng(0)
    steps = np.cumsum(rng.choice(strides, (history_count, length)), 1)
    codes = (steps + rng.integers(12, size=(history_count, 1))).ravel() % 12
    times = np.sort(rng.integers(10**6, size=(history_count, length))).ravel()
    users = np.repeat(range(history_count), length)
    return pd.DataFrame({"user": users, "item": ITEMS[codes], "rating": 1 + codes // 3, "time": times})


def fit_variants():
    """Yield the name and the fitted model of each structure that a file can hold."""
    events = generate_events(history_count=60)
    log = sr.read_log(events, titles={"007": "Café"})
    no_repeats = sr.read_log(generate_events(60, 6, (1, 1, 2)))
    items_only = sr.read_log(events[["user", "item"]])
    lfm, gru = sr.LFM(factors=2, epochs=2), sr.GRU4Rec(**NETWORK)
    members = {"long_term": lfm, "short_term": gru}
    published = {
        "long_term": sr.LFM.published(factors=2, epochs=2),
        "short_term": sr.GRU4Rec.published(hidden=4, epochs=2),
    }
    variants = {
        "lstm": sr.GRU4Rec(cell="lstm", **NETWORK),
        "rnn": sr.GRU4Rec(cell="rnn", **NETWORK),
        "one-hot": sr.GRU4Rec(input="one-hot", **NETWORK),
        "embedding": sr.GRU4Rec(input="embedding", **NETWORK),
        "two-layers": sr.GRU4Rec(layers=2, **NETWORK),
        "sasrec-two-layers": sr.SASRec(layers=2, window=3, **NETWORK),
        "earlier-inputs": sr.GRU4Rec(earlier_inputs=0.5, **NETWORK),
        "validated": sr.GRU4Rec(**NETWORK | {"epochs": None}),
        "ratings-only": sr.LFM(factors=2, epochs=2, feedback="ratings"),
        "gate": sr.RALST(mixing="gate", **members),
        "constant": sr.RALST(mixing="constant", **members),
        "no-rules": sr.RALST(rules=None, **members),
        "two-members": sr.RALST(rules=None, knn=None, **members),
        "other-members": sr.RALST(long_term=sr.Popularity(), short_term=sr.ItemKNN(), knn=None),
        "published": sr.RALST.published(**published),
    }
    for name, model in variants.items():
        yield name, model.fit(log)
    yield "with-theta", variants["gate"].with_theta(0.25)
    yield "published-with-theta", variants["published"].with_theta(0.25)
    yield "member", variants["gate"].members()["long_term"]
    yield "no-repeats", sr.RALST(**members).fit(no_repeats)
    yield "items-only", sr.RALST(**members).fit(items_only)
    bayesian = sr.LFM(factors=2, epochs=2, bayesian=True)
    corrected = sr.RALST(long_term=bayesian, short_term=gru, rules=None, knn=None)
    yield "active-correction", corrected.fit(sr.read_log(generate_events(length=12)))
    spellings = events.assign(item=events["item"].replace({"a": "12.0", "b": "12", "c": "Cafe\u0301"}))
    yield "id-spellings", sr.ItemKNN().fit(sr.read_log(spellings))


def record_outputs(model):
    """Return the lists and ratings for a frame and for a bare list of the first three items."""
    frame = pd.DataFrame(
        {"user": "new", "item": model.catalogue.items[:3], "rating": [1, 4, 2], "time": [5, 70, 9000]}
    )
    outputs = {}
    if "preference" in model.fitted_state.heads:
        for name, history in {"frame": frame, "list": frame["item"].tolist()}.items():
            outputs[name] = getattr(model, "explain", model.recommend)(history, k=5).to_dict("list")
    if "stars" in model.fitted_state.heads:
        pairs = pd.DataFrame({"user": "new", "item": model.catalogue.items})
        outputs["ratings"] = {"rating": model.predict_ratings(sr.read_log(frame), pairs).tolist()}
    return outputs


if __name__ == "__main__":
    directory = Path(__file__).with_name(str(VERSION)) / "variants"
    directory.mkdir(parents=True)
    expected = {}
    for name, model in fit_variants():
        model.save(directory / f"{name}.safetensors")
        expected[name] = record_outputs(model)
    (directory / "outputs.json").write_text(json.dumps(expected) + "\n")
