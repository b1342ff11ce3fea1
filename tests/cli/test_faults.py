"""Commands under signals, a full disk, an unwritable directory and a missing GPU."""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
import torch


def start_study(notebook, directory, *options, stderr=subprocess.DEVNULL):
    seqrec = sys.executable, "-c", "from seqrec_lib.cli import main; main()"
    return psutil.Popen(
        [*seqrec, "study", "--only", notebook, "--out", directory, *options],
        env=os.environ | {"SEQREC_CACHE": str(directory / "cache")},
        stderr=stderr,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    )


@pytest.mark.slow
def test_study_tables_are_unchanged_by_twenty_kills(tmp_path):
    def read_tables(directory):
        return {path.name: path.read_bytes() for path in directory.glob("data/results/[!.]*")}

    start_time = time.monotonic()
    assert start_study("05", tmp_path / "uninterrupted").wait() == 0
    seconds, expected = time.monotonic() - start_time, read_tables(tmp_path / "uninterrupted")
    rng, kill_count, directory = np.random.default_rng(0), 0, tmp_path / "interrupted"
    while kill_count < 20:
        study = start_study("05", directory)
        with suppress(psutil.TimeoutExpired):
            study.wait(seconds * rng.uniform(0.1, 0.7))
        if study.returncode == 0:
            assert read_tables(directory) == expected
            directory = tmp_path / f"interrupted-{kill_count}"
            continue
        assert study.returncode is None
        for process in (study, *study.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        study.wait()
        kill_count += 1
        assert read_tables(directory).items() <= expected.items()
    assert start_study("05", directory).wait() == 0 and read_tables(directory) == expected != {}


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_study_leaves_no_kernel_or_worker_after_a_signal(signal_name, tmp_path):
    study = start_study("02", tmp_path, "--jobs", "2", stderr=subprocess.PIPE)
    while study.poll() is None and not list(tmp_path.glob("cache/runs/[0-9a-f]*")):
        time.sleep(0.05)
    children = study.children(recursive=True)
    os.killpg(study.pid, signal.SIGINT) if signal_name == "SIGINT" else study.kill()

    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 120
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(children) >= 3 and not any(map(is_alive, children))
    assert "Traceback" not in study.communicate()[1] and study.returncode != 0
    assert not list(tmp_path.glob("notebooks/*"))


def test_fit_reports_a_full_disk_and_keeps_the_previous_file(seqrec, file, tmp_path):
    model_path = tmp_path / "out" / "model"
    fit = "fit", file, "--model", "item-knn", "--out", model_path
    seqrec(*fit)
    before, limits = model_path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        message, _ = seqrec(*fit, "--set", "shrink=1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message == f"Error: Cannot write {model_path}: File too large."
    assert model_path.read_bytes() == before and list(model_path.parent.iterdir()) == [model_path]


def test_commands_report_an_unwritable_directory_before_any_work(seqrec, file, monkeypatch):
    assert f"Cannot write {file / 'out'}" in seqrec("study", "--out", file / "out")[0]
    monkeypatch.setenv("SEQREC_CACHE", str(file / "cache"))
    assert "Set SEQREC_CACHE" in seqrec("fit", file, "--model", "lfm", "--out", file.with_name("model"))[0]


@pytest.mark.skipif(torch.cuda.is_available(), reason="Requires a machine without a GPU.")
def test_commands_reject_cuda_without_a_gpu(seqrec, file, tmp_path):
    for command in (
        ["study", "--out", tmp_path],
        ["evaluate", file, "--model", "lfm"],
        ["recommend", file, "a"],
    ):
        assert "finds no CUDA GPU" in seqrec(*command, "--device", "cuda")[0]
