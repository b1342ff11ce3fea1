"""95% confidence intervals from a bootstrap over users and seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from seqrec_lib.evaluation.evaluator import Result
from seqrec_lib.metrics.accuracy import BUCKET_COUNT, aggregate_metric, aggregate_metrics, bucket_users

RESAMPLE_COUNT = 1000
RESAMPLE_BATCH_SIZE = 50  # bounds the memory of the [resample, user] weights
Runs = Result | Sequence[Result]  # one result, or one per seed


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def list_results(runs: Runs) -> Sequence[Result]:
    return [runs] if isinstance(runs, Result) else runs


def replace_users(result: Result, users: pd.DataFrame) -> Result:
    """Return a copy of `result` with the per-user table `users`, and the metrics recomputed from it."""
    return replace(result, users=users, metrics=aggregate_metrics(users))


def select_users(result: Result, user_ids: pd.Index) -> Result:
    return replace_users(result, result.users.loc[user_ids])


def compute_mean(runs: Runs, metric: str) -> float:
    return float(np.mean([result.metrics[metric] for result in list_results(runs)]))


def compute_interval(runs: Runs, metric: str) -> Interval:
    return _to_interval(compute_mean(runs, metric), _resample_seeds(*_resample_users(runs, metric)))


def compute_difference(a: Runs, b: Runs, metric: str) -> Interval:
    """Return a − b with a paired interval: both sides get the same resamples of users and seeds."""
    return _to_interval(compute_mean(a, metric) - compute_mean(b, metric), _resample_difference(a, b, metric))


def compute_simultaneous_differences(
    pairs: Sequence[tuple[Runs, Runs]], metric: str
) -> tuple[list[Interval], Interval]:
    """Return each pair's difference with simultaneous (max-t) intervals, and the mean difference."""
    values = np.array([compute_mean(a, metric) - compute_mean(b, metric) for a, b in pairs])
    resampled = np.array([_resample_difference(a, b, metric) for a, b in pairs]).T
    standard_errors = resampled.std(0).clip(min=1e-12)
    margins = standard_errors * np.percentile((abs(resampled - values) / standard_errors).max(1), 95)
    intervals = map(Interval, values.tolist(), (values - margins).tolist(), (values + margins).tolist())
    return list(intervals), _to_interval(values.mean(), resampled.mean(1))


def compute_contrast(results: Mapping[str, Runs], a: str, b: str, metric: str) -> dict[str, Any]:
    """Return a table row with the means of `results[a]` and `results[b]`, and their paired difference."""
    a_runs, b_runs = list_results(results[a]), list_results(results[b])
    effect, low, high = compute_difference(a_runs, b_runs, metric)
    return {
        "data": a_runs[0].facts["data"],
        "a": a,
        "b": b,
        "seeds": max(len(a_runs), len(b_runs)),
        "metric": metric,
        "a_value": compute_mean(a_runs, metric),
        "b_value": compute_mean(b_runs, metric),
        "effect": effect,
        "low": low,
        "high": high,
    }


def _resample_difference(a: Runs, b: Runs, metric: str) -> np.ndarray:
    first, *others = (result.users.index for result in (*list_results(a), *list_results(b)))
    if not all(map(first.equals, others)):
        raise ValueError("A paired interval requires results a and b on the same users.")
    return _resample_seeds(*map(np.subtract, _resample_users(a, metric), _resample_users(b, metric)))


def _resample_users(runs: Runs, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the metric on all users, [seed, 1], and on each resample of the users, [seed, resample]."""
    tables, rng, batches = [result.users for result in list_results(runs)], np.random.default_rng(0), []
    if len(tables[0]) > 100 * BUCKET_COUNT:
        tables = [bucket_users(users, 10 * BUCKET_COUNT) for users in tables]
    row_count = len(tables[0])
    for _ in range(RESAMPLE_COUNT // RESAMPLE_BATCH_SIZE):
        draws = [rng.integers(row_count, size=row_count) for _ in range(RESAMPLE_BATCH_SIZE)]
        weights = np.stack([np.bincount(draw, minlength=row_count) for draw in draws])
        batches.append([aggregate_metric(users, metric, weights) for users in tables])
    return np.array([[aggregate_metric(users, metric)] for users in tables]), np.concatenate(batches, axis=1)


def _resample_seeds(values: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """Return the mean over resampled seeds, with shape [resample], from the output of `_resample_users`.

    A bootstrap over few seeds underestimates their variance. So the variance component that is common to all
    users of a seed is added again, as Student's t noise.
    """
    seed_count, rng = len(values), np.random.default_rng(1)
    if seed_count == 1:
        return resampled[0]
    means = resampled[rng.integers(seed_count, size=resampled.shape), np.arange(RESAMPLE_COUNT)].mean(0)
    seed_variance = max(0, values.var(ddof=1) - (resampled - values).var(0, ddof=1).mean())
    quantiles = stats.t.ppf((np.arange(RESAMPLE_COUNT) + 0.5) / RESAMPLE_COUNT, seed_count - 1)
    return means + np.sqrt(seed_variance / seed_count) * rng.permutation(quantiles)


def _to_interval(value: float, resampled: np.ndarray) -> Interval:
    return Interval(value, *np.percentile(resampled, [2.5, 97.5]).tolist())
