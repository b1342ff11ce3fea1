"""What the heads of the counting models share."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.data.log import Queries
from seqrec_lib.metrics.top_k import Scorer, check_item_count

POPULARITY_WEIGHT = 1e-6  # popularity orders the items that no count reaches


@dataclass(frozen=True, eq=False)
class CountingHead:
    popularity: Tensor

    def compute_scores(self, item: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return [query, item]."""
        raise NotImplementedError

    def encode(self, queries: Queries) -> Scorer:
        check_item_count(queries, len(self.popularity))

        def score_block(block: slice) -> Tensor:
            scores = self.compute_scores(queries.log.item, queries.starts[block], queries.ends[block])
            return torch.as_tensor(scores, device=self.popularity.device).add_(
                self.popularity, alpha=POPULARITY_WEIGHT
            )

        return score_block


def check_indices(indices: np.ndarray, limit: int) -> None:
    """Kernels do not check their indices, and a head may come from a file."""
    if indices.size and not 0 <= indices.min() <= indices.max() < limit:
        raise ValueError("an index is out of range")
