"""The default models on the test sets that others report on: python -m benchmarks.leaderboard

Each run gets one thread, so that its figures do not depend on the concurrency. Runs are cached.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import seqrec_lib as sr
from seqrec_lib.evaluation.bootstrap import compute_difference, compute_interval
from seqrec_lib.evaluation.run_cache import RunSpec, run_all
from seqrec_lib.models.base import Model
from seqrec_lib.report.labels import get_label
from seqrec_lib.runtime.atomic_write import write_atomically
from seqrec_lib.runtime.paths import PROJECT

FUSION = sr.RALST()
# The heads are fitted independently, so omitting the stars head changes no ranking.
RANKING_FUSION = sr.RALST(long_term=sr.LFM(feedback="implicit"))
LOO_METRICS = ("ndcg@10", "hr@10")  # leave-one-out
PAPER_METRICS = ("ndcg@10", "rmse", "preference_rmse")
SESSION_METRICS = ("recall@20", "mrr@20")
COLUMNS = ["RA_LST", "RA_LST, two members", "GRU4Rec", "SASRec", "LFM", "Rules", "Item-kNN"]


@dataclass(frozen=True)
class Entry:
    data: str
    protocol: str
    ties: str
    model: Model
    metrics: tuple[str, ...]
    seed_count: int = 3
    is_order_only: bool = False

    def list_runs(self) -> list[RunSpec]:
        log = sr.load_dataset(self.data, self.ties)
        if self.is_order_only:
            log = replace(log, rating=None, time=log.position, has_timestamps=False)
        return [
            RunSpec.on_test(replace(self.model, seed=seed), log, self.protocol)
            for seed in range(self.seed_count)
        ]


ENTRIES = [
    Entry("ml-1m", "leave-one-out", "file", RANKING_FUSION, LOO_METRICS),
    Entry("ml-1m", "leave-one-out", "auto", RANKING_FUSION, LOO_METRICS, seed_count=1),
    Entry("ml-1m", "leave-one-out", "file", RANKING_FUSION, LOO_METRICS, seed_count=1, is_order_only=True),
    Entry("ml-1m", "leave-one-out", "file", sr.SASRec(feedback="implicit"), LOO_METRICS),
    Entry("ml-1m", "leave-one-out", "auto", sr.SASRec(feedback="implicit"), LOO_METRICS, seed_count=1),
    Entry("ml-1m", "paper", "file", FUSION, PAPER_METRICS),
    Entry("ml-1m", "paper", "auto", FUSION, PAPER_METRICS),
    Entry("netflix-small", "paper", "auto", FUSION, PAPER_METRICS),
    Entry("yoochoose-100k", "sessions", "auto", FUSION, SESSION_METRICS),
    *(
        Entry(data, "paper", "auto", FUSION, PAPER_METRICS, seed_count=1)
        for data in ("ml-100k", "ml-latest-small")
    ),
]


def iter_rows(entry: Entry, results: list[sr.Result]) -> Iterator[dict[str, Any]]:
    """Yield a row per model and metric. `lead` is the paired difference of the fusion and a member."""
    facts = results[0].facts
    test_set = {"data": entry.data, "protocol": entry.protocol, "ties": facts["ties"]}
    test_set |= {"inputs": "order only" if entry.is_order_only else "all", "seeds": len(results)}
    for runs in [results, *([each.members[role] for each in results] for role in results[0].members)]:
        for metric in filter(runs[0].metrics.__contains__, entry.metrics):
            row = test_set | {"model": get_label(runs[0].facts["model"]), "metric": metric}
            row |= compute_interval(runs, metric)._asdict()
            row["by_seed"] = " ".join(f"{each.metrics[metric]:.4f}" for each in runs)
            if runs is results:
                yield row | {"fit_seconds": round(max(each.facts["fit_seconds"] for each in runs))}
            else:
                lead, low, high = compute_difference(results, runs, metric)
                yield row | {"lead": lead, "lead_low": low, "lead_high": high}


def format_markdown(table: pd.DataFrame) -> str:
    """Return a row per test set and metric. † marks a member that the fusion does not significantly beat."""
    table = table[~table["metric"].isin(["hr@10", "preference_rmse"])]
    is_outperformed = (table["lead_high"] < 0).where(table["metric"] == "rmse", table["lead_low"] > 0)
    cells = table["value"].map("{:.4f}".format) + np.where(table["lead"].notna() & ~is_outperformed, "†", "")
    ties = table["ties"].map({"file": "file ties", "shuffle": "shuffled"})
    test_label = (
        table["protocol"] + ", " + ties + np.where(table["inputs"] == "all", "", ", " + table["inputs"])
    )
    row_keys = [
        table["data"].map(get_label),
        test_label,
        table["metric"].map(get_label),
        table["seeds"].astype(str),
    ]
    wide = cells.groupby([*row_keys, table["model"]], sort=False).first().unstack(sort=False, fill_value="")
    wide = wide.reindex(columns=COLUMNS, fill_value="").reset_index()
    wide.columns = ["Data", "Test set", "Metric", "Seeds", *COLUMNS]
    return wide.to_markdown(index=False, disable_numparse=True) + "\n"


def main(
    jobs: Annotated[int, typer.Option(help="Runs at a time. Each needs up to 2 GB.")] = os.cpu_count() or 1,
    cluster: Annotated[
        str | None, typer.Option(help="A Dask scheduler's address, in place of local jobs.")
    ] = None,
    output_directory: Annotated[Path, typer.Option("--out")] = PROJECT / "data" / "results",
) -> None:
    all_results = iter(
        run_all([run for entry in ENTRIES for run in entry.list_runs()], sr.Workers(jobs, cluster))
    )
    results = [list(islice(all_results, entry.seed_count)) for entry in ENTRIES]
    table = pd.DataFrame(row for pair in zip(ENTRIES, results, strict=True) for row in iter_rows(*pair))
    write_atomically(
        output_directory / "leaderboard.csv",
        table.to_csv(index=False, float_format="%.5g", lineterminator="\n"),
    )
    write_atomically(output_directory / "leaderboard.md", format_markdown(table))
    print(format_markdown(table))


if __name__ == "__main__":
    typer.run(main)
