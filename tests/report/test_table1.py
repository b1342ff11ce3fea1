from dataclasses import replace

from helpers import MODELS

import seqrec_lib as sr
from seqrec_lib.report import table1


def test_table1_formats_bold_best_values_and_escape_latex(ratings):
    fusion = sr.evaluate(MODELS["ra-lst-sgd"](), replace(ratings, name="a_b"))
    table = table1.build_rows("as published", fusion)
    assert (
        table["model"].tolist() == ["LFM", "GRU4Rec", "RA_LST"]
        and table["rmse"].iloc[2] == fusion.metrics["rmse"]
    )
    markdown, latex = table1.format_markdown(table, "95%"), table1.format_latex(table, "95%")
    assert f"**{table['rmse'].min():.4f}**" in markdown and f"**{table['ndcg@10'].max():.4f}**" in markdown
    assert (
        rf"\textbf{{{table['rmse'].min():.4f}}}" in latex and r"a\_b & RA\_LST" in latex and r"95\%" in latex
    )
