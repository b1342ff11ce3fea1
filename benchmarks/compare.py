"""Compares this library with its peers: python -m benchmarks.compare PEERS_PYTHON [--only WORD]"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import pandas as pd
import typer

import seqrec_lib as sr
from benchmarks.common import (
    CORNAC_EQUIVALENT_SETTINGS,
    ITEMS_ONLY_SETTINGS,
    count_gru_flops,
    describe_machine,
    measure_matmul_rate,
    print_table,
)
from benchmarks.comparison import Runner, run_comparison
from seqrec_lib.data.splits import Split, split_log
from seqrec_lib.datasets.sources import locate_dataset

# Chosen on validation, where these settings exceed each time-to-quality threshold by a margin.
FAST_RATING_SETTINGS = ITEMS_ONLY_SETTINGS | {
    "epochs": 2,
    "learning_rate": 0.004,
    "input_dropout": 0.1,
    "hidden_dropout": 0.1,
    "averaging": 0.25,
    "negatives": 256,
}
FAST_CLICK_SETTINGS = ITEMS_ONLY_SETTINGS | {
    "input_dropout": 0.3,
    "epochs": 6,
    "learning_rate": 0.01,
    "weight_decay": 0.5,
    "lanes": 128,
    "steps": 4,
    "negatives": 1024,
}
# The best of three configurations.
CORNAC_CLICK_SETTINGS = {"dropout_p_embed": 0.5, "dropout_p_hidden": 0.2, "learning_rate": 0.08}
FACTORS, EPOCHS, LEARNING_RATE, L2, INIT_SCALE = 100, 20, 0.01, 0.05, 0.01


@dataclass(frozen=True)
class Comparison:
    name: str
    split: Split
    metrics: list[str]
    runners: list[Runner]  # ours first
    flops: float = 0  # of our run


def build_gru_comparison(
    name: str,
    split: Split,
    metrics: list[str],
    our_settings: dict,
    cornac_settings: dict,
    cornac_run_count: int = 3,
) -> Comparison:
    runners = [
        Runner("ours", "ours.prepare_ranking", {"model": "GRU4Rec", "device": "cpu", **our_settings}),
        Runner("Cornac", "peers.prepare_cornac_gru4rec", cornac_settings, cornac_run_count),
    ]
    return Comparison(name, split, metrics, runners, count_gru_flops(sr.GRU4Rec(**our_settings), split.train))


def iter_comparisons() -> Iterator[Comparison]:
    movielens = sr.load_dataset("ml-1m", ties="file")
    clicks = split_log(sr.load_dataset("yoochoose-100k"), "sessions")
    leave_one_out, paper, ndcg = (
        split_log(movielens, "leave-one-out"),
        split_log(movielens, "paper"),
        ["ndcg@10"],
    )
    small_split = split_log(movielens.select_events(movielens.user < 600), "leave-one-out")
    for name, split, lanes in (
        ("GRU4Rec epoch, 256 lanes", leave_one_out, 256),
        ("GRU4Rec epoch, 32 lanes, 600 users", small_split, 32),
    ):
        yield build_gru_comparison(
            name,
            split,
            ndcg,
            CORNAC_EQUIVALENT_SETTINGS | {"lanes": lanes},
            {"batch_size": lanes, "n_epochs": 1},
        )
    yield build_gru_comparison(
        "Time to quality, ML-1M",
        leave_one_out,
        ndcg,
        FAST_RATING_SETTINGS,
        {"batch_size": 256, "n_epochs": 8},
        cornac_run_count=1,
    )
    cornac = {"batch_size": 256, "n_epochs": 10, **CORNAC_CLICK_SETTINGS}
    yield build_gru_comparison(
        "Time to quality, YOOCHOOSE 100k", clicks, ["recall@20", "mrr@20"], FAST_CLICK_SETTINGS, cornac
    )

    lfm, example_count = {"factors": FACTORS, "epochs": EPOCHS, "device": "cpu"}, len(paper.train) * EPOCHS
    mf = {"k": FACTORS, "max_iter": EPOCHS, "learning_rate": LEARNING_RATE, "lambda_reg": L2}
    svd = {
        "n_factors": FACTORS,
        "n_epochs": EPOCHS,
        "lr_all": LEARNING_RATE,
        "reg_all": L2,
        "init_std_dev": INIT_SCALE,
    }
    rating_runners = [
        Runner(
            "ours",
            "ours.prepare_rating_prediction",
            lfm | {"learning_rate": LEARNING_RATE, "l2": L2, "init_scale": INIT_SCALE},
        ),
        Runner("Cornac MF, no seed", "peers.prepare_cornac_mf", mf),
        Runner("Cornac MF, seeded", "peers.prepare_cornac_mf", mf | {"seed": 0}),
        Runner("Surprise SVD", "peers.prepare_surprise_svd", svd),
    ]
    yield Comparison("LFM on ratings", paper, ["rmse"], rating_runners, 8 * FACTORS * example_count)
    bpr = {"factors": FACTORS, "iterations": EPOCHS}
    ranking_runners = [
        Runner("ours", "ours.prepare_ranking", lfm | {"model": "LFM", "negatives": 1}),
        Runner("implicit BPR", "peers.prepare_implicit_bpr", bpr),
    ]
    yield Comparison(
        "LFM on implicit feedback", paper, ndcg, ranking_runners, 2 * 8 * FACTORS * example_count
    )
    top_ten_runners = [
        Runner("ours", "ours.prepare_top_ten", lfm | {"epochs": 2}),
        Runner("implicit", "peers.prepare_implicit_top_ten", bpr | {"iterations": 2}),
    ]
    pair_count = len(paper.train.users) * len(paper.train.items)
    yield Comparison("Top 10 for all users", paper, [], top_ten_runners, 2 * FACTORS * pair_count)

    rules = {"max_length": 3, "min_support": 2}
    mining_runners = [
        Runner("ours", "ours.prepare_mining", rules),
        Runner("prefixspan", "peers.prepare_prefixspan", rules),
    ]
    yield Comparison("Mining rules, YOOCHOOSE 100k", clicks, ["patterns"], mining_runners)
    path = {"path": str(locate_dataset("ml-1m") / "ratings.dat")}
    yield Comparison(
        "Reading ML-1M",
        paper,
        [],
        [Runner("ours", "ours.prepare_reading"), Runner("pandas", "peers.prepare_pandas_reading", path)],
    )


def main(
    peers_python: Annotated[str, typer.Argument(help="The Python that has the packages of peers.txt.")],
    only: Annotated[str, typer.Option(help="Run only the jobs with this in their name.")] = "",
) -> None:
    matmul_rate, rows = measure_matmul_rate(), []
    for comparison in (each for each in iter_comparisons() if only in each.name):
        print(comparison.name, file=sys.stderr)
        ours, *peers = run_comparison(comparison.runners, comparison.split, comparison.metrics, peers_python)
        share = f"{comparison.flops / ours['seconds'] / matmul_rate:.0%}" if comparison.flops else ""
        rows.append({"job": comparison.name, **ours, "share": share})
        rows += [peer | {"ratio": f"**{peer['seconds'] / ours['seconds']:.1f}x**"} for peer in peers]
    headings = {"job": "Job", "runner": "Runner", "seconds": "Seconds", "ratio": "Our speed-up"}
    headings |= {"megabytes": "Peak MB", "quality": "Quality on test", "share": "Share of product rate"}
    print(f"{describe_machine()}; matrix products reach {matmul_rate / 1e9:.0f} GFLOP/s.\n")
    print_table(pd.DataFrame(rows)[list(headings)].rename(columns=headings))


if __name__ == "__main__":
    typer.run(main)
