"""What whole-catalogue accuracy omits: coverage, popularity bias, and the score on a sampled test."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seqrec_lib.data.log import Log
from seqrec_lib.data.splits import Split, split_log
from seqrec_lib.evaluation.evaluator import Result, describe_split
from seqrec_lib.metrics.accuracy import aggregate_by_user, aggregate_metrics, rank_targets
from seqrec_lib.metrics.top_k import Scorer, compute_top_items, mask_seen_items
from seqrec_lib.models.base import Model

SAMPLED_NEGATIVE_COUNT = 100


def evaluate_beyond_accuracy(model: Model, log: Log, protocol: str) -> Result:
    """Return the ranking metrics of `evaluate`, and three more measures of the same fit:

    sampled_ndcg@10  NDCG@10 if the targets only had to beat 100 random items
    bestsellers      the share of the top-10 slots that go to the most popular tenth of the items
    coverage         in `facts`: the share of the catalogue that is in any top 10
    """
    test, start_time = split_log(log, protocol), time.perf_counter()
    model = replace(model).fit(test.train, protocol)
    facts = {"model": model.name, "fit_seconds": time.perf_counter() - start_time} | describe_split(
        log, protocol, test
    )
    scorer, device, summary = (
        model.create_scorer(test.queries),
        model.torch_device,
        model.get_fitted_state().summary,
    )
    users, sampled = (
        aggregate_by_user(rank_targets(each, test, device), test)
        for each in (scorer, restrict_to_sample(scorer, test))
    )
    scores, items = compute_top_items(scorer, test.queries, 10, test.exclude_seen, device)
    is_listed, is_popular = np.isfinite(scores), mark_bestsellers(test.train)
    share = (is_popular[items] & is_listed).sum(1) / is_listed.sum(1).clip(min=1)
    query_user = test.user[np.unique(test.query, return_index=True)[1]]
    users["sampled_ndcg@10"] = sampled["ndcg@10"]
    users["bestsellers"] = pd.Series(share).groupby(query_user).mean().to_numpy()
    facts["coverage"] = len(np.unique(items[is_listed])) / len(is_popular)
    facts["bestseller_targets"] = float(np.append(is_popular, False)[test.item.clip(min=-1)].mean())
    return Result(aggregate_metrics(users), users, summary.tabulate_curves(), facts | summary.facts)


def mark_bestsellers(log: Log) -> np.ndarray:
    """Return, per item, whether it is in the most popular tenth."""
    return np.argsort(np.argsort(-log.counts, kind="stable")) < len(log.items) / 10


def restrict_to_sample(scorer: Scorer, test: Split) -> Scorer:
    """Rank all items last but a query's targets and sampled negatives, which are the same for every model."""

    def score_block(block: slice) -> Tensor:
        scores, targets = scorer(block), test.slice_targets(block)
        is_known = test.item[targets] >= 0
        target_cells = test.query[targets][is_known] - block.start, test.item[targets][is_known]
        priority = torch.rand(scores.shape, generator=torch.Generator().manual_seed(block.start))
        priority[target_cells] = -torch.inf
        if test.exclude_seen:
            mask_seen_items(priority, test.queries, block)
        negatives = priority.topk(min(SAMPLED_NEGATIVE_COUNT, priority.shape[1])).indices
        is_kept = torch.zeros_like(priority, dtype=torch.bool).scatter_(1, negatives, True)
        is_kept[target_cells] = True
        return torch.where(is_kept.to(scores.device), scores, -2 * scores.abs().max() - 1)

    return score_block
