"""`RALST.explain` and `RALST.with_theta`."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import MODELS, all_scores
from numpy.testing import assert_allclose

from seqrec_lib.data.log import Queries
from seqrec_lib.models.counting.popularity import PopularityHead
from seqrec_lib.models.fusion.heads import FusionHead
from seqrec_lib.models.fusion.members import Member
from seqrec_lib.models.fusion.theta import ThetaMixture
from seqrec_lib.report.toys import build_toy_log

every_fusion = pytest.mark.parametrize("name", ["ra-lst", "ra-lst-sgd"])


def test_explain_matches_hand_computed_shares(ratings):
    """At θ = ¼, the first item is ¾ · 0.2 above the mean by LFM and ¼ · 0.6 by the GRU."""
    model = MODELS["ra-lst-sgd"]().fit(ratings)
    scores = torch.zeros(2, len(model.catalogue.items))
    scores[:, :4] = torch.tensor([[0.2, 0.3, -0.5, 0], [0.6, -0.2, -0.4, 0]])
    identity = SimpleNamespace(apply=lambda values: values)
    members = {
        role: Member("fixed", PopularityHead(row), None, calibration=identity)
        for role, row in zip(["long_term", "short_term"], scores, strict=True)
    }
    head = FusionHead(members, ThetaMixture(0.25, None))
    model.set_fitted_state(replace(model.fitted_state, heads={"preference": head}))
    table = model.explain(["9"], k=2)
    assert_allclose(table[["score", "long_term", "short_term"]], [[0.3, 0.5, 0.5], [0.175, 1, 0]], atol=1e-6)


@every_fusion
def test_explain_terms_sum_to_ranking_scores(name, clicks):
    model = MODELS[name]().fit(clicks)
    table, items, head = model.explain(["5", "7"], k=20), model.catalogue.items, model.get_head("preference")
    pd.testing.assert_frame_equal(table.iloc[:, :3], model.recommend(["5", "7"], k=20))
    assert_allclose(table.iloc[:, 3:].sum(axis="columns"), 1, rtol=1e-5)
    query = Queries.from_log(build_toy_log("5 7").reindex_items(items))
    terms, theta = head.combiner.compute_terms(list(head.members.values()), query)
    assert list(items[terms.sum(0).argsort(descending=True)[:20].numpy()]) == table["item"].tolist()
    assert 0 <= theta == table.attrs["theta"] <= 1


@every_fusion
def test_with_theta_spans_lfm_only_to_no_lfm(name, ratings):
    model = MODELS[name]().fit(ratings)
    before, lfm = all_scores(model, ratings), model.members()["long_term"].recommend([3, 12])
    assert model.with_theta(0).recommend([3, 12])["item"].equals(lfm["item"])
    assert not model.with_theta(1).explain([3, 12])["long_term"].any()
    assert np.array_equal(all_scores(model, ratings), before)
