"""The runs that several notebooks share, and the tables of notebook 07."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from seqrec_lib import GRU4Rec, ItemKNN, Log, Popularity, Result, SequentialRules
from seqrec_lib.data.protocols import select_protocol
from seqrec_lib.data.splits import InsufficientDataError
from seqrec_lib.evaluation.beyond_accuracy import evaluate_beyond_accuracy
from seqrec_lib.evaluation.bootstrap import compute_contrast, select_users
from seqrec_lib.evaluation.run_cache import RunSpec
from seqrec_lib.models.base import Model
from seqrec_lib.models.factors.lfm import LFM
from seqrec_lib.models.fusion.ralst import RALST
from seqrec_lib.report import table1
from seqrec_lib.report.ablation import build_ablation_steps
from seqrec_lib.report.advice import format_overrides
from seqrec_lib.report.claims import AS_CLAIMED, judge_claim, judge_epoch_lead, judge_superiority
from seqrec_lib.report.labels import get_label
from seqrec_lib.report.study import Study, group_seeds
from seqrec_lib.report.subsets import can_split, can_split_by_time, shuffle_histories
from seqrec_lib.report.tables import expand_members, tabulate_curves, tabulate_metrics

PUBLISHED, TUNED = "as published", "tuned"
RMSE_BY_CLAIM_SUFFIX = {"a": "preference_rmse", "b": "rmse"}
PUBLISHED_NDCG_LEAD, PUBLISHED_RMSE_LEAD = 0.015, 0.116  # the only figures in our copy of the paper
FILE_TIES, SHUFFLED_TIES = "tied times in file order", "tied times shuffled"
SHUFFLED, TIME_SPLIT = "whole histories shuffled", "global time split"


def build_counting_candidates(model_class: Callable[..., Model], log: Log, **settings: Any) -> list[Model]:
    """Return the search grid of rules and item-kNN. Long histories get a slower decay."""
    decays = (0.3, 0.6) if log.has_short_histories else (0.6, 0.9)
    return [model_class(decay=decay, shrink=shrink, **settings) for decay in decays for shrink in (10, 40)]


def get_replication_log(study: Study) -> Log:
    """Return the ratings log on which the experiments on clicks are repeated with `leave-one-out`."""
    log = study.sample_for_checks(study.ratings[0])
    if not can_split(log, "leave-one-out"):
        raise InsufficientDataError("The histories are too short to hold out their last two events.")
    return log


def replicate_on_ratings(study: Study, variants: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Evaluate GRU4Rec variants on the replication log, with few epochs, one seed and a smaller grid."""
    epochs, log = study.profile.replication_epochs, get_replication_log(study)
    candidates = {
        name: study.build_gru_candidates(epochs=epochs, **settings)[-2:]
        for name, settings in variants.items()
    }
    return study.evaluate_best(candidates, log, "leave-one-out", seed_count=1)


def build_fusion_runs(study: Study, block: str) -> dict[str, RunSpec]:
    """Return a run of RA_LST with seed 0 for each ratings log, keyed by the log's label."""
    return {get_label(log.name): _build_fusion_run(study, block, log) for log in study.ratings}


def build_ablation_runs(study: Study, log: Log) -> dict[str, RunSpec]:
    log = study.sample_for_checks(study.sample_for_grids(log))
    published = RALST.published(epochs=study.profile.published_epochs)
    steps = build_ablation_steps(log, published, RALST(epochs=study.profile.tuned_epochs))
    return {step: RunSpec.on_test(model, log) for step, model in steps.items()}


def fill_cache(study: Study, *batches: Mapping[Any, RunSpec]) -> None:
    """Run all batches as one, largest log first, so that no worker idles at the end of a batch."""
    runs = sorted((run for batch in batches for run in batch.values()), key=lambda run: -len(run.log))
    study.run_all(dict(enumerate(runs)))


def fill_results_cache(study: Study) -> None:
    """Fill the cache with the runs of notebook 07, unless it is redrawn."""
    if not study.redraw:
        batches = [_build_time_runs(study), _build_curve_runs(study), _build_table1_runs(study)]
        for log in _get_checked_logs(study):
            batches += [_build_order_runs(study, log), _build_audit_runs(study, log)]
        fill_cache(study, *batches)


def measure_table1(study: Study) -> pd.DataFrame:
    results = group_seeds(study.run_all(_build_table1_runs(study)))
    return pd.concat(table1.build_rows(block, runs) for (block, _), runs in results.items())


def measure_test_curves(study: Study) -> pd.DataFrame:
    return pd.concat(
        tabulate_curves(expand_members(runs), "test", seed_count=None).assign(block=block)
        for block, runs in group_seeds(study.run_all(_build_curve_runs(study))).items()
    )


def judge_fusion_claims(study: Study) -> pd.DataFrame:
    """Return the verdicts on C8 to C10. The tuned fusion is judged on its two-member variant."""
    fusions = {PUBLISHED: "RA_LST", TUNED: "RA_LST, two members"}
    setups = {PUBLISHED: AS_CLAIMED, TUNED: TUNED}
    finals, curves, time_split = (
        group_seeds(study.run_all(build(study)))
        for build in (_build_table1_runs, _build_curve_runs, _build_time_runs)
    )
    rmses = {suffix: rmse for suffix, rmse in RMSE_BY_CLAIM_SUFFIX.items() if study.filter_metrics(rmse)}
    cases = [
        (block, setups[block], [runs for key, runs in finals.items() if key[0] == block]) for block in fusions
    ]
    if time_split:
        cases.append((PUBLISHED, "time split", list(time_split.values())))
    claims = []
    leads = {"C9": ("ndcg@10", "above the GRU's", "GRU4Rec", PUBLISHED_NDCG_LEAD)}
    for suffix, rmse in rmses.items():
        leads[f"C10{suffix}"] = rmse, "below LFM's", "LFM", PUBLISHED_RMSE_LEAD
        text = f"RA_LST has higher NDCG and lower {get_label(rmse)} than both members"
        for block, setup, runs_per_log in cases:
            contrasts = [
                judge_superiority(expand_members(runs), fusions[block], member, ["ndcg@10", rmse])
                for runs in runs_per_log
                for member in ("LFM", "GRU4Rec")
            ]
            claims.append(judge_claim(f"C8{suffix}", text, *contrasts, setup=setup))
    for claim_id, (metric, relation, member, lead) in leads.items():
        text = f"Its {get_label(metric)} is {relation} at every epoch, by {lead} on average"
        for block, runs in curves.items():
            rows = judge_epoch_lead(expand_members(runs), fusions[block], member, metric, lead)
            claims.append(judge_claim(claim_id, text, rows, setup=setups[block]))
    return pd.concat(claims)


def measure_order_scores(study: Study) -> pd.DataFrame:
    """Return the NDCG@10 of the fusion and of each member, per log and order condition."""
    roles = ("long_term", "knn", "rules", "short_term", "pair")
    return pd.concat(
        tabulate_metrics(expand_members(fusion, roles), ["ndcg@10"]).assign(condition=condition)
        for log in _get_checked_logs(study)
        for condition, fusion in study.run_all(_build_order_runs(study, log)).items()
    )


def measure_order_contrasts(study: Study) -> pd.DataFrame:
    runs = (_build_order_runs(study, log) for log in _get_checked_logs(study))
    return pd.concat(map(compute_order_contrasts, map(study.run_all, runs)))


def build_order_conditions(fusion: Model, log: Log, other_ties: Log) -> dict[str, RunSpec]:
    """Return a run per order condition. `other_ties` is `log` read with the other tie order."""
    other_ties = log if other_ties.digest == log.digest else other_ties
    file_ties, shuffled_ties = (log, other_ties) if log.ties == "file" else (other_ties, log)
    logs = {FILE_TIES: file_ties, SHUFFLED_TIES: shuffled_ties, SHUFFLED: shuffle_histories(log)}
    runs = {condition: RunSpec.on_test(fusion, variant) for condition, variant in logs.items()}
    return runs | ({TIME_SPLIT: RunSpec.on_test(fusion, log, "time")} if can_split_by_time(log) else {})


def compute_order_contrasts(results: Mapping[str, Result]) -> pd.DataFrame:
    """Return the effect of each shuffle on the fusion, and per condition the gains of the GRU and fusion."""
    original = FILE_TIES if results[SHUFFLED].facts["ties"] == "file" else SHUFFLED_TIES
    rows = []
    for question, a, b in [("ties", SHUFFLED_TIES, FILE_TIES), ("order", SHUFFLED, original)]:
        common_users = results[a].users.index.intersection(results[b].users.index)
        paired = {condition: select_users(results[condition], common_users) for condition in (a, b)}
        rows.append({"question": question, "condition": a} | compute_contrast(paired, a, b, "ndcg@10"))
    for condition, fusion in results.items():
        for question, a, b in [("sequence", "GRU4Rec", "LFM"), ("fusion", "RA_LST, two members", "GRU4Rec")]:
            contrast = compute_contrast(expand_members(fusion), a, b, "ndcg@10")
            rows.append({"question": question, "condition": condition} | contrast)
    return pd.DataFrame(rows)


def measure_beyond_accuracy(study: Study) -> pd.DataFrame:
    """Return the accuracy, fit time, coverage and popularity bias of each model, fitted for ranking only."""
    tables = []
    for log in _get_checked_logs(study):
        results = study.run_all(_build_audit_runs(study, log))
        metadata = pd.DataFrame(result.facts for result in results.values())
        table = tabulate_metrics(results, ["ndcg@10", "sampled_ndcg@10", "bestsellers"])
        tables.append(table.join(metadata[["fit_seconds", "coverage", "bestseller_targets"]]))
    return pd.concat(tables)


def measure_validation_contrasts(study: Study) -> pd.DataFrame:
    """Return the contrast of each model of `measure_beyond_accuracy` with the best one, on validation."""
    log = study.logs[0]
    models = {name: run.model for name, run in _build_audit_runs(study, log).items()}
    results = study.run_all({name: RunSpec.on_validation(model, log) for name, model in models.items()})
    best = max(results, key=lambda name: results[name].metrics["ndcg@10"])
    return pd.DataFrame(
        compute_contrast(results, name, best, "ndcg@10") | {"options": format_overrides(model)}
        for name, model in models.items()
    )


def _build_fusion_run(study: Study, block: str, log: Log, seed: int = 0, by_epoch: bool = False) -> RunSpec:
    """Return a run of RA_LST, as published or tuned. With `by_epoch`, all members train equally long."""
    if block == PUBLISHED:
        model = RALST.published(epochs=study.profile.published_epochs, seed=seed)
        return RunSpec.on_test(model, log, test_curve=log is study.ratings[0])
    epochs = study.profile.plotted_epochs if by_epoch else study.profile.tuned_epochs
    return RunSpec.on_test(RALST(epochs=epochs, seed=seed), log, test_curve=epochs is not None)


def _build_table1_runs(study: Study) -> dict[Any, RunSpec]:
    return {
        ((block, log.name), seed): _build_fusion_run(study, block, log, seed)
        for block in (PUBLISHED, TUNED)
        for log in study.ratings
        for seed in range(study.profile.seed_count)
    }


def _build_curve_runs(study: Study) -> dict[Any, RunSpec]:
    return {
        (block, seed): _build_fusion_run(study, block, study.ratings[0], seed, by_epoch=True)
        for block in (PUBLISHED, TUNED)
        for seed in range(study.profile.seed_count)
    }


def _build_time_runs(study: Study) -> dict[Any, RunSpec]:
    """Return runs of the published model with protocol="time", for the logs with another default."""
    model = RALST.published(epochs=study.profile.published_epochs)
    logs = [study.sample_for_checks(log) for log in study.ratings if select_protocol(log) != "time"]
    return {(log.name, 0): RunSpec.on_test(model, log, "time") for log in logs if can_split_by_time(log)}


def _build_order_runs(study: Study, log: Log) -> dict[str, RunSpec]:
    logs = map(study.sample_for_checks, (log, study.read_with_other_ties(log)))
    return build_order_conditions(_build_ranking_fusion(study), *logs)


def _build_audit_runs(study: Study, log: Log) -> dict[str, RunSpec]:
    """Return the runs of `measure_beyond_accuracy`, in order of model complexity."""
    log, fusion = study.sample_for_checks(log), _build_ranking_fusion(study)
    candidates: dict[str, list[Model]] = {
        "Popularity": [Popularity()],
        "Rules": build_counting_candidates(SequentialRules, log, max_length=2),
        "Item-kNN": build_counting_candidates(ItemKNN, log),
        "LFM": [LFM(epochs=fusion.epochs)],
        "GRU4Rec": [GRU4Rec(epochs=fusion.epochs)],
        "RA_LST": [fusion],
    }
    return {
        name: RunSpec(evaluate_beyond_accuracy, model, log, (select_protocol(log),))
        for name, model in study.select_best(candidates, log).items()
    }


def _build_ranking_fusion(study: Study) -> RALST:
    """Return RA_LST without the rating head: the ranking is the same, and fitting takes half the time."""
    epochs = None if study.data else study.profile.tuned_epochs  # advice requires fully trained models
    return RALST(long_term=LFM(feedback="implicit"), epochs=epochs)


def _get_checked_logs(study: Study) -> list[Log]:
    return study.logs if study.data else [study.logs[0], study.logs[-1]]
