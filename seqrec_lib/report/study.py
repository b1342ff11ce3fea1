"""`Study`: a notebook's data, cached runs and output files under one profile."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from seqrec_lib import GRU4Rec, Log, Result, Workers, load_dataset
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import InsufficientDataError
from seqrec_lib.datasets.sources import open_log
from seqrec_lib.evaluation.run_cache import RunSpec, fit_cached, run_all, select_best_models
from seqrec_lib.io.export import escape_formulas
from seqrec_lib.models.base import Model
from seqrec_lib.models.factors.lfm import LFM
from seqrec_lib.models.iterative import IterativeModel
from seqrec_lib.report.claims import format_verdicts
from seqrec_lib.report.labels import get_label
from seqrec_lib.report.plots import apply_theme
from seqrec_lib.report.profiles import get_profile
from seqrec_lib.report.subsets import drop_outlier_histories, sample_histories, select_top_items
from seqrec_lib.report.user_log import describe_user_log, format_fit_arguments, read_user_log
from seqrec_lib.report.widgets import to_image
from seqrec_lib.runtime.atomic_write import atomic_write, write_atomically
from seqrec_lib.runtime.paths import COMMITTED_RESULTS, get_working_directory


class Study:
    """Loads a profile's logs, runs models through the cache, and writes tables and figures.

    `data` replaces the profile's logs: a path, a data set's name, or the keywords of `open_log`.
    With `redraw`, `load_table` reads the committed results of the `paper` profile and trains nothing.
    """

    def __init__(
        self,
        profile: str,
        output_directory: str | Path | None,
        device: str,
        data: str | Path | list[str | Path] | dict[str, Any] | None = None,
        workers: int | str = 1,
        redraw: bool = False,
    ) -> None:
        self.redraw = redraw and data is None
        self.name = "paper" if self.redraw else profile
        self.profile, self.device = get_profile(self.name), device
        self.data = data if data is None or isinstance(data, dict) else {"data": data}
        self.workers = Workers(cluster=workers) if isinstance(workers, str) else Workers(workers)
        name = f"own-{self.logs[0].digest[:8]}" if data else "redrawn" if self.redraw else self.name
        self.output_directory = Path(output_directory or get_working_directory() / "out" / name)
        self.results_directory = self.output_directory / "data" / "results"
        apply_theme()
        pd.set_option("display.max_colwidth", 100, "display.html.use_mathjax", False)

    def __repr__(self) -> str:
        return "Study()"  # a saved notebook must contain no path or memory address

    def _repr_markdown_(self) -> str:
        if self.data:
            return describe_user_log(self.logs[0], self.name)
        ratings = " and ".join(map(get_label, self.profile.ratings))
        data = f"Ratings: {ratings}. Clicks: {get_label(self.profile.clicks)}."
        origin = "are redrawn from the committed results of" if self.redraw else "come from"
        return f"*These outputs {origin} the `{self.name}` profile. {data}*"

    @cached_property
    def logs(self) -> list[Log]:
        """The complete logs: the ratings and then the clicks, or only the user's log."""
        if self.data:
            return [read_user_log(self.data)]
        return [load_dataset(name) for name in (*self.profile.ratings, self.profile.clicks)]

    @cached_property
    def ratings(self) -> list[Log]:
        return [self.clicks] if self.data else self.logs[:-1]

    @cached_property
    def clicks(self) -> Log:
        return self.sample_for_grids(self.logs[-1])

    @property
    def fit_arguments(self) -> list[str]:
        return format_fit_arguments(self.data or {"data": self.logs[0].name}, select_protocol(self.logs[0]))

    def sample_for_grids(self, log: Log) -> Log:
        log = select_top_items(drop_outlier_histories(log), self.profile.grid_item_count)
        return sample_histories(log, self.profile.grid_event_count)

    def sample_for_checks(self, log: Log) -> Log:
        """Return the subset for the ablation and the supplementary checks. A user's log is not reduced."""
        return sample_histories(log, None if self.data else self.profile.check_event_count)

    def read_with_other_ties(self, log: Log) -> Log:
        """Read one of `logs` again, with the other order of tied timestamps."""
        options = (self.data or {"data": log.name}) | {"ties": "shuffle" if log.ties == "file" else "file"}
        return replace(open_log(**options), name=log.name, protocol=log.protocol)

    def filter_metrics(self, *names: str) -> list[str]:
        """Return `names`, without the rating metrics if the data has no ratings."""
        has_ratings = not self.data or self.logs[0].rating is not None
        return [name for name in names if has_ratings or name not in ("rmse", "stars_theta")]

    def build_gru_candidates(self, **settings: Any) -> list[Model]:
        return [GRU4Rec(**point | settings) for point in self.profile.gru_grid]

    def build_lfm_candidates(self, **settings: Any) -> list[Model]:
        return [LFM(feedback="implicit", **point | settings) for point in self.profile.lfm_grid]

    def fit_model(self, model: Model, log: Log) -> Model:
        """Return a copy of `model` that is fitted to the whole log, from the cache if possible."""
        return fit_cached(replace(model, device=self.device), log)

    def run_all[K](self, runs: Mapping[K, RunSpec]) -> dict[K, Result]:
        on_device = [run._replace(model=replace(run.model, device=self.device)) for run in runs.values()]
        return dict(zip(runs, run_all(on_device, self.workers), strict=True))

    def evaluate_models[K](self, models: Mapping[K, Model], log: Log, **options: Any) -> dict[K, Result]:
        """Score each model on the test set. `options` are those of `evaluate`."""
        return self.run_all({key: RunSpec.on_test(model, log, **options) for key, model in models.items()})

    def evaluate_model(self, model: Model, log: Log) -> Result:
        return self.evaluate_models({0: model}, log)[0]

    def select_best[K](
        self, candidates: Mapping[K, Sequence[Model]], log: Log, protocol: str | None = None
    ) -> dict[K, Model]:
        """Return, per group of candidates, the one with the highest validation NDCG@10."""
        groups = [[self._to_ranking_model(model, log) for model in group] for group in candidates.values()]
        return dict(zip(candidates, select_best_models(groups, log, protocol, self.workers), strict=True))

    def evaluate_best[K](
        self,
        candidates: Mapping[K, Sequence[Model]],
        log: Log,
        protocol: str | None = None,
        seed_count: int = 0,
    ) -> dict[K, list[Result]]:
        """Score the output of `select_best` on the test set, per seed. seed_count=0 takes the profile's."""
        models = {
            (name, seed): replace(best, seed=seed)
            for name, best in self.select_best(candidates, log, protocol).items()
            for seed in range(
                (seed_count or self.profile.seed_count) if isinstance(best, IterativeModel) else 1
            )
        }
        return group_seeds(self.evaluate_models(models, log, protocol=protocol))

    def _to_ranking_model(self, model: Model, log: Log) -> Model:
        has_rating_head = isinstance(model, IterativeModel) and log.rating is not None
        changes: dict[str, Any] = {"feedback": "implicit"} if has_rating_head else {}
        return replace(model, device=self.device, **changes)

    def check_expectation(self, holds: bool) -> None:
        """Assert a known property of the profile's data. A user's log is exempt."""
        assert holds or self.data, f"The results contradict a known property of profile={self.name!r}."

    @contextmanager
    def skip_on_insufficient_data(self) -> Iterator[None]:
        """Display the reason, instead of raising, if a user's log is too small for the block."""
        try:
            yield
        except InsufficientDataError as error:
            if not self.data:
                raise
            display(Markdown(f"*This is left out. {error}*"))

    def load_table(self, name: str, measure: Callable[["Study"], pd.DataFrame] | None = None) -> pd.DataFrame:
        """Return a saved table, or an empty one if there is none. `measure` computes and saves it first."""
        if self.redraw:
            self.save_text(f"{name}.csv", (COMMITTED_RESULTS / f"{name}.csv").read_text(encoding="utf-8"))
        elif measure:
            self.save_table(name, measure(self))
        path = self.results_directory / f"{name}.csv"
        return pd.read_csv(path, dtype={"data": str}) if path.exists() else pd.DataFrame()

    def save_table(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        text = escape_formulas(table).to_csv(index=False, float_format="%.6g", lineterminator="\n")
        self.save_text(f"{name}.csv", text)
        return table

    def save_claims(self, topic: str, *claims: pd.DataFrame) -> Markdown:
        return Markdown(format_verdicts(self.save_table(f"claims_{topic}", pd.concat(claims))))

    def save_text(self, name: str, text: str) -> str:
        write_atomically(self.results_directory / name, text)
        return text

    def save_figure(self, name: str, figure: Figure) -> Image:
        """Write a PNG and a PDF, and return the PNG for display."""
        path = self.output_directory / "figures" / f"{name}.png"
        with atomic_write(path) as png, atomic_write(path.with_suffix(".pdf")) as pdf:
            figure.savefig(png, dpi=150)
            figure.savefig(pdf, metadata={"CreationDate": None})
        return to_image(figure, path.read_bytes())


def group_seeds[K](results: Mapping[tuple[K, int], Result]) -> dict[K, list[Result]]:
    """Convert results keyed by (name, seed) to a list per name."""
    return {name: [result for key, result in results.items() if key[0] == name] for name, _ in results}
