from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import seqrec_lib as sr
from seqrec_lib.evaluation import bootstrap
from seqrec_lib.metrics.accuracy import BUCKET_COUNT, aggregate_metrics


def build_result(values, metric="ndcg@10"):
    users = pd.DataFrame({"queries": 1, "targets": 1, metric: values})
    return sr.Result(aggregate_metrics(users), users, pd.DataFrame(), {"data": "toy"})


def test_compute_simultaneous_differences_matches_sidak_margin():
    """For 20 independent differences, Šidák's correction gives a margin of 3.02 standard errors."""
    rng, base = np.random.default_rng(0), build_result(np.full(200, 0.5))
    noisy = [
        bootstrap.replace_users(base, base.users.assign(**{"ndcg@10": rng.normal(0.5, 0.1, 200)}))
        for _ in range(20)
    ]
    intervals, _ = bootstrap.compute_simultaneous_differences([(run, base) for run in noisy], "ndcg@10")
    assert np.mean([high - value for value, _, high in intervals]) == pytest.approx(
        3.02 * 0.1 / 200**0.5, rel=0.08
    )


def test_result_pools_aggregate_to_test_curve(clicks):
    result = sr.evaluate(sr.LFM(epochs=3, factors=4), clicks, test_curve=True)
    from_pools = [
        aggregate_metrics(pools.drop(columns="epoch"))["ndcg@10"]
        for _, pools in result.pools.groupby("epoch")
    ]
    assert len(result.users) > BUCKET_COUNT and from_pools == pytest.approx(result.curve["ndcg@10"].tolist())


def test_compute_difference_matches_paired_t_interval():
    rng = np.random.default_rng(0)
    a = rng.random(2000)
    b = a + rng.normal(0.002, 0.02, 2000)
    expected = stats.ttest_rel(a, b).confidence_interval()
    assert bootstrap.compute_difference(build_result(a), build_result(b), "ndcg@10")[1:] == pytest.approx(
        tuple(expected), abs=1.5e-4
    )
    with pytest.raises(ValueError, match="same users"):
        bootstrap.compute_difference(build_result(a), build_result(b[1:]), "ndcg@10")


def test_compute_interval_includes_seed_variance(ratings):
    base = sr.evaluate(sr.Popularity(), ratings)
    runs = [replace(base, users=base.users.assign(m=m), metrics={"m": m}) for m in (0.1, 0.2, 0.6)]
    expected = stats.ttest_1samp([0.1, 0.2, 0.6], 0).confidence_interval()
    assert bootstrap.compute_interval(runs, "m") == pytest.approx((0.3, *expected), abs=0.06)
    shifted = [
        replace(run, users=run.users.assign(m=run.users["m"] + 1), metrics={"m": run.metrics["m"] + 1})
        for run in runs
    ]
    assert bootstrap.compute_difference(shifted, runs, "m") == pytest.approx((1, 1, 1))


@pytest.mark.parametrize(("seed_std", "user_std"), [(1, 0), (0, 1), (0.2, 1)])
def test_resample_seeds_bounds_false_positive_rate_with_three_seeds(seed_std, user_std):
    rng, false_positive_count = np.random.default_rng(0), 0
    for _ in range(200):
        gaps = rng.normal(0, seed_std, (3, 1)) + rng.normal(0, user_std, (3, 30))
        resampled = gaps[:, rng.integers(30, size=(bootstrap.RESAMPLE_COUNT, 30))].mean(2)
        low, high = np.percentile(
            bootstrap._resample_seeds(gaps.mean(1, keepdims=True), resampled), [2.5, 97.5]
        )
        false_positive_count += low * high > 0
    assert false_positive_count <= 14
