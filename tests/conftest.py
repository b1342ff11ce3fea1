import sys

import numpy as np
import pandas as pd
import pytest

import seqrec_lib as sr
from seqrec_lib import cli
from seqrec_lib.datasets.synthetic import simulate_clicks


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQREC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SEQREC_DATA", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def clicks():
    return sr.read_log(simulate_clicks(sessions=3000, shelves=5))


@pytest.fixture(scope="session")
def ratings_frame():
    """Users pick, and like, the films near their own taste in a planted two-dimensional space."""
    rng = np.random.default_rng(0)
    films = rng.normal(size=(80, 2))
    rows = []
    for user in range(200):
        liking = films @ rng.normal(size=2)
        watched = rng.permutation(np.argsort(-liking - rng.gumbel(size=80))[: rng.integers(15, 35)])
        stars = np.clip(np.rint(2.5 + 0.8 * liking[watched] + rng.normal(0, 0.3, len(watched))), 1, 5)
        times = np.sort(rng.choice(10**6, len(watched), replace=False))
        rows += zip([user] * len(watched), watched, times, stars, strict=True)
    return pd.DataFrame(rows, columns=["user", "item", "time", "rating"])


@pytest.fixture(scope="session")
def ratings(ratings_frame):
    return sr.read_log(ratings_frame)


@pytest.fixture
def seqrec(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["seqrec", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr().out

    return call


@pytest.fixture
def file(ratings_frame, tmp_path):
    ratings_frame.to_csv(tmp_path / "ratings.csv", index=False)
    return tmp_path / "ratings.csv"
