"""Display labels of data sets, models and metrics."""

DATASET_LABELS = {
    "ml-1m": "MovieLens-1M",
    "ml-100k": "MovieLens-100K",
    "ml-latest-small": "MovieLens latest-small",
    "ml-sample": "MovieLens 2016 sample",
    "netflix": "Netflix",
    "netflix-small": "Netflix sample",
    "yoochoose": "YOOCHOOSE",
    "yoochoose-100k": "YOOCHOOSE 100k sample",
    "simulated-clicks": "simulated clicks",
}
MODEL_LABELS = {
    "popularity": "Popularity",
    "item-knn": "Item-kNN",
    "rules": "Rules",
    "lfm": "LFM",
    "gru4rec": "GRU4Rec",
    "sasrec": "SASRec",
    "ra-lst": "RA_LST",
    "ra-lst-pair": "RA_LST, two members",
}
METRIC_LABELS = {
    "ndcg@10": "NDCG@10",
    "sampled_ndcg@10": "NDCG@10 among 100 sampled items",
    "hr@10": "HR@10",
    "recall@20": "Recall@20",
    "mrr@20": "MRR@20",
    "preference_rmse": "preference RMSE",
    "rmse": "star RMSE",
    "preference_theta": "θ of the preference head",
    "stars_theta": "θ of the stars head",
}


def get_label(name: str) -> str:
    return (DATASET_LABELS | MODEL_LABELS | METRIC_LABELS).get(name, name)
