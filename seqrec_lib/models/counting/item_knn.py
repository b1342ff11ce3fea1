"""Item-based collaborative filtering."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from scipy import sparse

from seqrec_lib.data.log import Log
from seqrec_lib.models.base import Model, SearchSpace
from seqrec_lib.models.counting.scoring import CountingHead, check_indices
from seqrec_lib.models.registry import register_model
from seqrec_lib.models.settings import Fraction
from seqrec_lib.runtime.jit import kernel
from seqrec_lib.runtime.state import State, flatten_state, load_tuple
from seqrec_lib.training.protocols import Head, Task

MAX_HISTORY_LENGTH = 3_000  # pairs are counted among the newest events, as their number grows quadratically


@register_model("item-knn")
class ItemKNN(Model):
    """score(j) = Σ over the history's items i of decay^age(i) · similarity(i, j).

    similarity(i, j) = histories with both / (√(histories with i · histories with j) + shrink)

    Args:
        neighbours: The number of similarities kept per item.
        shrink: Lowers the similarities of rare items.
        decay: 0 reads the last item alone, and 1 ignores order.
    """

    neighbours: PositiveInt = 100
    shrink: NonNegativeFloat = 20.0
    decay: Fraction = 0.5

    log_smoothing = 0.02
    search_space: ClassVar[SearchSpace] = {
        "neighbours": [20, 50, 100, 300],
        "shrink": (1, 300),
        "decay": (0, 1),
    }

    def fit_head(self, log: Log, task: Task) -> Head:
        is_counted = log.mark_newest(log.lengths.clip(max=MAX_HISTORY_LENGTH))
        pairs = log.user[is_counted], log.item[is_counted]
        by_user = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (len(log.users), len(log.items)))
        by_item, k = by_user.tocsc(), min(self.neighbours, len(log.items))
        table = _find_neighbours(
            by_user.indptr, by_user.indices, by_item.indptr, by_item.indices, k, self.shrink
        )
        return NeighbourHead(
            torch.tensor(log.popularity, device=self.torch_device), Neighbours(*table), self.decay
        )

    def load_head(self, task: Task, state: State) -> Head:
        table, item_count = load_tuple(Neighbours, state, "neighbours"), len(state["popularity"])
        check_indices(table.items, item_count)
        check_indices(
            table.offsets.reshape(item_count + 1), min(len(table.items), len(table.similarities)) + 1
        )
        return NeighbourHead(state["popularity"], table, self.decay)


class Neighbours(NamedTuple):
    """Item i has the neighbours `items[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    items: np.ndarray
    similarities: np.ndarray


@dataclass(frozen=True, eq=False)
class NeighbourHead(CountingHead):
    neighbours: Neighbours
    decay: float

    def compute_scores(self, item: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return _sum_neighbours(item, starts, ends, *self.neighbours, self.decay)

    def state_dict(self) -> State:
        return flatten_state(popularity=self.popularity, neighbours=self.neighbours)


@kernel
def _find_neighbours(
    user_offsets: np.ndarray,
    user_items: np.ndarray,
    item_offsets: np.ndarray,
    item_users: np.ndarray,
    k: int,
    shrink: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `Neighbours`: each item's k most similar co-occurring items."""
    history_counts = np.diff(item_offsets).astype(np.float64)
    capacity = 0
    for i in range(len(history_counts)):
        users = item_users[item_offsets[i] : item_offsets[i + 1]][:k]
        capacity += min(k, (user_offsets[users + 1] - user_offsets[users]).sum())
    offsets, neighbours, similarity = (
        np.zeros(len(history_counts) + 1, np.int64),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.float32),
    )
    cooccurrences, candidates = np.zeros(len(history_counts)), np.empty(len(history_counts), np.int32)
    for i in range(len(history_counts)):
        candidate_count = 0
        for user in item_users[item_offsets[i] : item_offsets[i + 1]]:
            for j in user_items[user_offsets[user] : user_offsets[user + 1]]:
                if cooccurrences[j] == 0:
                    candidates[candidate_count] = j
                    candidate_count += 1
                cooccurrences[j] += 1
        cosine = np.empty(candidate_count)
        for n, j in enumerate(candidates[:candidate_count]):
            cosine[n] = cooccurrences[j] / (np.sqrt(history_counts[i] * history_counts[j]) + shrink)
            cooccurrences[j] = 0
        for index, n in enumerate(np.argsort(-cosine)[:k]):
            neighbours[offsets[i] + index], similarity[offsets[i] + index] = candidates[n], cosine[n]
        offsets[i + 1] = offsets[i] + min(k, candidate_count)
    return offsets, neighbours[: offsets[-1]], similarity[: offsets[-1]]


@kernel
def _sum_neighbours(
    item: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    similarity: np.ndarray,
    decay: float,
) -> np.ndarray:
    scores = np.zeros((len(ends), len(offsets) - 1), np.float32)
    for q in range(len(ends)):
        next_event = starts[q]
        if q and starts[q] == starts[q - 1]:  # a longer prefix of the same history builds on the last
            next_event, decay_factor = ends[q - 1], decay ** (ends[q] - ends[q - 1])
            for j in range(scores.shape[1]):
                scores[q, j] = decay_factor * scores[q - 1, j]
        for event in range(next_event, ends[q]):
            weight, i = decay ** (ends[q] - 1 - event), item[event]
            for index in range(offsets[i], offsets[i + 1] if weight > 1e-50 else 0):  # less is 0 in float32
                scores[q, neighbours[index]] += weight * similarity[index]
    return scores
