"""The study's figures, with one theme and one colour per model."""

from collections.abc import Iterable
from textwrap import shorten
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from seqrec_lib import Log
from seqrec_lib.models.neural.lanes import PADDING, build_lane_schedule
from seqrec_lib.report.labels import get_label
from seqrec_lib.report.log_statistics import ROLES
from seqrec_lib.report.subsets import rank_by_popularity

# The Okabe–Ito palette, which is colour-blind safe.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000"]
COLOURS = {
    "GRU4Rec": PALETTE[0],
    "LFM": PALETTE[1],
    "RA_LST": PALETTE[2],
    "RA_LST, two members": "#004D38",
    "Rules": PALETTE[3],
    "Item-kNN": PALETTE[4],
    "Popularity": "#777777",
}
MARKERS = dict(zip(COLOURS, "os*P^vX", strict=True))
LINE_STYLES = ["-", "--", "-.", ":"]
FUSION_LINE_STYLES = {"RA_LST": "-.", "RA_LST, two members": ":"}


def apply_theme() -> None:
    sns.set_theme(style="whitegrid", palette=PALETTE, font="DejaVu Sans", font_scale=0.9)
    matplotlib.rcParams.update(
        {"text.parse_math": False, "axes.formatter.use_mathtext": False, "grid.color": "#e6e6e6"}
    )


def plot_lines(table: pd.DataFrame, x: str, ys: list[str], title: str, by: str = "model") -> Figure:
    """Plot a panel per column in `ys`, with a line per value of the column `by`."""
    figure, axes = _create_panels(len(ys), _format_title(title, table))
    for ax, y in zip(axes, ys, strict=True):
        _draw_lines(ax, table, x, y, by)
    return _add_legend(figure, axes[0], "right")


def plot_block_curves(curves: pd.DataFrame, metrics: list[str], title: str) -> Figure:
    """Plot metrics against epochs, with a row of panels per metric and a column per block of settings."""
    blocks = curves.groupby("block", sort=False)
    figure = Figure(figsize=(10, 0.6 + 3 * len(metrics)), layout="constrained")
    figure.suptitle(_format_title(title, curves))
    grid = figure.subplots(len(metrics), len(blocks), sharey="row", squeeze=False)
    for axes, metric in zip(grid, metrics, strict=True):
        for ax, (block, table) in zip(axes, blocks, strict=True):
            _draw_lines(ax, table, "epoch", metric, "model")
            ax.set(title=block, ylabel=get_label(metric) if ax is axes[0] else "")
    return _add_legend(figure, figure.axes[-1], "right")


def plot_length_gains(table: pd.DataFrame, title: str) -> Figure:
    """Plot the output of `compute_length_gains`, with a panel per metric."""
    figure, axes = _create_panels(table["metric"].nunique(), _format_title(title, table))
    for ax, ((metric, base), group) in zip(axes, table.groupby(["metric", "base"], sort=False), strict=True):
        for index, (name, rows) in enumerate(group.groupby("model", sort=False)):
            x, colour = np.arange(len(rows)) + 0.12 * index, _get_colour(name, index)
            ax.vlines(x, rows["low"], rows["high"], color=colour)
            ax.plot(x, rows["value"], "os"[index % 2], color=colour, label=name)
        ax.axhline(0, color="black", linewidth=0.8)
        ax.set_xticks(np.arange(len(rows)), rows["lengths"])
        ax.set(xlabel="events in the user's history", ylabel=f"{get_label(metric)} less that of {base}")
    return _add_legend(figure, axes[0], "lower", column_count=2)


def plot_intervals(table: pd.DataFrame, metrics: list[str], title: str, family: str = "GRU4Rec") -> Figure:
    """Plot the output of `tabulate_metrics`. A row that names no model gets the colour of `family`."""
    figure, axes = _create_panels(len(metrics), _format_title(title, table), height=1.3 + 0.35 * len(table))
    colours = [COLOURS.get(name.split(",")[0], COLOURS[family]) for name in table["model"]]
    for ax, metric in zip(axes, metrics, strict=True):
        ax.hlines(table["model"], table[f"{metric}_low"], table[f"{metric}_high"], colors=colours)
        ax.scatter(table[metric], table["model"], c=colours)
        ax.set(xlabel=f"{get_label(metric)}, with 95% interval", ylim=(len(table) - 0.5, -0.5))
        ax.tick_params(labelleft=ax is axes[0])
    return figure


def plot_conditions(table: pd.DataFrame, metric: str, title: str) -> Figure:
    """Plot the output of `tabulate_metrics`, with a panel per data set and a row per `condition`."""
    figure, axes = _create_panels(table["data"].nunique(), title, height=4.6)
    conditions = pd.Index(table["condition"].unique())
    for ax, (data, group) in zip(axes, table.groupby("data", sort=False), strict=True):
        for index, (name, rows) in enumerate(group.groupby("model", sort=False)):
            offset = 0.7 * ((index + 0.5) / group["model"].nunique() - 0.5)
            y = conditions.get_indexer(rows["condition"]) + offset
            ax.hlines(y, rows[f"{metric}_low"], rows[f"{metric}_high"], color=COLOURS[name])
            ax.plot(rows[metric], y, MARKERS[name], color=COLOURS[name], label=name)
        ax.set_yticks(range(len(conditions)), conditions if ax is axes[0] else [])
        ax.hlines(np.arange(1, len(conditions)) - 0.5, 0, 1, "#bbbbbb", transform=ax.get_yaxis_transform())
        ax.set(title=get_label(data), xlabel=f"{get_label(metric)}, with 95% interval", xlim=0)
        ax.set_ylim(len(conditions) - 0.5, -0.5)
        ax.grid(False, axis="y")
    return _add_legend(figure, axes[0], "lower", column_count=3)


def plot_trade_off(table: pd.DataFrame, x: str, x_label: str, title: str, scale: str = "linear") -> Figure:
    """Plot NDCG@10 against the column `x`, with a panel per data set."""
    figure, axes = _create_panels(table["data"].nunique(), title, height=4)
    for ax, (data, group) in zip(axes, table.groupby("data", sort=False), strict=True):
        for name, row in group.set_index("model").iterrows():
            ax.vlines(row[x], row["ndcg@10_low"], row["ndcg@10_high"], color=COLOURS[name])
            ax.plot(row[x], row["ndcg@10"], MARKERS[name], color=COLOURS[name], label=name, markersize=8)
        ax.set(
            title=get_label(data), xlabel=x_label, ylabel="NDCG@10, with 95% interval", xscale=scale, ylim=0
        )
        ax.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    return _add_legend(figure, axes[0], "lower", column_count=6)


def plot_distributions(logs: Iterable[Log]) -> Figure:
    """Plot the cumulative distributions of history length and of events over items."""
    figure, (left, right) = _create_panels(2, "How long histories are, and how events spread over items")
    for log, line_style in zip(logs, LINE_STYLES, strict=False):
        lengths, history_counts = np.unique(log.lengths, return_counts=True)
        sns.ecdfplot(x=lengths, weights=history_counts, ax=left, linestyle=line_style)
        shares = np.cumsum(np.sort(log.counts)[::-1]) / len(log)
        right.plot(np.arange(1, len(shares) + 1) / len(shares), shares, line_style, label=get_label(log.name))
    left.set(xscale="log", xlabel="events in a history", ylabel="share of histories up to this length")
    left.xaxis.set_major_formatter("{x:,.0f}")
    right.set(xlabel="share of items, most popular first", ylabel="share of events")
    right.legend(frameon=False, loc="lower right")
    return figure


def plot_lanes(log: Log, lanes: int) -> Figure:
    """Plot the training schedule of `log`, with a box per event and a colour per history."""
    event_indices = build_lane_schedule(log.offsets[:-1], log.offsets[1:] - 1, lanes)
    step_count, lane_count = event_indices.shape
    figure, (ax,) = _create_panels(
        1, "Toy sessions in parallel lanes (input → target)", 1.2 + 0.5 * lane_count
    )
    for (step, lane), event in np.ndenumerate(event_indices):
        if event != PADDING:
            ax.barh(lane, 0.96, 0.8, step - 0.48, color=PALETTE[log.user[event] % len(PALETTE)], alpha=0.35)
            ax.text(step, lane, " → ".join(log.items[log.item[event : event + 2]]), ha="center", va="center")
            if log.position[event] == 0:
                ax.vlines(step - 0.48, lane - 0.4, lane + 0.4, color="black", linewidth=3)
    ax.set(xlabel="step (a black bar resets the lane's state)", ylabel="lane")
    ax.set(yticks=range(lane_count), xticks=range(step_count), xlim=(-0.6, step_count - 0.4))
    ax.invert_yaxis()
    ax.grid(False)
    return figure


def plot_timeline(events: pd.DataFrame, protocol: str) -> Figure:
    """Plot the output of `build_timeline`, with a row per history."""
    title = f"The {protocol} protocol, for {events['history'].nunique()} histories"
    figure, (ax,) = _create_panels(1, _format_title(title, events), height=4)
    for role, colour, marker in zip(ROLES, ("#999999", *PALETTE[:2]), "|ox", strict=True):
        rows = events[events["role"] == role]
        ax.plot(rows["time"], rows["history"], marker, color=colour, label=role, markersize=5)
    ax.set(ylabel="history, in order of its first event", xlabel="date", yticks=[])
    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    return _add_legend(figure, ax, "right")


def plot_item_vectors(
    vectors: pd.DataFrame, log: Log, item_count: int = 300, label_count: int = 14
) -> Figure:
    """Plot the first two principal components of the most popular items' normalised vectors."""
    popular = vectors.iloc[rank_by_popularity(log)[:item_count]]
    unit_vectors = popular.to_numpy() / np.linalg.norm(popular, axis=1, keepdims=True)
    points = np.linalg.svd(unit_vectors - unit_vectors.mean(0), full_matrices=False).U[:, :2]
    points /= points.std(0)
    figure, (ax,) = _create_panels(1, f"LFM's {len(points)} most popular items: {get_label(log.name)}", 6)
    ax.scatter(*points.T, s=12, color=COLOURS["LFM"], alpha=0.6)
    labelled: list[int] = []
    background = {"color": "white", "alpha": 0.75, "pad": 0.5}
    for index, point in enumerate(points):  # in order of popularity, skipping labels that would overlap
        if len(labelled) < label_count and (abs(points[labelled] - point) > [1.5, 0.3]).any(1).all():
            labelled.append(index)
            ax.plot(*point, "k.")
            text = shorten(popular.index[index], 34, placeholder="…")
            ax.annotate(text, point, (0, 4), textcoords="offset points", ha="center", size=8, bbox=background)
    ax.set(xlabel="first principal component", ylabel="second principal component")
    ax.margins(0.15, 0.05)
    return figure


def _create_panels(panel_count: int, title: str, height: float = 3.6) -> tuple[Figure, Any]:
    figure = Figure(figsize=(7 if panel_count == 1 else 10, height), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(1, panel_count, squeeze=False)[0]


def _format_title(title: str, table: pd.DataFrame) -> str:
    return f"{title}: {'; '.join(map(get_label, table['data'].unique()))}"


def _add_legend(figure: Figure, ax: Axes, side: str, column_count: int = 1) -> Figure:
    location: Any = f"outside {side} center"
    figure.legend(*ax.get_legend_handles_labels(), loc=location, ncols=column_count, frameon=False)
    return figure


def _get_colour(name: str, index: int) -> Any:
    """Return the model's colour, darkened by `index` for a variant such as "LFM, default"."""
    model, comma = (name, "") if name in COLOURS else name.partition(",")[:2]
    if model not in COLOURS:
        return PALETTE[index % len(PALETTE)]
    return np.multiply(to_rgb(COLOURS[model]), 0.7**index) if comma else COLOURS[model]


def _draw_lines(ax: Axes, table: pd.DataFrame, x: str, y: str, by: str) -> None:
    """Draw each group's mean over seeds, and their range as a band."""
    for index, (name, rows) in enumerate(table.dropna(subset=y).groupby(by, sort=False)):
        line_style = FUSION_LINE_STYLES.get(name, LINE_STYLES[index % len(LINE_STYLES)])
        values, colour = rows.groupby(x)[y].agg(["mean", "min", "max"]), _get_colour(str(name), index)
        ax.plot(values["mean"], line_style, color=colour, label=name, linewidth=1.5)
        if len(values) < len(rows):
            ax.fill_between(values.index, values["min"], values["max"], color=colour, alpha=0.25, linewidth=0)
    ax.set(xlabel=x, ylabel=get_label(y))
    is_integer = bool((table[x] % 1 == 0).all())
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=is_integer, steps=[1, 2, 5, 10]))
