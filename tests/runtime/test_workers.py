"""Sweeps give the results of a serial run, on local processes and on a local Dask cluster."""

import os
import signal
import threading
import time
from functools import partial

import pandas as pd
import pytest
from distributed import LocalCluster
from helpers import small_fusion, small_gru

import seqrec_lib as sr
from seqrec_lib.evaluation.run_cache import RunSpec, run_all
from seqrec_lib.runtime import fingerprint


@pytest.fixture(scope="module")
def sweep(ratings):
    models = [small_fusion(), *(small_gru(seed=seed, epochs=8) for seed in range(5))]
    return [RunSpec.on_test(model, ratings) for model in models]


@pytest.fixture(scope="module")
def serial_results(sweep):
    return [each.compute(each.model, each.log, *each.options) for each in sweep]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Yield a cluster whose workers have a separate cache directory, as remote workers do."""
    environment = {"SEQREC_CACHE": str(tmp_path_factory.mktemp("worker-cache"))}
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "env": environment,
        "silence_logs": 50,
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def assert_serial_results(results, serial_results, sweep, tmp_path):
    for result, expected in zip(results, serial_results, strict=True):
        pd.testing.assert_frame_equal(result.users, expected.users, check_exact=True)
    assert {path.stem for path in (tmp_path / "cache" / "runs").iterdir()} == {each.key for each in sweep}


def test_local_workers_match_a_serial_run_and_report_a_dead_worker(sweep, serial_results, tmp_path, capsys):
    assert_serial_results(run_all(sweep, sr.Workers(jobs=2)), serial_results, sweep, tmp_path)
    assert f" 0/{len(sweep)} " in capsys.readouterr().err  # progress appears before the first run ends
    run_all(sweep, sr.Workers(jobs=2))
    assert not capsys.readouterr().err  # no progress if all runs are cached
    with pytest.raises(ChildProcessError, match="A worker died"):
        dict(sr.Workers(jobs=2).map_unordered({n: partial(os._exit, 1) for n in range(2)}))


@pytest.mark.parametrize("kills_worker", [pytest.param(False, marks=pytest.mark.slow), True])
def test_cluster_matches_a_serial_run_even_if_a_worker_is_killed(
    kills_worker, cluster, sweep, serial_results, tmp_path
):
    killed = []

    def kill_busy_worker():
        while not (busy := [each for each in list(cluster.scheduler.workers.values()) if each.processing]):
            time.sleep(0.005)
        os.kill(cluster.workers[busy[0].name].pid, signal.SIGKILL)
        killed.append(busy[0].name)

    if kills_worker:
        threading.Thread(target=kill_busy_worker, daemon=True).start()
    results = run_all(sweep, sr.Workers(cluster=cluster.scheduler_address))
    assert_serial_results(results, serial_results, sweep, tmp_path)
    assert len(killed) == kills_worker


def test_cluster_rejects_a_worker_with_another_source_digest(
    cluster, sweep, monkeypatch, tmp_path, seqrec, file
):
    monkeypatch.setattr(fingerprint, "compute_source_digest", lambda: "newer")
    with pytest.raises(ValueError, match="another version of seqrec_lib"):
        run_all(sweep[:1], sr.Workers(cluster=cluster.scheduler_address))
    assert not list((tmp_path / "cache" / "runs").iterdir())
    assert (
        "another version"
        in seqrec("evaluate", file, "--model", "rules", "--cluster", cluster.scheduler_address)[0]
    )


def test_tune_on_a_cluster_matches_local_validation(cluster, clicks):
    result = sr.tune(
        sr.ItemKNN(), clicks, minutes=0.01, workers=sr.Workers(cluster=cluster.scheduler_address)
    )
    (best,) = run_all([RunSpec.on_validation(result.model, clicks)])
    assert len(result.trials) >= 2 and result.trials["as_given"].sum() == 1
    assert result.trials["ndcg@10"].iloc[0] == best.metrics["ndcg@10"]
