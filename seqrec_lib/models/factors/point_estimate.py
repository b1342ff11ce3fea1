"""The factors that SGD fits: their objective, their trainer, and the head that scores with them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Log, Queries
from seqrec_lib.metrics.top_k import RatingPredictor, Scorer, check_item_count
from seqrec_lib.models.factors.sgd import FactorDescent, Factors, SgdStep
from seqrec_lib.models.factors.solvers import fold_in
from seqrec_lib.runtime.jit import kernel
from seqrec_lib.runtime.state import State, decode_json, encode_json, flatten_state, load_tuple
from seqrec_lib.training.protocols import Head


class FactorObjective(NamedTuple):
    """Each event's target is 1, or with a scale its rating less `origin`, in stars."""

    l2: float
    negatives: int
    scale: RatingScale | None = None
    has_biases: bool = False

    @property
    def origin(self) -> float:
        assert self.scale
        return self.scale.mean if self.has_biases else self.scale.low - self.scale.star

    def compute_targets(self, log: Log) -> np.ndarray:
        return self.scale.to_stars(log, self.origin) if self.scale else np.ones(len(log), np.float32)


class SgdTrainer:
    def __init__(
        self,
        log: Log,
        objective: FactorObjective,
        width: int,
        rate: float,
        init_scale: float,
        seed: int,
        device: torch.device,
    ) -> None:
        self.objective, self.device, value = objective, device, objective.compute_targets(log)
        step = SgdStep(*map(np.float32, (rate, rate * objective.has_biases, objective.l2)))
        self.descent = FactorDescent(log, value, step, objective.negatives)
        self.history_hashes = hash_prefixes(log.item, value, log.offsets[:-1], log.offsets[1:])
        rng, self.rng = np.random.default_rng(seed), np.random.default_rng(seed)
        p, q = (
            init_scale * rng.standard_normal((len(ids), width), np.float32) for ids in (log.users, log.items)
        )
        self.descent.set_factors(Factors(p, q, np.zeros(len(p), np.float32), np.zeros(len(q), np.float32)))

    def train_epoch(self) -> Head:
        self.descent.run_epoch(self.rng)
        factors = self.descent.get_factors()
        if not np.isfinite(factors.item).all():  # a user's step that overflows also overflows the item
            raise FloatingPointError("LFM diverged. Lower learning_rate or init_scale.")
        return FactorHead(factors, self.history_hashes, self.objective, self.device)

    def state_dict(self) -> State:
        return flatten_state(
            factors=self.descent.get_factors(), rng=encode_json(self.rng.bit_generator.state)
        )

    def load_state_dict(self, state: State) -> None:
        self.descent.set_factors(load_tuple(Factors, state, "factors"))
        self.rng.bit_generator.state = decode_json(state["rng"])


@dataclass(frozen=True, eq=False)
class FactorHead:
    """A training history gets its trained vector, and any other history a least-squares one."""

    factors: Factors
    history_hashes: np.ndarray  # per row of `factors.user`
    objective: FactorObjective
    device: torch.device

    def state_dict(self) -> State:
        return flatten_state(
            factors=self.factors, history_hashes=self.history_hashes, scale=self.objective.scale
        )

    def encode(self, queries: Queries) -> Scorer | RatingPredictor:
        check_item_count(queries, len(self.item_vectors))
        users, (items, bias) = self._to_tensor(self.compute_user_vectors(queries)), self._item_tensors
        if not (scale := self.objective.scale):
            return lambda block: users[block] @ items.T
        # An empty history's vector is 0, which without biases would mean a rating below the scale.
        base = self._to_tensor(
            np.where(queries.starts < queries.ends, self.objective.origin, scale.mean).astype(np.float32)
        )
        return lambda query, item: (
            base[query] + scale.star * ((users[query] * items[item]).sum(1) + bias[item])
        )

    def compute_user_vectors(self, queries: Queries) -> np.ndarray:
        item, value, order = queries.log.item, self.objective.compute_targets(queries.log), self._hash_order
        hashes = hash_prefixes(item, value, queries.starts, queries.ends)
        user = order[np.searchsorted(self.history_hashes, hashes, sorter=order).clip(max=len(order) - 1)]
        vectors = np.column_stack([self.factors.user[user], self.factors.user_bias[user]])
        if (is_new := self.history_hashes[user] != hashes).any():
            items = self.item_vectors, self.factors.item_bias, *self._catalogue_sums
            spans = queries.starts[is_new], queries.ends[is_new]
            vectors[is_new] = fold_in(
                item, value, *spans, *items, self.objective.negatives, self.objective.l2
            )
        return vectors

    @cached_property
    def item_vectors(self) -> np.ndarray:
        """The item factors, and a last column that makes a user's bias one more factor."""
        return np.column_stack(
            [self.factors.item, np.full_like(self.factors.item_bias, self.objective.has_biases)]
        )

    @cached_property
    def _item_tensors(self) -> tuple[Tensor, Tensor]:
        return self._to_tensor(self.item_vectors), self._to_tensor(self.factors.item_bias)

    @cached_property
    def _catalogue_sums(self) -> tuple[np.ndarray, np.ndarray]:
        vectors, bias = (
            torch.from_numpy(each).double() for each in (self.item_vectors, self.factors.item_bias)
        )
        return (vectors.T @ vectors).numpy(), (bias @ vectors).numpy()

    @cached_property
    def _hash_order(self) -> np.ndarray:
        return np.argsort(self.history_hashes, kind="stable")

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        """A copy is aligned, so products round the same way in every run."""
        return torch.tensor(array, device=self.device)


@kernel
def hash_prefixes(item: np.ndarray, value: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each prefix's items and values."""
    hashes, bits = np.empty(len(ends), np.uint64), value.view(np.uint32)
    state, next_event = np.uint64(1), 0
    for q in range(len(ends)):
        if q == 0 or starts[q] != starts[q - 1]:
            state, next_event = np.uint64(1), starts[q]
        for event in range(next_event, ends[q]):
            state = (state ^ (np.uint64(item[event]) << np.uint64(32) | np.uint64(bits[event]))) * np.uint64(
                0x9E3779B97F4A7C15
            )
            state ^= state >> np.uint64(29)
        hashes[q], next_event = state, ends[q]
    return hashes
