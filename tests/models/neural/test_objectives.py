import numpy as np
import pytest
from helpers import all_scores, small_gru, small_sasrec

from seqrec_lib.models.neural.objectives import NextItemObjective
from seqrec_lib.report.toys import build_toy_log


def test_log_q_correction_makes_sampled_softmax_estimate_true_probabilities():
    log = build_toy_log(*["s a"] * 700, *["s b"] * 200, *["s c"] * 100)
    model = small_gru(alpha=1, negatives=64, epochs=60, input_dropout=0, hidden_dropout=0).fit(log)
    assert np.exp(all_scores(model, build_toy_log("s"))[0, :3]) == pytest.approx([0.7, 0.2, 0.1], abs=0.03)


@pytest.mark.parametrize("steps", [1, 3])
def test_next_item_objective_masks_items_of_current_prefix(steps, monkeypatch):
    log, masked_by_item = build_toy_log("a b c d", "e f g", "h i j k l m"), {}
    record_seen = NextItemObjective._record_seen

    def record_masked_items(self, events, read):
        seen = record_seen(self, events, read)
        for index, (first, last) in enumerate(zip(seen.first, seen.last, strict=True)):
            last_read = seen.last_read[:, index % read.shape[1]]
            is_masked = ((first <= last_read) & (last_read <= last)).numpy()
            masked_by_item.setdefault(log.items[log.item[last]], "".join(log.items[is_masked]))
        return seen

    monkeypatch.setattr(NextItemObjective, "_record_seen", record_masked_items)
    small_gru(lanes=2, steps=steps, epochs=1).fit(log)
    expected = ["a", "ab", "abc", "e", "ef", "h", "hi", "hij", "hijk", "hijkl"]
    assert sorted(masked_by_item.values()) == expected


@pytest.mark.parametrize("create_model", [small_gru, small_sasrec])
def test_spare_seen_ranks_seen_items_last_when_not_excluded(create_model, ratings):
    model = create_model().fit(ratings)
    with pytest.warns(UserWarning, match="lists seen items last"):
        ranking = model.recommend(["3", "12"], k=len(ratings.items), exclude_seen=False)
    assert set(ranking["item"].tail(2)) == {"3", "12"}
