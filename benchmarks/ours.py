"""This library's jobs. The whole `fit` is timed, on a copy of the log with no cached properties."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import seqrec_lib as sr
from benchmarks.worker import Data, Job
from seqrec_lib.data.log import Queries


def _build_log(data: Data) -> sr.Log:
    return sr.read_log(pd.DataFrame({key: data[key] for key in ("user", "item", "rating") if key in data}))


def prepare_ranking(data: Data, model: str, **settings: Any) -> Job:
    log = _build_log(data)

    def compute_scores(fitted: Any) -> np.ndarray:
        item = data["query_items"]
        offsets = np.unique([*data["starts"], len(item)])
        histories = sr.Log(pd.RangeIndex(len(offsets) - 1), log.items, offsets, item, time=item)
        queries = Queries(histories, data["starts"], data["ends"])
        return fitted.create_scorer(queries)(slice(0, len(queries))).cpu().numpy()

    return Job(lambda: getattr(sr, model)(feedback="implicit", **settings).fit(replace(log)), compute_scores)


def prepare_rating_prediction(data: Data, **settings: Any) -> Job:
    log, pairs = _build_log(data), pd.DataFrame(data["pairs"], columns=["user", "item"])
    return Job(
        lambda: sr.LFM(feedback="ratings", **settings).fit(replace(log)),
        lambda fitted: fitted.predict_ratings(log, pairs),
    )


def prepare_top_ten(data: Data, **settings: Any) -> Job:
    log = _build_log(data)
    fitted = sr.LFM(feedback="implicit", **settings).fit(log)
    return Job(lambda: fitted.recommend_all(log, k=10))


def prepare_mining(data: Data, **settings: Any) -> Job:
    def list_patterns(fitted: Any) -> np.ndarray:
        rules = fitted.table().itertuples()
        return np.sort([f"{rule.antecedent} → {rule.consequent}: {rule.support}" for rule in rules])

    log = _build_log(data)
    return Job(lambda: sr.SequentialRules(max_gap=None, **settings).fit(replace(log)), list_patterns)


def prepare_reading(data: Data) -> Job:
    return Job(lambda: sr.load_dataset("ml-1m"))
