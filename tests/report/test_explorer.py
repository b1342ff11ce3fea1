import re
from dataclasses import replace
from html import unescape

import pytest
from helpers import small_fusion

from seqrec_lib.report.explorer import Explorer

MARKUP_TITLES = {"0": "<script>alert(1)</script>", "1": "$x^$", "2": "=1+1 & co"}


@pytest.fixture(scope="module")
def fusion(ratings):
    return small_fusion().fit(ratings)


def parse_lists(explorer):
    columns = re.findall(r"<ol>(.*?)</ol>", explorer.view.value)
    return [list(map(unescape, re.findall(r"<li><span>(.*?)</span>", column))) for column in columns]


def test_explorer_updates_lists_from_controls(fusion, ratings):
    explorer = Explorer(fusion, replace(ratings, titles={"12": "Twelve Monkeys"}))
    explorer.clear_history()
    explorer.search.value = "monk"
    explorer.add_item()
    assert (
        parse_lists(explorer)[3] == fusion.recommend(["12"], 8)["item"].tolist() != parse_lists(explorer)[1]
    )
    explorer.theta.value = 0
    assert parse_lists(explorer)[3] == parse_lists(explorer)[1] and "100% long" in explorer.view.value
    explorer.auto_theta.value, explorer.user.value = True, "5"
    expected = fusion.recommend_all(ratings, 8).query("user == '5'")["item"]
    assert (
        parse_lists(explorer)[3] == expected.replace("12", "Twelve Monkeys").tolist()
        and explorer.theta.value > 0
    )


def test_explorer_escapes_titles_and_log_name(fusion, ratings):
    explorer = Explorer(fusion, replace(ratings, titles=MARKUP_TITLES, name="<b>.csv"))
    for title in MARKUP_TITLES.values():
        explorer.search.value = title
        explorer.add_item()
    assert "<script" not in explorer.view.value and "<b>.csv" not in explorer.view.value
    assert all(title in unescape(explorer.view.value) for title in MARKUP_TITLES.values())
