import numpy as np
import pandas as pd
import pytest

import seqrec_lib as sr
from seqrec_lib.models.neural.model import MAX_SOFTMAX_ITEMS
from seqrec_lib.report.profiles import PROFILES
from seqrec_lib.report.study import Study


def test_study_accepts_path_as_data(file):
    assert Study("quick", None, "cpu", file).logs[0].name == "ratings.csv"


@pytest.mark.parametrize("profile", PROFILES)
def test_sample_for_grids_drops_outliers_and_respects_softmax_item_limit(profile, tmp_path):
    events = np.arange(MAX_SOFTMAX_ITEMS + 10_001)
    log = sr.read_log(pd.DataFrame({"user": np.where(events < 10_000, -1, events // 4), "item": events}))
    subset = Study(profile, tmp_path, "cpu").sample_for_grids(log)
    assert len(subset.items) == PROFILES[profile].grid_item_count <= MAX_SOFTMAX_ITEMS
    assert subset.lengths.max() <= 4
