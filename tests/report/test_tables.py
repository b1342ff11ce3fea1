from dataclasses import replace

import pandas as pd

import seqrec_lib as sr
from seqrec_lib.report import tables
from seqrec_lib.report.toys import build_toy_log


def test_evaluate_rule_coverage_matches_hand_computed_values():
    """Only a ⇒ b is in two training sessions. The targets are b after a, and c after d."""
    log = replace(build_toy_log("a b", "a b", "d c", "a b", "d c"), test_users=pd.Index(["3", "4"]))
    rows = [tables.evaluate_rule_coverage(sr.SequentialRules(min_support=support), log) for support in (1, 2)]
    assert [(each["rules"], each["coverage"]) for each in rows] == [(2, 1), (1, 0.5)]
