import pytest
from helpers import all_scores

import seqrec_lib as sr
from seqrec_lib.report.toys import build_toy_log


def test_table_matches_hand_computed_support_confidence_and_lift():
    model = sr.SequentialRules().fit(build_toy_log("a b c", "a c", "a b d", "b d"))
    table = model.table().set_index(["antecedent", "consequent"])
    assert table.loc["a", "c"].tolist() == pytest.approx([2, 2, 2 / 3, (2 / 3) / (2 / 4)])
    assert table.loc["a → b", "c"].tolist() == pytest.approx([3, 1, 1 / 2, 1])
    assert ("c", "a") not in table.index


def test_rules_use_longer_antecedents_and_back_off_to_shorter():
    model = sr.SequentialRules(max_gap=1).fit(build_toy_log("A X B", "C X D", "X D", "E F"))
    assert model.recommend(["C", "X"])["item"][0] == "D"
    assert model.recommend(["E", "X"])["item"][0] == "D"
    model = sr.SequentialRules(max_gap=1).fit(build_toy_log("A X B", "C X D"))
    assert [model.recommend([first, "X"])["item"][0] for first in "AC"] == ["B", "D"]


def test_rules_match_hand_computed_scores():
    model = sr.SequentialRules(decay=0.5, long_weight=0.2, shrink=1).fit(build_toy_log("a b c", "a c", "d d"))
    repeat = 1 / 6  # one repeat, in six pairs of a history and an item
    expected = {"a": 0.5 * repeat / 3, "b": 0.5 / 3 + repeat / 2, "c": 0.5 * 2 / 3 + 1 / 2 + 0.2 / 2, "d": 0}
    assert all_scores(model, build_toy_log("a b"))[0] == pytest.approx(list(expected.values()), abs=1e-5)
