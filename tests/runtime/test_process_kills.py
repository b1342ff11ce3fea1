"""SIGKILL and concurrent use of a cache lose no finished work, and change no result."""

import json
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing import forkserver
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import MODELS, small_gru, small_lfm

import seqrec_lib as sr
from seqrec_lib.evaluation.run_cache import RunSpec, run_all
from seqrec_lib.training import checkpoints


def run_job(job, log, directory, ready):
    assert "forkserver_preload" in sys.modules  # the fork server ignores an ImportError
    checkpoints.MIN_SAVE_INTERVAL_SECONDS = 0
    os.environ["SEQREC_CACHE"] = str(directory / "cache")
    torch.set_num_threads(1)
    ready.set()
    if job == "fit":
        with sr.resumable():
            small_gru(epochs=25).fit(log).save(directory / "result")
    elif job == "study":
        runs = [
            RunSpec.on_test(make(epochs=6, seed=seed), log)
            for make in (small_gru, small_lfm)
            for seed in range(3)
        ]
        (directory / f"{os.getpid()}.json").write_text(json.dumps([each.metrics for each in run_all(runs)]))
    else:
        model = sr.load_model(directory / "result")
        while True:
            model.save(directory / "result")


@pytest.fixture(scope="module")
def start_job():
    """Return a function that starts a job in a process forked from a server with the library loaded."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["forkserver_preload"])
    with pytest.MonkeyPatch.context() as patch:  # the server does not inherit sys.path
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        forkserver.ensure_running()

    def start_job(job, log, directory):
        directory.mkdir(exist_ok=True)
        process = context.Process(target=run_job, args=(job, log, directory, ready := context.Event()))
        process.start()
        assert ready.wait(120)
        return process

    return start_job


def wait_for_result(process, directory):
    process.join()
    assert process.exitcode == 0
    result = directory / f"{process.pid}.json"
    return (
        result.read_text()
        if result.exists()
        else sr.load_model(directory / "result").recommend([3]).to_json()
    )


def list_cache_files(directory):
    return {path for path in (directory / "cache").rglob("[0-9a-f]*") if path.is_file()}


@pytest.mark.parametrize("job", ["fit", "study"])
def test_job_result_is_unchanged_by_twenty_kills(job, start_job, ratings, tmp_path):
    reference, directory = tmp_path / "uninterrupted", tmp_path / "interrupted"
    expected = wait_for_result(start_job(job, ratings, reference), reference)
    rng, kill_count, finished_runs = np.random.default_rng(0), 0, {}
    while kill_count < 20:
        before, process = list_cache_files(directory), start_job(job, ratings, directory)
        while process.is_alive() and list_cache_files(directory) <= before:  # until it writes a cache file
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        kill_count += process.exitcode == -signal.SIGKILL
        for entry in directory.glob("cache/runs/[0-9a-f]*"):
            assert finished_runs.setdefault(entry, entry.read_bytes()) == entry.read_bytes()
        if process.exitcode == 0:
            directory = tmp_path / f"interrupted-{kill_count}"
    assert wait_for_result(start_job(job, ratings, directory), directory) == expected


def test_save_leaves_a_valid_file_after_twenty_kills(start_job, ratings, tmp_path):
    MODELS["ra-lst"]().fit(ratings).save(tmp_path / "result")
    expected, rng = sr.load_model(tmp_path / "result").recommend([3]), np.random.default_rng(0)
    for _ in range(20):
        previous_mtime, process = (tmp_path / "result").stat().st_mtime_ns, start_job("save", None, tmp_path)
        while process.is_alive() and (tmp_path / "result").stat().st_mtime_ns == previous_mtime:
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert sr.load_model(tmp_path / "result").recommend([3]).equals(expected)


def test_run_all_shares_a_cache_between_concurrent_processes(start_job, ratings, tmp_path):
    single, *concurrent = (start_job("study", ratings, tmp_path / name) for name in ("alone", "both", "both"))
    expected = wait_for_result(single, tmp_path / "alone")
    assert [wait_for_result(each, tmp_path / "both") for each in concurrent] == [expected] * 2
