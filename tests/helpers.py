import pytest
import torch
from custom_models import ConvRec, Markov

import seqrec_lib as sr
from seqrec_lib.data.log import Queries
from seqrec_lib.models.counting.popularity import PopularityHead
from seqrec_lib.models.registry import define_settings

SMALL = {
    "hidden": 16,
    "stars_hidden": None,
    "negatives": 16,
    "epochs": 2,
    "lanes": 32,
    "steps": 8,
    "device": "cpu",
}


def small_gru(**settings):
    return sr.GRU4Rec(**SMALL | settings)


def small_sasrec(**settings):
    return sr.SASRec(**SMALL | {"window": 6} | settings)


def small_conv(**settings):
    return ConvRec(**SMALL | settings)


def small_lfm(**settings):
    return sr.LFM(**{"factors": 8, "epochs": 3, "device": "cpu", **settings})


def small_fusion(**settings):
    return sr.RALST(**{"long_term": small_lfm(), "short_term": small_gru(), "device": "cpu", **settings})


MODELS = {
    "popularity": lambda: sr.Popularity(device="cpu"),
    "item-knn": lambda: sr.ItemKNN(device="cpu"),
    "rules": lambda: sr.SequentialRules(device="cpu"),
    "lfm": small_lfm,
    "gru4rec": small_gru,
    "sasrec": small_sasrec,
    "conv": small_conv,
    "markov": lambda: Markov(device="cpu"),
    "bayesian-lfm": lambda: small_lfm(bayesian=True),
    "ra-lst": small_fusion,
    "ra-lst-sgd": lambda: small_fusion(mixing="sgd"),
}
every_variant = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
KINDS = [name for name in MODELS if name not in ("bayesian-lfm", "ra-lst-sgd")]
every_model = pytest.mark.parametrize("make", [MODELS[name] for name in KINDS], ids=KINDS)
RATERS = ["lfm", "bayesian-lfm", "gru4rec", "sasrec", "conv", "ra-lst", "ra-lst-sgd"]
every_rater = pytest.mark.parametrize("make", [MODELS[name] for name in RATERS], ids=RATERS)


def all_scores(model, queries):
    """Of a log's whole histories, or of prefixes."""
    if isinstance(queries, sr.Log):
        queries = Queries.from_log(queries.reindex_items(model.catalogue.items))
    return model.create_scorer(queries)(slice(0, len(queries))).cpu().numpy()


@define_settings
class Fixed(sr.Model):
    """Gives every history the same scores, by item id."""

    scores: dict

    def fit_head(self, log, task):
        return PopularityHead(
            torch.tensor([float(self.scores[item]) for item in log.items], device=self.torch_device)
        )
