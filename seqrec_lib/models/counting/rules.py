"""Sequential association rules."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from seqrec_lib.data.log import Log
from seqrec_lib.models.base import Model, SearchSpace
from seqrec_lib.models.counting.pattern_mining import Patterns, mine_patterns
from seqrec_lib.models.counting.scoring import CountingHead, check_indices
from seqrec_lib.models.registry import register_model
from seqrec_lib.models.settings import Fraction
from seqrec_lib.runtime.jit import kernel
from seqrec_lib.runtime.state import State, flatten_state, load_tuple
from seqrec_lib.training.protocols import Head, Task

WINDOW = 12  # a rule's left side is sought among this many of the newest events


@register_model("rules")
class SequentialRules(Model):
    """Rules such as A → B ⇒ C, from patterns of up to `max_length` items that occur in order.

    score(c) = Σ over the left sides a found in the history of
               decay^skipped · long_weight^(len(a) − 1) · support(a → c) / (support(a) + shrink)

    `skipped` counts the events that the match passes over, up to the end of the history. The confidence that
    `shrink` withholds from a rare item's rules goes to X ⇒ X, pooled over all items, which is 0 in a log
    without repeats. Popularity breaks ties.

    Args:
        max_length: The number of items in the longest pattern.
        min_support: The number of histories that must hold a pattern.
        max_gap: The largest distance between a pattern's items: 1 for adjacent ones, None for any.
    """

    max_length: Annotated[int, Field(ge=1, le=WINDOW + 1)] = 3
    min_support: PositiveInt = 1
    max_gap: PositiveInt | None = 5
    decay: Fraction = 0.5
    long_weight: NonNegativeFloat = 0.2
    shrink: NonNegativeFloat = 40.0

    log_smoothing = 0.003
    search_space: ClassVar[SearchSpace] = {
        "max_length": [2, 3],
        "max_gap": [2, 5, 10],
        "decay": (0, 1),
        "shrink": (1, 300),
    }

    def fit_head(self, log: Log, task: Task) -> Head:
        patterns = mine_patterns(log, self.max_length, self.min_support, self.max_gap)
        return self._create_head(
            torch.tensor(log.popularity, device=self.torch_device), patterns, len(log.users)
        )

    def load_head(self, task: Task, state: State) -> Head:
        last, support, children = patterns = load_tuple(Patterns, state, "patterns")
        check_indices(last, len(state["popularity"]))
        check_indices(children, len(last) + 1)
        if not len(last) == len(support) == len(children) - 1 or children[0] != len(state["popularity"]):
            raise ValueError("its patterns do not match its items")
        return self._create_head(state["popularity"], patterns, int(state["history_count"]))

    def _create_head(self, popularity: Tensor, patterns: Patterns, history_count: int) -> Head:
        weights = self.decay, self.long_weight, self.shrink, _compute_repeat_confidence(patterns)
        return RuleHead(popularity, patterns, history_count, self.max_gap or WINDOW, weights)

    def table(self, top: int | None = None, length: int | None = None, titles: bool = False) -> pd.DataFrame:
        """Return the rules, best supported first: all, or the `top` ones, of any or one `length`.

        support    = histories that hold the whole pattern
        confidence = support / histories that hold the left side
        lift       = confidence / share of histories that hold the right side
        """
        head, catalogue = self.get_head("preference", is_raw=True), self.catalogue
        last, support, children = head.patterns
        item_count = len(catalogue.items)
        parent = np.append(np.full(item_count, -1), np.repeat(np.arange(len(last)), np.diff(children)))
        size = np.ones(len(last), np.int64)
        for _ in range(self.max_length - 1):
            size[item_count:] = size[parent[item_count:]] + 1
        rules = np.flatnonzero(size == length if length and length > 1 else size > 1)
        rules = rules[np.argsort(-support[rules], kind="stable")[:top]]
        names = np.array(
            [catalogue.titles.get(item, item) if titles else item for item in catalogue.items], object
        )
        left, node = names[last[parent[rules]]], parent[parent[rules]]
        while (longer := node >= 0).any():
            left[longer] = names[last[node[longer]]] + " → " + left[longer]
            node[longer] = parent[node[longer]]
        confidence = support[rules] / support[parent[rules]]
        return pd.DataFrame(
            {
                "antecedent": left,
                "consequent": names[last[rules]],
                "length": size[rules],
                "support": support[rules],
                "confidence": confidence,
                "lift": confidence * head.history_count / support[last[rules]],
            }
        )


@dataclass(frozen=True, eq=False)
class RuleHead(CountingHead):
    patterns: Patterns
    history_count: int
    max_gap: int
    weights: tuple[float, ...]  # the last arguments of `_apply_rules`

    def compute_scores(self, item: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return _apply_rules(item, starts, ends, self.patterns, self.max_gap, *self.weights)

    def state_dict(self) -> State:
        return flatten_state(
            popularity=self.popularity, patterns=self.patterns, history_count=self.history_count
        )


def _compute_repeat_confidence(patterns: Patterns) -> float:
    last, support, children = patterns
    items = children[0]
    pairs = slice(items, children[items])
    repeats = last[pairs] == np.repeat(np.arange(items), np.diff(children[: items + 1]))
    return support[pairs][repeats].sum() / support[:items].sum()


@kernel
def _apply_rules(
    item: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    patterns: Patterns,
    gap: int,
    decay: float,
    long_weight: float,
    shrink: float,
    repeat_confidence: float,
) -> np.ndarray:
    last, support, children = patterns
    scores = np.zeros((len(ends), children[0]), np.float32)
    for q, end in enumerate(ends):
        # A match is a node of the tree, the event that it has reached, and its weight so far.
        matches = [(np.int64(item[event]), event, 1.0) for event in range(max(starts[q], end - WINDOW), end)]
        while matches:
            node, event, weight = matches.pop()
            first, stop = children[node], children[node + 1]
            if end - event <= gap:
                share = weight * decay ** (end - 1 - event) / (support[node] + shrink)
                for child in range(first, stop):
                    scores[q, last[child]] += share * support[child]
                if node < children[0]:
                    scores[q, node] += share * shrink * repeat_confidence
            for later in range(event + 1, min(event + gap + 1, end)):
                child = first + np.searchsorted(last[first:stop], item[later])
                if child < stop and last[child] == item[later]:
                    matches.append((child, later, weight * long_weight * decay ** (later - event - 1)))
    return scores
