import pandas as pd
import pytest

import seqrec_lib as sr
from seqrec_lib.io.export import mark_fallbacks, write_lists
from seqrec_lib.report.toys import build_toy_log


def test_write_lists_marks_fallbacks_and_warns_of_escaped_ids(tmp_path):
    model = sr.SequentialRules(max_gap=1).fit(build_toy_log(*["007 =1+1 é"] * 9))
    with pytest.warns(UserWarning, match="Skipped|fallback"):
        lists = model.recommend_all(
            sr.read_log(pd.DataFrame({"user": ["@bob", "ann"], "item": ["007", "new"]})), k=1
        )
    with pytest.warns(UserWarning, match=r"2 ids or titles .* write a \.parquet"):
        write_lists(mark_fallbacks(lists), tmp_path / "lists.csv")
    is_fallback = pd.read_csv(tmp_path / "lists.csv").set_index("user")["fallback"]
    assert is_fallback.to_dict() == {"ann": True, "'@bob": False}
