import pytest
import torch
from helpers import MODELS, all_scores
from numpy.testing import assert_allclose

import seqrec_lib as sr
from seqrec_lib.models.fusion.theta import fit_theta


def test_fit_theta_matches_hand_computed_trace():
    long_term, short_term, label = torch.tensor([[3.0, 3.0, 2.0], [4.0, 5.0, 4.0], [4.0, 5.0, 2.0]]).double()
    trace = fit_theta(long_term, short_term, label, torch.tensor([0, 0, 1]), rate=0.1)
    # The first user's errors are -0.5 and -1 at gaps 1 and 2; the second's is 1.25 at gap 2.
    assert trace == pytest.approx([0.5, 0.625, 0.375])


@pytest.mark.parametrize(("planted", "expected"), [(0.2, 0.2), (0.9, 0.9), (1.5, 1.0)])
def test_fit_theta_recovers_planted_mixture(planted, expected):
    torch.manual_seed(0)
    long_term, short_term, noise = torch.randn(3, 20_000).double()
    label = torch.lerp(long_term, short_term, planted) + 0.1 * noise
    trace = fit_theta(long_term, short_term, label, torch.arange(20_000) // 10, 0.01)
    assert trace[-1] == pytest.approx(expected, abs=0.01)


def test_theta_mixture_interpolates_calibrated_member_scores(ratings):
    model = MODELS["ra-lst-sgd"]().fit(ratings)
    long_term, short_term = (all_scores(member, ratings) for member in model.members().values())
    theta = model.fitted_state.summary.facts["preference_theta"]
    assert theta != 0.5 and 0 <= long_term.min() <= long_term.max() <= 1
    assert_allclose(all_scores(model, ratings), theta * short_term + (1 - theta) * long_term)


def test_theta_mixture_interpolates_clipped_member_ratings(ratings):
    model = sr.RALST.published(epochs=1).fit(ratings)
    long_term, short_term = (
        each.predict_ratings(ratings, ratings.to_frame()) for each in model.members().values()
    )
    theta = model.fitted_state.summary.facts["stars_theta"]
    assert (long_term == 1).any() and theta < 1
    expected = theta * short_term + (1 - theta) * long_term
    assert_allclose(model.predict_ratings(ratings, ratings.to_frame()), expected, atol=1e-5)
