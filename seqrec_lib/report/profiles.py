"""The study's profiles: data sets, subset sizes, epoch counts and search grids."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Profile:
    ratings: tuple[str, ...]  # the columns of Table 1; the first also gets the epoch plots
    clicks: str
    seed_count: int  # per variant that a verdict depends on
    grid_event_count: int  # grid searches subsample a larger log to this size
    grid_item_count: int  # grid searches keep at most this many items
    check_event_count: int | None  # subsample size for the ablation and supplementary checks; None: all
    truncated_event_count: int  # size of the logs whose histories are truncated to one length
    published_epochs: int
    tuned_epochs: int | None  # None: early stopping on validation
    plotted_epochs: int  # of the tuned models
    replication_epochs: int  # of the GRU4Rec variants that are repeated on ratings
    gru_grid: tuple[dict[str, Any], ...]  # the settings searched for each GRU4Rec variant
    lfm_grid: tuple[dict[str, Any], ...]
    max_jobs: int = 4  # the default limit, because each job needs its own memory
    has_short_runs: bool = False  # then the jobs are whole notebooks, not runs


QUICK = Profile(
    ratings=("ml-sample",),
    clicks="simulated-clicks",
    seed_count=1,
    grid_event_count=100_000,
    grid_item_count=10_000,
    check_event_count=6_000,
    truncated_event_count=1_000,
    published_epochs=3,
    tuned_epochs=2,
    plotted_epochs=2,
    replication_epochs=2,
    gru_grid=({"hidden": 32, "negatives": 64, "lanes": 128, "learning_rate": 0.03, "weight_decay": 0.1},),
    lfm_grid=({"epochs": 8},),
    has_short_runs=True,
)
PAPER = Profile(
    ratings=("ml-1m", "netflix-small"),
    clicks="yoochoose-100k",
    seed_count=3,
    grid_event_count=1_000_000,
    grid_item_count=50_000,
    check_event_count=None,
    truncated_event_count=24_000,
    published_epochs=30,
    tuned_epochs=None,
    plotted_epochs=20,
    replication_epochs=5,
    gru_grid=tuple(
        {"learning_rate": rate, "weight_decay": decay}
        for rate, decay in ((0.003, 1), (0.003, 0.1), (0.01, 0.1))
    ),
    lfm_grid=({"l2": 0.01}, {"l2": 0.03}),
)
FULL = replace(PAPER, ratings=("ml-1m", "netflix"), clicks="yoochoose", max_jobs=1)
PROFILES = {"quick": QUICK, "paper": PAPER, "full": FULL}


def get_profile(name: str) -> Profile:
    if name not in PROFILES:
        raise ValueError(f"profile must be one of {', '.join(PROFILES)}, not {name!r}.")
    return PROFILES[name]
