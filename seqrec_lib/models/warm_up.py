"""Fills Numba's cache, so that parallel processes do not each compile: python -m seqrec_lib.models.warm_up"""

from typing import Any

from seqrec_lib.datasets.synthetic import simulate_clicks
from seqrec_lib.io.reader import read_log
from seqrec_lib.models.registry import get_model_class


def compile_kernels() -> None:
    """Fit and query a tiny model of each kind."""
    clicks = simulate_clicks(sessions=100, shelves=1)
    logs = read_log(clicks), read_log(clicks.assign(rating=clicks["item"] % 5), ties="shuffle")
    settings: dict[str, Any] = {
        "item-knn": {},
        "rules": {},
        "gru4rec": {"epochs": 1},
        "lfm": {"epochs": 1},
        "ra-lst": {"epochs": 1},
    }
    for name, each in settings.items():
        for log in logs:
            get_model_class(name)(device="cpu", **each).fit(log).recommend_all(
                log.slice_histories(0, 2), exclude_seen=True
            )


if __name__ == "__main__":
    compile_kernels()
