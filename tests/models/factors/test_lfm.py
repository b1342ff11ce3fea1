import pytest
from helpers import small_lfm

import seqrec_lib as sr
from seqrec_lib.report.toys import build_toy_log


def test_lfm_feedback_selects_heads(ratings, clicks):
    assert list(small_lfm(feedback="ratings").fit(ratings).fitted_state.heads) == ["stars"]
    assert list(small_lfm(feedback="implicit").fit(ratings).fitted_state.heads) == ["preference"]
    with pytest.raises(ValueError, match="no ratings"):
        small_lfm(feedback="ratings").fit(clicks)


def test_lfm_skips_early_stopping_when_validation_targets_are_unknown_items():
    log = build_toy_log(*["a b c d"] * 200, *(f"new{n} newer{n} newest{n} last{n}" for n in range(30)))
    assert sr.LFM(factors=2).fit(log).fitted_state.summary.facts == {"preference_epochs": 40}
