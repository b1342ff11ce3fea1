"""Bayesian factors for ratings, averaged over Gibbs samples (Salakhutdinov and Mnih 2008).

As in SVD++, what a user chose to rate moves their vector before any rating does, and likewise for items.
"""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Log, Queries
from seqrec_lib.metrics.top_k import RatingPredictor, check_item_count
from seqrec_lib.models.factors.solvers import Noise, Prior, sample_drifts, solve_rows, subtract_products
from seqrec_lib.runtime.state import State, decode_json, encode_json, flatten_state, load_tuple, to_numpy
from seqrec_lib.training.protocols import Head

SWEEPS_PER_EPOCH = 5
NEIGHBOUR_RANK = 128
DRIFT_SHARE, DRIFT_DECAY = (
    0.06,
    0.97,
)  # the drift's variance as a share of the ratings', and what is left of it per event
PRIOR_SCATTER = 4.0  # the prior's scatter matrix, in stars², which keeps unused factors from collapsing
# Ratings are not Gaussian, and a sampler with the unadjusted noise variance overfits them.
NOISE_INFLATION, FOLD_IN_PRECISION = 1.1, 0.7
PRIOR_RATING_COUNT = 20

f32 = np.float32


@dataclass(frozen=True, eq=False)
class PosteriorHead:
    """Solves for each history's vector and drift, with the items at their posterior mean."""

    scale: RatingScale
    item_vectors: np.ndarray  # the factors, and a last column of biases
    prior: Prior  # of the users
    noise: Noise
    device: torch.device

    def __post_init__(self) -> None:
        width = self.item_vectors.shape[1]
        if [each.shape for each in self.prior] != [(width, width), (width,), self.item_vectors.shape]:
            raise ValueError("its prior does not match its items")

    def state_dict(self) -> State:
        return flatten_state(
            scale=self.scale, item_vectors=self.item_vectors, prior=self.prior, noise=self.noise
        )

    def encode(self, queries: Queries) -> RatingPredictor:
        check_item_count(queries, len(self.item_vectors))
        log, design, bias = queries.log, _to_design_matrix(self.item_vectors), self.item_vectors[:, -1]
        value = self.scale.to_stars(log) - bias[log.item]
        weight = np.full(len(queries), FOLD_IN_PRECISION * (log.rating is not None), f32)
        draws, spans = np.zeros((len(queries), design.shape[1]), f32), (queries.starts, queries.ends)
        users, drift = _solve_in_parallel(
            *spans, log.item, value, design, self.prior, self.noise, weight, draws
        )
        drift *= weight > 0  # without ratings, only the prior counts

        def predict_pairs(query: np.ndarray, item: np.ndarray) -> Tensor:
            stars = np.einsum("ij,ij->i", users[query], design[item]) + bias[item] + drift[query]
            return torch.as_tensor(self.scale.mean + self.scale.star * stars, device=self.device)

        return predict_pairs


class GibbsTrainer:
    """An epoch is a few sweeps. Its head is the average so far, in which later sweeps weigh more."""

    def __init__(self, log: Log, width: int, seed: int, device: torch.device) -> None:
        self.log, self.device, self.rng, self.scale = (
            log,
            device,
            np.random.default_rng(seed),
            RatingScale.from_log(log),
        )
        self.value, self.item_order = self.scale.to_stars(log), np.argsort(log.item, kind="stable")
        interactions = sparse.csr_array((np.ones(len(log), f32), (log.user, log.item)))
        self.users = Side(log.offsets, log.item, interactions, width, self.rng)
        item_offsets = np.append(0, np.cumsum(log.counts))
        self.items = Side(item_offsets, log.user[self.item_order], interactions.T.tocsr(), width, self.rng)
        variance = float(self.value.var()) + 0.01
        self.noise = Noise(variance / 2, DRIFT_SHARE * variance, DRIFT_DECAY)
        self.precision_weight, self.sweep_count = compute_precision_weights(log, self.value), 0
        self.average: dict[str, Any] = defaultdict(float)

    def train_epoch(self) -> Head:
        for _ in range(SWEEPS_PER_EPOCH):
            self.sweep_count += 1
            for name, value in self._run_sweep().items():
                self.average[name] = self.average[name] + 2 / (self.sweep_count + 1) * (
                    value - self.average[name]
                )
        prior, noise = (
            Prior(*map(self.average.__getitem__, Prior._fields)),
            self.noise._replace(variance=self.average["variance"]),
        )
        return PosteriorHead(self.scale, self.average["item_vectors"], prior, noise, self.device)

    def _run_sweep(self) -> dict[str, Any]:
        """Sample the users, the drifts and the items. Return the values that are averaged."""
        log, users, items, user_scale = self.log, self.users, self.items, np.sqrt(self.precision_weight)
        unbiased, design = self.value - items.vectors[log.item, -1], _to_design_matrix(items.vectors)
        prior, _ = users.sample_vectors(unbiased, design, self.noise, self.precision_weight)
        event_scale = user_scale[log.user]  # from here on, all users' ratings have the same noise
        residual = event_scale * subtract_products(unbiased, log.user, log.item, users.vectors, design)
        drift = sample_drifts(log.offsets, residual, self.noise, self.rng.standard_normal(len(log), f32))
        self.noise = self.noise._replace(
            variance=NOISE_INFLATION * float(np.mean((residual - drift) ** 2)) + 1e-3
        )
        detrended = (event_scale * (self.value - users.vectors[log.user, -1]) - drift)[self.item_order]
        design, unit_weight = (
            user_scale[:, None] * _to_design_matrix(users.vectors),
            np.ones(len(log.items), f32),
        )
        _, means = items.sample_vectors(
            detrended, design, self.noise._replace(drift_variance=0.0), unit_weight
        )
        return {"item_vectors": means, "variance": self.noise.variance, **prior._asdict()}

    def state_dict(self) -> State:
        scalars = (
            self.sweep_count,
            self.noise,
            float(self.users.ridge),
            float(self.items.ridge),
            self.rng.bit_generator.state,
        )
        return flatten_state(
            users=self.users.vectors,
            items=self.items.vectors,
            average=self.average,
            scalars=encode_json(scalars),
        )

    def load_state_dict(self, state: State) -> None:
        self.sweep_count, noise, self.users.ridge, self.items.ridge, self.rng.bit_generator.state = (
            decode_json(state["scalars"])
        )
        self.noise, self.average = Noise(*noise), load_tuple(dict, state, "average")
        self.users.vectors, self.items.vectors = to_numpy(state["users"]), to_numpy(state["items"])


class Side:
    """The users or the items. Row r has events with `other[offsets[r]:offsets[r + 1]]`."""

    def __init__(
        self,
        offsets: np.ndarray,
        other: np.ndarray,
        interactions: Any,
        factors: int,
        rng: np.random.Generator,
    ) -> None:
        self.offsets, self.other, self.rng = offsets, other, rng
        self.vectors = 0.1 * rng.standard_normal((interactions.shape[0], factors + 1), f32)
        interactions = sparse.diags_array(np.diff(offsets).astype(f32) ** -0.5) @ interactions
        self.basis = _find_principal_directions(interactions, np.bincount(other).astype(f32) ** -0.25, rng)
        self.basis /= np.sqrt(np.mean((interactions @ self.basis) ** 2))
        self.features = np.column_stack([interactions @ self.basis, np.full(interactions.shape[0], 5.0)])
        self.gram, self.ridge = self.features.T @ self.features, 100.0

    def sample_vectors(
        self, value: np.ndarray, design: np.ndarray, noise: Noise, precision_weight: np.ndarray
    ) -> tuple[Prior, np.ndarray]:
        """Sample a prior, and then the vectors. Return that prior and the vectors' means."""
        prior, spans = self._sample_prior(), (self.offsets[:-1], self.offsets[1:])
        self.vectors = self.rng.standard_normal(self.vectors.shape, f32)
        return prior, _solve_in_parallel(
            *spans, self.other, value, design, prior, noise, precision_weight, self.vectors
        )[0]

    def _sample_prior(self) -> Prior:
        """Sample a regression of the vectors on the features, with a Wishart prior on the precision."""
        (rows, width), linalg = self.vectors.shape, np.linalg
        root = linalg.inv(linalg.cholesky(self.gram + self.ridge * np.eye(len(self.gram))))
        whitened = root @ (self.features.T @ self.vectors)
        vectors = self.vectors.astype(np.float64)
        scatter = vectors.T @ vectors - whitened.T @ whitened + PRIOR_SCATTER * np.eye(width)
        bartlett = np.tril(self.rng.standard_normal((width, width)), -1)
        bartlett += np.diag(np.sqrt(self.rng.chisquare(rows + width - np.arange(width))))
        precision_root = linalg.cholesky(linalg.inv(scatter)) @ bartlett
        weights = root.T @ (whitened + self.rng.standard_normal(whitened.shape) @ linalg.inv(precision_root))
        self.ridge = max(weights.size / np.sum((weights @ precision_root) ** 2), 1.0)
        precision_means = (weights @ precision_root @ precision_root.T).astype(f32)
        return Prior(
            (precision_root @ precision_root.T).astype(f32),
            f32(self.features[0, -1]) * precision_means[-1],
            self.basis @ precision_means[:-1],
        )


def compute_precision_weights(log: Log, value: np.ndarray) -> np.ndarray:
    """Return the pooled rating variance over each user's, which is shrunk by PRIOR_RATING_COUNT ratings."""
    scatter = np.bincount(log.user, (value - (np.bincount(log.user, value) / log.lengths)[log.user]) ** 2)
    pooled_variance = scatter.sum() / len(log) + 1e-3
    return ((PRIOR_RATING_COUNT + log.lengths) / (PRIOR_RATING_COUNT + scatter / pooled_variance)).astype(f32)


def _find_principal_directions(interactions: Any, weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a basis of the rows' largest variation, by power iteration on the weighted columns."""
    weighted = interactions @ sparse.diags_array(weight)
    basis = rng.standard_normal((len(weight), NEIGHBOUR_RANK), f32)
    for _ in range(4):
        basis = np.linalg.qr(weighted.T @ (weighted @ basis)).Q
    return basis * weight[:, None]


def _to_design_matrix(vectors: np.ndarray) -> np.ndarray:
    """Return the factors, and a column of ones that multiplies the other side's bias."""
    return np.column_stack([vectors[:, :-1], np.ones(len(vectors), f32)])


def _solve_in_parallel(
    starts: np.ndarray, ends: np.ndarray, *arguments: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Run `solve_rows` on every core.

    `arguments` ends with the precision weights and the draws, which are per span.
    """
    *fixed, precision_weight, draws = arguments
    means, drifts = np.empty_like(draws), np.empty(len(draws), f32)
    parts = torch.get_num_threads() if len(ends) > 1000 else 1
    # Cuts fall between histories, so that the result does not depend on them.
    cuts = np.searchsorted(starts, np.linspace(0, starts.max(initial=0) + 1, parts + 1))

    def solve_part(part: slice) -> None:
        solve_rows(
            starts[part], ends[part], *fixed, precision_weight[part], draws[part], means[part], drifts[part]
        )

    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(solve_part, (slice(*cut) for cut in pairwise(cuts))))
    return means, drifts
