"""Scores a split's targets, one row each, and aggregates those rows into metrics."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.splits import Split
from seqrec_lib.metrics.top_k import (
    Scorer,
    compute_ratings,
    create_scorer,
    iter_scores,
    mask_seen_items,
    select_top_k,
)

MAX_RANK = 20  # no metric reads further down a list
BUCKET_COUNT = 200


def score_targets(head: Any, task: str, split: Split, device: torch.device) -> pd.DataFrame:
    """Return, per target, the columns of `rank_targets`, or for the stars task the `predicted` rating."""
    if task == "stars":
        scale = RatingScale.from_log(split.train)
        return pd.DataFrame(
            {"predicted": compute_ratings(head.encode(split.queries), split.query, split.item, scale)}
        )
    return rank_targets(create_scorer(head, split.queries, split.train.popularity, device), split, device)


def rank_targets(scorer: Scorer, split: Split, device: torch.device) -> pd.DataFrame:
    """Return, per target, its `rank` (inf beyond MAX_RANK), its `score`, and its `sampled_negative`'s score.

    A target ranks behind every other item with the same score.
    """
    query, item, negative = (
        torch.as_tensor(x, device=device) for x in (split.query, split.item, split.sampled_negative)
    )
    # One table, because a small piece kept from each block would stop malloc from reusing the block's memory.
    table = torch.empty(len(item), 3, dtype=torch.float64, device=device)
    for block, scores in iter_scores(scorer, split.queries, device):
        targets = split.slice_targets(block)
        row, column = query[targets] - block.start, item[targets].clamp(min=0)
        unmasked = scores[row, column], scores[row, negative[targets].clamp(min=0)]
        if split.exclude_seen:
            mask_seen_items(scores, split.queries, block)
        masked = scores[row, column]
        rank = (select_top_k(scores, MAX_RANK + 1)[0][row] >= masked[:, None]).sum(1)
        table[targets] = torch.stack(
            [rank.where((rank <= MAX_RANK) & masked.isfinite(), torch.inf), *unmasked], 1
        )
    rows = pd.DataFrame(table.cpu().numpy(), columns=["rank", "score", "sampled_negative"])
    rows.loc[split.item < 0, ["rank", "score"]] = np.inf, np.nan
    rows.loc[split.sampled_negative < 0, "sampled_negative"] = np.nan
    return rows


def compute_ranking_metrics(rank: np.ndarray, split: Split) -> pd.DataFrame:
    """Return the ranking metrics per query. An item counts once, however often it is the query's target."""
    targets = pd.DataFrame({"query": split.query, "item": split.item, "rank": rank}).drop_duplicates(
        ["query", "item"]
    )
    relevant_count = np.bincount(targets["query"])
    hits = targets[np.isfinite(targets["rank"])]
    query = hits["query"].to_numpy()
    # Tied targets share the last rank of their tie, and so fill the positions that end there.
    position = (hits["rank"] - hits.groupby(["query", "rank"]).cumcount()).to_numpy(np.float64)
    first_hit = np.full(len(relevant_count), np.inf)
    np.minimum.at(first_hit, query, position)
    dcg = np.bincount(query, (position <= 10) / np.log2(position + 1), len(relevant_count))
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(2, 12)))[relevant_count.clip(max=10) - 1]
    recall = np.bincount(query, minlength=len(relevant_count)) / relevant_count
    return pd.DataFrame(
        {
            "ndcg@10": dcg / ideal_dcg,
            "hr@10": 1.0 * (first_hit <= 10),
            "recall@20": recall,
            "mrr@20": 1 / first_hit,
        }
    )


def aggregate_by_user(rows: pd.DataFrame, split: Split, is_calibrated: bool = False) -> pd.DataFrame:
    """Return, per user, the counts of queries and targets and each metric that `rows` allow."""
    query_user = split.user[np.unique(split.query, return_index=True)[1]]
    users = pd.DataFrame(
        {"queries": pd.Series(query_user).value_counts(), "targets": pd.Series(split.user).value_counts()}
    )
    squared_errors = {}
    if "rank" in rows:
        users = users.join(compute_ranking_metrics(rows["rank"].to_numpy(), split).groupby(query_user).mean())
    if (
        "rank" in rows and is_calibrated
    ):  # a target's label is 1, a negative's 0, and an unknown item scores 0
        errors = pd.concat([1 - rows["score"].fillna(0), rows["sampled_negative"]], axis=1)
        squared_errors["preference_rmse"] = errors.pow(2).mean(axis=1)
    if "predicted" in rows:
        squared_errors["rmse"] = (rows["predicted"] - split.rating) ** 2
    for name, values in squared_errors.items():
        users[name] = np.sqrt(values.astype(np.float64).groupby(split.user).mean())
    users = users.sort_index()
    return users.set_axis(split.queries.log.users[users.index].rename("user"))


def aggregate_metric(users: pd.DataFrame, metric: str, multiplicity: np.ndarray | int = 1) -> np.ndarray:
    """Return a metric over all queries or targets. `multiplicity` [resample, user] weights the users."""
    count_column, power = _get_averaging(metric)
    weight = users[count_column].to_numpy() * multiplicity
    return (weight @ users[metric].to_numpy() ** power / weight.sum(-1)) ** (1 / power)


def aggregate_metrics(users: pd.DataFrame) -> dict[str, float]:
    return {
        metric: float(aggregate_metric(users, metric))
        for metric in users.columns.drop(["queries", "targets"])
    }


def bucket_users(users: pd.DataFrame, bucket_count: int = BUCKET_COUNT) -> pd.DataFrame:
    """Aggregate users into buckets, which are fewer rows to keep and as good to resample."""
    bucket = np.arange(len(users)) % bucket_count
    buckets = users[["queries", "targets"]].groupby(bucket).sum()
    for metric in users.columns.drop(buckets.columns):
        count_column, power = _get_averaging(metric)
        total = np.bincount(bucket, users[count_column] * users[metric] ** power)
        buckets[metric] = (total / buckets[count_column]) ** (1 / power)
    return buckets


def _get_averaging(metric: str) -> tuple[str, int]:
    """Return the column that weights a metric's mean, and the power that is averaged."""
    return ("targets", 2) if metric.endswith("rmse") else ("queries", 1)
