import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from seqrec_lib.models.calibration import fit_calibration


def test_fit_calibration_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores = rng.normal(-9, 3, 20_000)
    labels = rng.random(20_000) < 1 / (1 + np.exp(-(0.7 * scores + 6)))
    reference = LogisticRegression(alpha=1e-6, tol=1e-8).fit(scores[:, None], labels)
    calibration = fit_calibration(torch.tensor(scores), torch.tensor(labels).double())
    expected = reference.coef_.item(), reference.intercept_.item()
    assert (calibration.slope, calibration.intercept) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1]])
def test_fit_calibration_preserves_score_order(labels):
    scores = torch.tensor([-5.0, -4.0, 4.0, 5.0]).double()
    assert (fit_calibration(scores, torch.tensor(labels).double()).apply(scores).diff() > 0).all()


def test_fit_calibration_does_not_saturate_after_near_constant_scores():
    calibration = fit_calibration(1e-6 * torch.arange(200.0).double(), (torch.arange(200) > 99).double())
    assert calibration.apply(torch.tensor([5.0, 6.0])).diff() > 0
