"""Tables of evaluation results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from seqrec_lib import Log, Result, SequentialRules
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import split_log
from seqrec_lib.evaluation.bootstrap import Runs, compute_interval, list_results
from seqrec_lib.metrics.accuracy import aggregate_by_user, aggregate_metrics, score_targets
from seqrec_lib.models.counting.scoring import POPULARITY_WEIGHT
from seqrec_lib.report.labels import get_label


def expand_members(
    fusion: Runs, roles: Sequence[str] = ("long_term", "short_term", "pair")
) -> dict[str, Any]:
    """Return the results of the members and then of the fusion, by label. A list of seeds gives lists."""
    runs = list_results(fusion)
    groups = [*([run.members[role] for run in runs] for role in roles if role in runs[0].members), runs]
    return {get_label(group[0].facts["model"]): group[0] if fusion is runs[0] else group for group in groups}


def tabulate_metrics(results: Mapping[str, Runs], metrics: list[str]) -> pd.DataFrame:
    """Return a row per model with its data, protocol and tie order, and each metric with a 95% interval."""
    rows = []
    for name, runs in results.items():
        first = list_results(runs)[0]
        row = {"model": name, **{key: first.facts[key] for key in ("data", "protocol", "ties")}}
        for metric in filter(first.metrics.__contains__, metrics):
            row[metric], row[f"{metric}_low"], row[f"{metric}_high"] = compute_interval(runs, metric)
        rows.append(row)
    return pd.DataFrame(rows)


def format_metrics(table: pd.DataFrame) -> pd.DataFrame:
    """Format the output of `tabulate_metrics` as "value ± half the interval", indexed by data and model."""
    cells = {}
    for metric in (column.removesuffix("_low") for column in table if column.endswith("_low")):
        margins = ((table[f"{metric}_high"] - table[f"{metric}_low"]) / 2).map(" ± {:.3f}".format)
        cells[get_label(metric)] = table[metric].map("{:.3f}".format, na_action="ignore") + margins
    return pd.DataFrame(cells).fillna("").set_index([table["data"].map(get_label), table["model"]])


def add_caption(table: pd.DataFrame, log: Log) -> pd.DataFrame:
    """Round the table, and put the log's label in its corner cell."""
    return table.round(3).rename_axis(columns=get_label(log.name))


def tabulate_costs(results: Mapping[str, Runs]) -> pd.DataFrame:
    """Return each model's epoch count and fit time, validation included, as means over seeds."""
    means = {
        name: pd.DataFrame(run.facts for run in list_results(runs))[
            ["preference_epochs", "fit_seconds"]
        ].mean()
        for name, runs in results.items()
    }
    return pd.DataFrame(means).T.set_axis(["epochs", "seconds"], axis="columns").round(1)


def tabulate_curves(results: Mapping[str, Runs], part: str, seed_count: int | None = 1) -> pd.DataFrame:
    """Return the metrics per epoch on `part`, "validation" or "test". seed_count=None selects all seeds."""
    curves = [
        run.curve[run.curve["part"] == part].assign(model=name, seed=seed, data=run.facts["data"])
        for name, runs in results.items()
        for seed, run in enumerate(list_results(runs)[:seed_count])
    ]
    return pd.concat(curves, ignore_index=True).dropna(axis="columns", how="all")


def tabulate_theta(fusions: dict[str, Result]) -> pd.DataFrame:
    """Return each fusion's θ after each validation user."""
    histories = [
        pd.DataFrame({"share of users": np.linspace(0, 1, len(thetas)), head: thetas}).assign(
            model=name, data=fusion.facts["data"]
        )
        for name, fusion in fusions.items()
        for head, thetas in fusion.traces.items()
    ]
    return pd.concat(histories, ignore_index=True)


def evaluate_rule_coverage(model: SequentialRules, log: Log) -> dict[str, Any]:
    """Return the model's rule count, the share of test targets that any rule scores, and its metrics."""
    test = split_log(log, select_protocol(log))
    head, unshrunk = (
        each.fit(test.train).get_head("preference") for each in (model, replace(model, shrink=0))
    )
    rows = score_targets(head, "preference", test, model.torch_device)
    # With shrink=0, no weight is reserved for repeats, so a score above the tie-break comes from a rule.
    rule_scores = score_targets(unshrunk, "preference", test, model.torch_device)["score"]
    return {
        "data": log.name,
        "patterns": f"up to {model.max_length} items",
        "least support": model.min_support,
        "rules": len(head.patterns.last) - len(test.train.items),
        "coverage": (rule_scores > 2 * POPULARITY_WEIGHT).mean(),
        **aggregate_metrics(aggregate_by_user(rows, test)),
    }
