"""Seeded CPU training gives the recorded scores.

To record an intended change, run `python -m models.test_seeded_scores` in tests/.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import MODELS, all_scores, small_fusion, small_gru
from numpy.testing import assert_allclose
from saved.make import generate_events

import seqrec_lib as sr
from seqrec_lib.models.neural.losses import BUILT_IN_LOSSES

RECORDED = Path(__file__).parents[1] / "saved" / "seeded_scores.json"
GRU_SETTINGS = [
    *({"loss": loss} for loss in BUILT_IN_LOSSES),
    *({"cell": cell} for cell in ("lstm", "rnn")),
    *({"input": kind} for kind in ("one-hot", "embedding")),
    {"layers": 2},
    {"earlier_inputs": 0.5},
    {"optimizer": "adagrad"},
    {"steps": 1},
    {"horizon": 3},
]
VARIANTS = {name: create() for name, create in MODELS.items() if name not in ("conv", "markov")}
VARIANTS |= {f"gru4rec {settings}": small_gru(**settings) for settings in GRU_SETTINGS}
VARIANTS |= {f"ra-lst {mixing}": small_fusion(mixing=mixing) for mixing in ("constant", "gate")}


def compute_scores(model):
    """Return one history's scores and ratings, on a log with repeats and then on one without."""
    scores = []
    for events in (generate_events(), generate_events(length=6, strides=(1, 1, 2))):
        log = sr.read_log(events, ties="file")
        model.fit(log, "time")
        scores.append(all_scores(model, log)[0])
        if "stars" in model.fitted_state.heads:
            scores.append(model.predict_ratings(log, events.head(4)))
    return np.concatenate(scores).astype(float)


@pytest.mark.parametrize("name", VARIANTS)
def test_fit_reproduces_recorded_scores(name):
    # The tolerance covers rounding on other processors. Another seed moves the scores far more.
    assert_allclose(compute_scores(VARIANTS[name]), json.loads(RECORDED.read_text())[name], atol=2e-3)


if __name__ == "__main__":
    recorded = {name: compute_scores(model).round(6).tolist() for name, model in VARIANTS.items()}
    RECORDED.write_text(json.dumps(recorded) + "\n")
