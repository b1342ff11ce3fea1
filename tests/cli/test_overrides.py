import pytest

import seqrec_lib as sr
from seqrec_lib.cli import overrides


def test_build_models_applies_settings_to_members():
    (model,) = overrides.build_models(
        ["ra-lst"], ["short_term.hidden=8", "long_term.biases=True", "epochs=None"], published=True
    )
    assert model == sr.RALST.published(
        long_term=sr.LFM.published(biases=True), short_term=sr.GRU4Rec.published(hidden=8)
    )
    (model,) = overrides.build_models(["ra-lst"], ["knn=none", "rules.decay=0.1"], published=False)
    assert model == sr.RALST(knn=None, rules=sr.SequentialRules(max_length=2, decay=0.1))
    fusion, standalone = overrides.build_models(["ra-lst", "item-knn"], ["neighbours=50"], published=False)
    assert fusion.knn == standalone == sr.ItemKNN(neighbours=50)


def test_build_models_applies_an_unqualified_setting_to_models_and_members():
    fusion, standalone = overrides.build_models(["ra-lst", "gru4rec"], ["hidden=8"], published=False)
    assert fusion.short_term == standalone == sr.GRU4Rec(hidden=8)
    with pytest.raises(ValueError, match=r"long_term\.seed"):
        overrides.build_models(["ra-lst"], ["long_term.seed=3"], published=False)


@pytest.mark.parametrize("text", [".01", "1e-2", "0.01", "+.010"])
def test_build_models_parses_any_number_notation(text):
    assert overrides.build_models(["lfm"], [f"learning_rate={text}"], False) == [sr.LFM(learning_rate=0.01)]
