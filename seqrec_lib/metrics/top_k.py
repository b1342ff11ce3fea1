"""From scores to ranked lists and ratings: masking, tie order, clipping and the check for NaN."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Queries
from seqrec_lib.runtime.device import use_onednn_matmul
from seqrec_lib.runtime.progress import track_progress

type Scorer = Callable[[slice], Tensor]  # a block of queries -> a new tensor [query, item]
type RatingPredictor = Callable[
    [np.ndarray, np.ndarray], Tensor
]  # query and item indices -> a rating per pair

BLOCK_SCORES = {"cpu": 1 << 20, "cuda": 1 << 26}  # a CPU block stays in the cache
MIN_ROW_WIDTH = 1024  # a query takes memory of its own, however small the catalogue
MIN_BLOCK_ROWS, MAX_BLOCK_SCORES = 64, 1 << 24
BLOCK_PAIRS = 1 << 14
GROUP_SIZE = 16


def create_scorer(head: Any, queries: Queries, popularity: np.ndarray, device: torch.device) -> Scorer:
    """Return the head's scorer, with popularity as the scores of an empty query."""
    if not (is_empty := queries.starts == queries.ends).any():
        return head.encode(queries)
    fallback, mask = (torch.as_tensor(each, device=device) for each in (popularity, is_empty[:, None]))
    if is_empty.all():
        return lambda block: fallback.repeat(len(mask[block]), 1)
    scorer = head.encode(queries)
    return lambda block: torch.where(mask[block], fallback, scorer(block))


def list_blocks(queries: Queries, device: torch.device) -> list[slice]:
    width = max(len(queries.log.items), MIN_ROW_WIDTH)
    # With only a few rows, reading the item vectors would take longer than multiplying them.
    size = max(1, BLOCK_SCORES[device.type] // width, min(MIN_BLOCK_ROWS, MAX_BLOCK_SCORES // width))
    return [slice(start, min(start + size, len(queries))) for start in range(0, len(queries), size)]


def iter_scores(scorer: Scorer, queries: Queries, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
    for block in track_progress(list_blocks(queries, device), "scoring", "block"):
        with use_onednn_matmul(block.stop - block.start), torch.no_grad():
            scores = torch.as_tensor(scorer(block), device=device)
        if scores.shape != (expected := (block.stop - block.start, len(queries.log.items))):
            raise ValueError(
                f"The model's scores have shape {tuple(scores.shape)}, not [query, item] = {expected}."
            )
        yield block, _check_finite(scores)


def check_item_count(queries: Queries, item_count: int) -> None:
    """Kernels do not check their indices, and a head may come from a file."""
    if len(queries.log.items) != item_count:
        raise ValueError(
            f"The model is damaged: it scores {item_count:,} items, and lists {len(queries.log.items):,}."
        )


def mask_seen_items(scores: Tensor, queries: Queries, block: slice) -> None:
    """Set the scores of each query's own items to -inf."""
    scores.view(-1).index_fill_(0, _find_seen_indices(scores, queries, block), -torch.inf)


def demote_seen_items(scores: Tensor, queries: Queries, block: slice) -> Tensor:
    """Give each query's own items a finite score below all others."""
    indices, lowest = _find_seen_indices(scores, queries, block), scores.amin(1) - 1
    return scores.put_(indices, lowest[indices // scores.shape[1]])


def select_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Compute `scores.topk(k)` in less time: the best k items lie in the k groups with the highest maxima."""
    row_count, item_count = scores.shape
    group_count = item_count // GROUP_SIZE
    if group_count < 4 * k or row_count < GROUP_SIZE:
        return scores.topk(min(k, item_count))
    column = torch.arange(item_count, device=scores.device)
    width = group_count * GROUP_SIZE  # group g has the columns g, g + group_count, and so on
    groups = scores[:, :width].view(row_count, GROUP_SIZE, group_count).amax(1).topk(k, sorted=False).indices
    members = (groups[:, :, None] + column[:width:group_count]).flatten(1)
    candidates = torch.cat([members, column[width:].expand(row_count, -1)], 1)
    values, indices = scores.gather(1, candidates).topk(k)
    return values, candidates.gather(1, indices)


def select_stable_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Break ties by item index, so that a list does not depend on the other queries of its block."""
    values, items = select_top_k(scores, k + 1)
    tied = (values[:, 1:] == values[:, :-1]).any(1).nonzero()[:, 0]
    values, items = values[:, :k], items[:, :k]
    if len(tied):
        rows, threshold = scores[tied], values[tied, -1:]
        is_equal, slot_count = rows == threshold, (values[tied] == threshold).sum(1, keepdim=True)
        is_selected = (rows > threshold) | (is_equal & (is_equal.cumsum(1) <= slot_count))
        selected = is_selected.nonzero()[:, 1].view(len(tied), -1)
        items[tied] = selected.gather(
            1, rows.gather(1, selected).argsort(dim=1, descending=True, stable=True)
        )
    return values, items


def compute_top_items(
    scorer: Scorer, queries: Queries, k: int, exclude_seen: bool, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """Return the k best scores and items of each query. A score of -inf marks a slot that no item fills."""
    items = torch.empty(len(queries), min(k, len(queries.log.items)), dtype=torch.long, device=device)
    for block, scores in iter_scores(scorer, queries, device):
        if exclude_seen:
            mask_seen_items(scores, queries, block)
        if block.start == 0:
            values = scores.new_empty(items.shape)  # one table, as in `rank_targets`
        values[block], items[block] = select_stable_top_k(scores, k)
    return values.cpu().numpy(), items.cpu().numpy()


def compute_ratings(
    predictor: RatingPredictor, query: np.ndarray, item: np.ndarray, scale: RatingScale
) -> np.ndarray:
    """Return ratings clipped to the scale. An unknown item, which has a negative index, gets the mean."""
    predicted, known = np.full(len(item), scale.mean, np.float32), np.flatnonzero(item >= 0)
    for rows in np.split(known, range(BLOCK_PAIRS, len(known), BLOCK_PAIRS)):
        predicted[rows] = _check_finite(predictor(query[rows], item[rows])).cpu().numpy()
    return predicted.clip(scale.low, scale.high)


def _find_seen_indices(scores: Tensor, queries: Queries, block: slice) -> Tensor:
    row, item = queries.list_events(block)
    return torch.as_tensor(row * scores.shape[1] + item, device=scores.device)


def _check_finite(scores: Tensor) -> Tensor:
    if not scores.sum().isfinite() and not scores.isfinite().all():  # the sum is quick, but can overflow
        raise FloatingPointError("The model gave a score that is NaN or infinite, so nothing can be ranked.")
    return scores
