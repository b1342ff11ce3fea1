"""The `seqrec` command."""

# These load on first use, so that --help and argument errors are quick.
__lazy_modules__ = [
    "importlib.metadata",
    "pandas",
    "seqrec_lib.data.log",
    "seqrec_lib.data.protocols",
    "seqrec_lib.datasets.sources",
    "seqrec_lib.evaluation.run_cache",
    "seqrec_lib.io.export",
    "seqrec_lib.io.reader",
    "seqrec_lib.io.model_file",
    "seqrec_lib.runtime.device",
    "seqrec_lib.runtime.memory",
]

import json
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from typer import Argument, Option

import seqrec_lib as sr
from seqrec_lib.cli.arguments import (
    MODEL_HELP,
    Cluster,
    Data,
    Device,
    Jobs,
    OneModel,
    Plugins,
    Protocol,
    Published,
    ReadOptions,
    Settings,
    add_read_options,
)
from seqrec_lib.cli.overrides import build_models, import_plugins
from seqrec_lib.data.log import Log
from seqrec_lib.data.protocols import select_fit_protocol, select_protocol
from seqrec_lib.datasets.sources import open_log
from seqrec_lib.evaluation.run_cache import RunSpec, run_all
from seqrec_lib.io.export import add_titles, check_export_path, mark_fallbacks, write_lists
from seqrec_lib.io.model_file import check_model_path
from seqrec_lib.io.reader import match_titles, read_titles
from seqrec_lib.models.registry import format_error
from seqrec_lib.runtime.device import select_device
from seqrec_lib.runtime.memory import is_out_of_memory

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)


@app.callback(invoke_without_command=True)
def print_version(
    show_version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """A study of sequential recommendation."""
    if show_version:
        print(f"seqrec {version('seqrec-lib')}")
        raise typer.Exit


@app.command("study")
@add_read_options
def run_study_command(
    read_options: ReadOptions,
    profile: Annotated[
        str, Option(help="quick: small runs. paper: the real study. full: on whole data sets.")
    ] = "quick",
    data: Annotated[
        list[str] | None, Option(help="Study this file in place of the profile's data. Repeatable.")
    ] = None,
    only: Annotated[list[str] | None, Option(help="Run just this notebook, such as 06. Repeatable.")] = None,
    out: Annotated[Path | None, Option(help="The output directory.  [default: one in out/]")] = None,
    redraw: Annotated[bool, Option("--redraw", help="Draw notebook 07 from the committed results.")] = False,
    device: Device = "auto",
    jobs: Annotated[
        int | None, Option(min=1, help="Runs at a time.  [default: one per core, up to 4]")
    ] = None,
    cluster: Cluster = None,
) -> None:
    """Run the notebooks, and write their tables, their figures and a report."""
    from seqrec_lib.report.study_runner import run_study  # it needs Jupyter

    if (redraw and data) or (read_options != ReadOptions() and not data):
        raise ValueError("The options for reading a file go with --data, and --redraw goes without it.")
    if device != "auto":
        select_device(device)
    run_study(
        profile,
        out,
        only or [],
        read_options.to_keywords(data) if data else None,
        device,
        cluster or jobs,
        redraw,
    )


@app.command("evaluate")
@add_read_options
def evaluate_models(
    read_options: ReadOptions,
    data: Data,
    model: Annotated[list[str], Option(help=f"{MODEL_HELP} Repeatable.")],
    protocol: Protocol = None,
    settings: Settings = None,
    published: Published = False,
    device: Device = "auto",
    as_json: Annotated[bool, Option("--json", help="Print a JSON list and nothing else.")] = False,
    jobs: Jobs = 1,
    cluster: Cluster = None,
    plugins: Plugins = None,
) -> None:
    """Fit models on a protocol's training events, and score the held-out ones."""
    import_plugins(plugins or [])
    models = build_models(model, [f"device={device}", *(settings or [])], published)
    log = _open_and_report(data, read_options)
    if jobs > 1 or cluster:
        results = run_all(
            [RunSpec.on_test(each, log, protocol) for each in models],
            sr.Workers(jobs, cluster),
            uses_cache=False,
        )
    else:
        results = [sr.evaluate(each, log, protocol) for each in models]
    if as_json:
        print(
            json.dumps(
                [{"model": each.facts["model"], **each.metrics, **each.facts} for each in results], indent=2
            )
        )
        return
    summary = (
        "{data}, protocol {protocol}, {ties} ties: {targets:,} targets, {unknown_targets:,} unknown to "
        "training, {seen_targets:,} hidden as seen; {left_out:,} events left out"
    )
    table = pd.DataFrame([each.metrics for each in results], model)
    table["fit_seconds"] = [f"{each.facts['fit_seconds']:.1f}" for each in results]
    print(
        summary.format(**results[0].facts),
        table.to_string(float_format="{:.4f}".format, na_rep="-"),
        sep="\n\n",
    )


@app.command("fit")
@add_read_options
def fit_model(
    read_options: ReadOptions,
    data: Data,
    model: OneModel,
    out: Annotated[str, Option(help="The file to write, such as model.safetensors.")],
    protocol: Protocol = None,
    settings: Settings = None,
    published: Published = False,
    device: Device = "auto",
    plugins: Plugins = None,
) -> None:
    """Fit a model to every event, and save it. After an interruption, the same command resumes."""
    import_plugins(plugins or [])
    (unfitted,) = build_models([model], [f"device={device}", *(settings or [])], published)
    check_model_path(out)
    log = _open_and_report(data, read_options)
    protocol = protocol or select_fit_protocol(log)
    with sr.resumable():
        unfitted.fit(log, protocol).save(out)
    print(f"Saved {model}, fitted under protocol {protocol}, to {out}.")


@app.command("recommend")
@add_read_options
def recommend_items(
    read_options: ReadOptions,
    model: Annotated[Path, Argument(help="A file that `seqrec fit` wrote.")],
    items: Annotated[list[str] | None, Argument(help="A history of item ids, oldest first.")] = None,
    histories: Annotated[
        list[str] | None, Option(help="A file of events, to get a list per history. Repeatable.")
    ] = None,
    out: Annotated[str | None, Option(help="Write the lists to this .csv or .parquet file.")] = None,
    k: Annotated[int, Option("-k", min=1, help="The length of a list.")] = 10,
    exclude_seen: Annotated[
        bool | None, Option("--exclude-seen/--keep-seen", help="[default: as in training]")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="For ra-lst: each member's share of each item.")
    ] = False,
    device: Device = "auto",
    plugins: Plugins = None,
) -> None:
    """List the best next items for a history, or for each history in a file."""
    import_plugins(plugins or [])
    if bool(items) == bool(histories):
        raise ValueError("Give either item ids, or --histories with a file.")
    if out:
        if Path(out).resolve() in [Path(each).resolve() for each in histories or []]:
            raise ValueError(f"{out} is one of the inputs. Choose another output.")
        check_export_path(out)
    fitted: Any = sr.load_model(model, device)
    if explain and (histories or not hasattr(fitted, "explain")):
        raise ValueError("--explain takes an ra-lst model, and item ids as arguments.")
    if histories:
        lists = fitted.recommend_all(_open_and_report(histories, read_options), k, exclude_seen)
    else:
        lists = (fitted.explain if explain else fitted.recommend)(items, k, exclude_seen)
    titles = read_titles(read_options.titles, read_options.encoding) if read_options.titles else {}
    lists = add_titles(lists, fitted.catalogue.titles | match_titles(titles, fitted.catalogue.items))
    if not (out or histories):
        print(
            lists.to_string(index=False, float_format="{:.4f}".format)
            if len(lists)
            else "No item is left to show."
        )
        return
    write_lists(mark_fallbacks(lists), Path(out) if out else None)
    if out:
        print(f"Wrote {len(lists):,} rows to {out}.")


@app.command("tune")
@add_read_options
def tune_model(
    read_options: ReadOptions,
    data: Data,
    model: OneModel,
    minutes: Annotated[float, Option(help="How long to search. A second call continues the first.")] = 10,
    protocol: Protocol = None,
    settings: Annotated[
        list[str] | None, Option("--set", help="NAME=VALUE, to hold fixed. Repeatable.")
    ] = None,
    device: Device = "auto",
    jobs: Jobs = 1,
    cluster: Cluster = None,
    plugins: Plugins = None,
) -> None:
    """Search a model's settings on validation events. The test set is not scored."""
    import_plugins(plugins or [])
    (baseline,) = build_models([model], [f"device={device}", *(settings or [])], published=False)
    keep, log = [each.partition("=")[0] for each in settings or []], _open_and_report(data, read_options)
    protocol = protocol or select_protocol(log)
    tuning = sr.tune(baseline, log, protocol, minutes, keep, sr.Workers(jobs, cluster))
    for name, trials in tuning.trials.groupby("model", sort=False):
        given = trials[trials["as_given"]].iloc[0]
        best = trials.iloc[0] if trials["eligible"].any() else given
        metrics = given.filter(["ndcg@10", "rmse"]).dropna().index
        scores = "; ".join(
            f"{each}: {best[each]:.4f} at best, {given[each]:.4f} as given" for each in metrics
        )
        print(f"{name}. Trials: {len(trials)}. Validation {scores}")
        if not trials["eligible"].any():
            print(f"The time ran out before {name} had trained to its end once. Raise --minutes.")
    assignments = [*(settings or []), *(f"{name}={value}" for name, value in tuning.changes.items())]
    print("Best settings:", *(f"--set {each}" for each in assignments), f"--protocol {protocol}")


def _open_and_report(data: list[str], read_options: ReadOptions) -> "Log":
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the report has the same notes
        log = open_log(**read_options.to_keywords(data))
    print(log.report(), end="\n\n", file=sys.stderr)
    return log


def main() -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Note: {message}", file=sys.stderr)
            app()
    except OSError as error:
        sys.exit(f"Error: {error.strerror if error.strerror and not error.filename else error}")
    except (ValueError, FloatingPointError) as error:
        sys.exit(f"Error: {format_error(error)}")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(
            "Error: Out of memory. Use fewer jobs, a smaller model (hidden, factors), or a part of the log."
        )
