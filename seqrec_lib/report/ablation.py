"""The steps from the published RA_LST to the default one, and the gain of each."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from seqrec_lib import GRU4Rec, Log, Result
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.evaluation.bootstrap import compute_difference, select_users
from seqrec_lib.models.fusion.ralst import RALST
from seqrec_lib.report.labels import get_label


def build_ablation_steps(log: Log, published: RALST, tuned: RALST) -> dict[str, RALST]:
    """Return models that each add one change to the previous one. Omit changes with no effect on `log`."""
    order_only = GRU4Rec(read_ratings=False, read_times=False, spare_seen=False, horizon=1)
    model = replace(tuned, long_term=published.long_term, short_term=order_only, mixing="sgd")
    steps = {"As published": published, "GRU: default network and training": model}
    changes: list[tuple[str, bool, dict[str, Any]]] = [
        ("GRU: seen items are no negatives", not log.repeats, {"spare_seen": True}),
        ("GRU: reads ratings and times", True, {"read_ratings": True, "read_times": True}),
        ("GRU: looks further ahead", select_protocol(log) == "paper", {"horizon": None}),
    ]
    for name, has_effect, change in changes:
        model = replace(model, short_term=replace(model.short_term, **change))
        steps |= {name: model} if has_effect else {}
    pair = replace(tuned, rules=None, knn=None)
    return steps | {
        "LFM: default, with Bayesian stars": replace(tuned, mixing="sgd"),
        "θ: fitted to rank": replace(pair, mixing="constant"),
        "θ: a gate": replace(pair, mixing="gate"),
        "A correction": pair,
        "Rules and item-kNN join": tuned,
    }


def compute_step_gains(results: dict[str, Result], metrics: list[str]) -> pd.DataFrame:
    """Return, per step and metric, the value and its change from the previous step with a 95% interval."""
    rows, previous = [], None
    for step, result in results.items():
        for metric in metrics:
            change = compute_difference(result, previous, metric) if previous else [np.nan] * 3
            rows.append((result.facts["data"], step, metric, result.metrics[metric], *change))
        previous = result
    return pd.DataFrame(rows, columns=["data", "step", "metric", "value", "change", "low", "high"])


def format_step_gains(gains: pd.DataFrame) -> pd.DataFrame:
    """Format cells as "value (change)", with an asterisk where the change's interval excludes 0."""
    asterisks = np.where(gains["low"] * gains["high"] > 0, "*", "")
    changes = (gains["change"].map(" ({:+.4f}".format, na_action="ignore") + asterisks + ")").fillna("")
    cells = gains["value"].map("{:.4f}".format) + changes
    table = cells.set_axis([gains["step"], gains["metric"].map(get_label)]).unstack(sort=False)
    return table.rename_axis(index=None, columns=get_label(gains["data"].iloc[0]))


def compute_length_gains(
    results: dict[str, Result], base: str, log: Log, metric: str, bin_count: int = 5
) -> pd.DataFrame:
    """Return each result's difference from `results[base]`, per quantile bin of history length."""
    baseline = results[base]
    lengths = pd.Series(log.lengths, log.users)[baseline.users.index]
    bins = pd.qcut(lengths, bin_count, duplicates="drop") if lengths.nunique() > 1 else lengths
    rows = [
        {"data": log.name, "model": name, "metric": metric, "lengths": f"{group.min()}–{group.max()}"}
        | compute_difference(
            select_users(result, group.index), select_users(baseline, group.index), metric
        )._asdict()
        for name, result in results.items()
        if name != base
        for _, group in lengths.groupby(bins, observed=True)
    ]
    return pd.DataFrame(rows).assign(base=base)


def tabulate_gate(fusion: Result) -> pd.DataFrame:
    """Return the ranking head's θ with each gate feature one standard deviation below and above its mean."""
    table = pd.DataFrame(fusion.facts["preference_gate"], ["θ where it is low", "θ where it is high"]).T
    return table.rename(index=lambda feature: " ".join(map(get_label, feature.split())))
