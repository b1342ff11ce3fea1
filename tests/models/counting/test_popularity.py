import seqrec_lib as sr
from seqrec_lib.report.toys import build_toy_log


def test_popularity_counts_repeated_events():
    ranking = sr.Popularity().fit(build_toy_log("A A A B")).recommend(["B"])
    assert dict(zip(ranking["item"], ranking["score"], strict=True)) == {"A": 3, "B": 1}
