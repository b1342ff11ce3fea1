from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest

import seqrec_lib as sr
from seqrec_lib.models.counting import pattern_mining
from seqrec_lib.report.toys import build_toy_log


def find_patterns(history, length, max_gap):
    return {
        tuple(history[index] for index in indices)
        for indices in combinations(range(len(history)), length)
        if all(b - a <= max_gap for a, b in pairwise(indices))
    }


@pytest.mark.parametrize("max_gap", [1, 2, 3, None])
@pytest.mark.parametrize("min_support", [1, 3])
def test_mine_patterns_matches_brute_force(max_gap, min_support):
    rng = np.random.default_rng(min_support)
    histories = [rng.choice(list("abcdef"), rng.integers(1, 10)).tolist() for _ in range(40)]
    supports = Counter(
        pattern
        for history in histories
        for length in (2, 3, 4)
        for pattern in find_patterns(history, length, max_gap or 99)
    )
    model = sr.SequentialRules(max_length=4, max_gap=max_gap, min_support=min_support)
    table = model.fit(build_toy_log(*map(" ".join, histories))).table()
    mined = {(*row.antecedent.split(" → "), row.consequent): row.support for row in table.itertuples()}
    assert mined == {pattern: support for pattern, support in supports.items() if support >= min_support}
    assert len(mined) == len(table)


def test_mine_patterns_raises_above_entry_limit(clicks, monkeypatch):
    monkeypatch.setattr(pattern_mining, "MAX_ENTRIES", 1000)
    with pytest.raises(ValueError, match="Raise min_support"):
        sr.SequentialRules().fit(clicks)
