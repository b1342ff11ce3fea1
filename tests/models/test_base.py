from dataclasses import replace

import pytest
from helpers import all_scores, every_model
from numpy.testing import assert_array_equal

import seqrec_lib as sr
from seqrec_lib.data.splits import split_log


@every_model
@pytest.mark.parametrize("protocol", ["paper", "leave-one-out"])
def test_model_metrics_do_not_depend_on_target_times(make, protocol, ratings):
    is_held_out = ratings.position >= split_log(ratings, protocol).train.lengths[ratings.user]
    delayed = replace(ratings, time=ratings.time + is_held_out * 10**15)
    assert sr.evaluate(make(), ratings, protocol).metrics == sr.evaluate(make(), delayed, protocol).metrics


@every_model
def test_iter_fit_does_not_mutate_heads_of_earlier_epochs(make, ratings):
    model = make()
    epochs = model.iter_fit(ratings, "paper", every_epoch=True)
    next(epochs)
    first_state, expected = model.fitted_state, all_scores(model, ratings)
    list(epochs)
    assert_array_equal(all_scores(model.copy_with_state(first_state), ratings), expected)
