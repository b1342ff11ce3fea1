from seqrec_lib.data.splits import split_log, split_validation


def collect_targets(split):
    return set(zip(split.queries.ends[split.query], split.user, split.item, strict=True))


def test_split_validation_subsamples_queries_with_their_targets(clicks, monkeypatch):
    monkeypatch.setattr("seqrec_lib.data.splits.MAX_VALIDATION_QUERIES", 100)
    full, sampled = split_log(clicks, "time"), split_validation(clicks, "time")
    assert 50 < len(sampled.queries) <= 100 < len(full.queries)
    assert collect_targets(sampled) < collect_targets(full)
