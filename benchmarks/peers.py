"""The peer libraries' jobs. Building a peer's input data structure is not timed."""

from typing import Any

import numpy as np

from benchmarks.worker import Data, Job


def _encode_densely(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]


def prepare_cornac_gru4rec(data: Data, **settings: Any) -> Job:
    import torch
    from cornac.data import SequentialDataset
    from cornac.models import GRU4Rec

    events = list(zip(data["user"].tolist(), data["item"].tolist(), range(len(data["user"])), strict=True))
    dataset = SequentialDataset.from_sit(events, seed=0)

    @torch.no_grad()
    def compute_scores(fitted: Any) -> np.ndarray:
        """Compute `fitted.score` for all queries in one batch."""
        network = fitted.model.cpu().eval()
        item_index = np.array([*map(dataset.iid_map.get, sorted(dataset.iid_map))])
        state, lengths = torch.zeros(len(data["ends"]), fitted.layers[0]), data["ends"] - data["starts"]
        for step in range(lengths.max()):
            rows = np.flatnonzero(lengths > step)
            item = data["query_items"][data["starts"][rows] + step]
            vectors = network.Wy(torch.from_numpy(item_index[item]))
            state[rows] = network.hidden_step(vectors, [state[rows]])
        weights, biases = network.Wy.weight[item_index], network.By.weight[item_index]
        return network.score_items(state, weights, biases).numpy()

    return Job(lambda: GRU4Rec(logq=1.0, seed=0, **settings).fit(dataset), compute_scores)


def _list_rating_triples(data: Data) -> list[tuple[int, int, float]]:
    return list(zip(*(data[key].tolist() for key in ("user", "item", "rating")), strict=True))


def prepare_cornac_mf(data: Data, **settings: Any) -> Job:
    from cornac.data import Dataset
    from cornac.models import MF

    dataset = Dataset.from_uir(_list_rating_triples(data))

    def predict_ratings(fitted: Any) -> np.ndarray:
        item_index = dataset.iid_map
        return np.array(
            [fitted.score(dataset.uid_map[u], item_index[i]) if i >= 0 else np.nan for u, i in data["pairs"]]
        )

    return Job(lambda: MF(**settings).fit(dataset), predict_ratings)


def prepare_surprise_svd(data: Data, **settings: Any) -> Job:
    import pandas as pd
    from surprise import SVD, Dataset, Reader

    trainset = Dataset.load_from_df(pd.DataFrame(_list_rating_triples(data)), Reader()).build_full_trainset()
    return Job(
        lambda: SVD(random_state=0, **settings).fit(trainset),
        lambda fitted: np.array([fitted.predict(u, i).est for u, i in data["pairs"].tolist()]),
    )


def _set_up_implicit_bpr(data: Data, **settings: Any) -> tuple[Any, Any]:
    from implicit.cpu.bpr import BayesianPersonalizedRanking
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # as implicit advises, since it has its own thread pool
    matrix = csr_matrix(
        (np.ones(len(data["user"]), np.float32), (data["user"], _encode_densely(data["item"])))
    )

    def fit_model() -> Any:
        model = BayesianPersonalizedRanking(random_state=0, **settings)
        model.fit(matrix, show_progress=False)
        return model

    return fit_model, matrix


def prepare_implicit_bpr(data: Data, **settings: Any) -> Job:
    fit_model, _ = _set_up_implicit_bpr(data, **settings)
    return Job(fit_model, lambda fitted: fitted.user_factors @ fitted.item_factors.T)


def prepare_implicit_top_ten(data: Data, **settings: Any) -> Job:
    fit_model, matrix = _set_up_implicit_bpr(data, **settings)
    fitted = fit_model()
    return Job(lambda: fitted.recommend(np.arange(matrix.shape[0]), matrix, N=10))


def prepare_prefixspan(data: Data, max_length: int, min_support: int) -> Job:
    from prefixspan import PrefixSpan

    miner = PrefixSpan(
        [each.tolist() for each in np.split(data["item"], np.flatnonzero(np.diff(data["user"])) + 1)]
    )
    miner.minlen, miner.maxlen = 2, max_length
    return Job(
        lambda: miner.frequent(min_support),
        lambda patterns: np.sort(
            [f"{' → '.join(map(str, pattern))}: {support}" for support, pattern in patterns]
        ),
    )


def prepare_pandas_reading(data: Data, path: str) -> Job:
    import pandas as pd

    return Job(lambda: pd.read_csv(path, sep="::", engine="python", header=None))
