"""The latent factor model: long-term preference as a dot product."""

from typing import Any, Self

import pandas as pd
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Log
from seqrec_lib.models.base import SearchSpace
from seqrec_lib.models.factors.gibbs import GibbsTrainer, PosteriorHead
from seqrec_lib.models.factors.point_estimate import FactorHead, FactorObjective, SgdTrainer
from seqrec_lib.models.factors.sgd import Factors
from seqrec_lib.models.factors.solvers import Noise, Prior
from seqrec_lib.models.iterative import IterativeModel
from seqrec_lib.models.registry import register_model
from seqrec_lib.runtime.memory import check_memory
from seqrec_lib.runtime.state import State, load_tuple, to_numpy
from seqrec_lib.training.protocols import Head, Task, Trainer, WarmStart

FACTOR_COPIES = 3  # the initial factors, those in training, and the fitted head
DEFAULT_L2 = {"preference": 0.01, "stars": 0.06}


@register_model("lfm")
class LFM(IterativeModel):
    """prediction(u, i) = p_u · q_i + b_u + b_i, fitted by SGD on the squared error plus `l2` · |weights|².

    The preference head fits 1 to each event and 0 to sampled unseen items. The stars head has its own
    factors, fitted to the ratings.

    Args:
        factors, stars_factors: The width of each head. The latter defaults to the former.
        learning_rate: By default 0.02, or 0.05 for short histories, which take few steps.
        l2: By default `DEFAULT_L2` of each head.
        negatives: The unseen items per event, drawn anew in every epoch.
        init_scale: The standard deviation of the initial factors.
        biases: Whether the stars head has them. They make ranking worse, so the preference head has none.
        bayesian: Average the stars head over Gibbs samples: slower, more accurate, and with no rate or `l2`.
    """

    factors: PositiveInt = 64
    learning_rate: PositiveFloat | None = None
    l2: NonNegativeFloat | None = None
    negatives: PositiveInt = 8
    init_scale: PositiveFloat = 0.03
    biases: bool = True
    stars_factors: PositiveInt | None = None
    bayesian: bool = False

    @classmethod
    def published(cls, **changes: Any) -> Self:
        """Return the settings of the RA_LST paper, and our reading where it is silent."""
        settings = {"factors": 32, "learning_rate": 0.02, "l2": 0.01, "negatives": 1, "init_scale": 1.0}
        return cls(**{**settings, "biases": False, "epochs": 30, **changes})

    def item_vectors(self) -> pd.DataFrame:
        """Return the preference head's factors, with a row per item id."""
        return pd.DataFrame(self.get_head("preference", is_raw=True).factors.item, self.catalogue.items)

    def get_width(self, task: Task) -> int:
        return self.stars_factors if task == "stars" and self.stars_factors else self.factors

    def get_plateau_epochs(self, task: Task) -> int:
        """On a sparse log, ranking dips while the factors grow. An average of samples improves slowly."""
        return 16 if task == "preference" else 8 if self.bayesian else super().get_plateau_epochs(task)

    def get_search_space(self) -> SearchSpace:
        if self.feedback == "ratings" and self.bayesian:
            return {"stars_factors": [16, 32, 64, 128]}
        space: SearchSpace = {"factors": [32, 64, 128], "learning_rate": (0.003, 0.08), "l2": (0.001, 0.2)}
        return space if self.feedback == "ratings" else space | {"negatives": [2, 4, 8, 16]}

    def check_limits(self, log: Log, task: Task) -> None:
        width, row_count = self.get_width(task), len(log.users) + len(log.items)
        byte_count = 4 * FACTOR_COPIES * width * row_count + 32 * width**2  # the latter for normal equations
        check_memory(byte_count, f"LFM on {row_count:,} histories and items", "Lower factors")

    def create_trainer(self, log: Log, task: Task, warm_start: WarmStart | None = None) -> Trainer:
        if task == "stars" and self.bayesian:
            return GibbsTrainer(log, self.get_width(task), self.seed, self.torch_device)
        objective = self._create_objective(task, RatingScale.from_log(log) if task == "stars" else None)
        rate = self.learning_rate or (0.05 if log.has_short_histories else 0.02)
        return SgdTrainer(
            log, objective, self.get_width(task), rate, self.init_scale, self.seed, self.torch_device
        )

    def load_head(self, task: Task, state: State) -> Head:
        scale = load_tuple(RatingScale, state, "scale") if task == "stars" else None
        if scale and self.bayesian:
            prior, noise = load_tuple(Prior, state, "prior"), load_tuple(Noise, state, "noise")
            return PosteriorHead(scale, to_numpy(state["item_vectors"]), prior, noise, self.torch_device)
        factors, hashes = load_tuple(Factors, state, "factors"), to_numpy(state["history_hashes"])
        return FactorHead(factors, hashes, self._create_objective(task, scale), self.torch_device)

    def _create_objective(self, task: Task, scale: RatingScale | None) -> FactorObjective:
        l2 = DEFAULT_L2[task] if self.l2 is None else self.l2
        return FactorObjective(l2, 0, scale, self.biases) if scale else FactorObjective(l2, self.negatives)
