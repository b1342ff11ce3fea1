"""Table 1 of the RA_LST paper, as a frame, as Markdown and as LaTeX."""

import re

import pandas as pd

from seqrec_lib.evaluation.bootstrap import Runs, list_results
from seqrec_lib.report.labels import get_label
from seqrec_lib.report.tables import expand_members, tabulate_metrics

METRICS = ["ndcg@10", "preference_rmse", "rmse"]


def build_rows(block: str, fusion: Runs) -> pd.DataFrame:
    """Return the rows of one block of settings on one data set."""
    rows = tabulate_metrics(expand_members(fusion), METRICS)
    return pd.DataFrame({"block": block, "seeds": len(list_results(fusion)), **rows})


def format_markdown(table: pd.DataFrame, caption: str) -> str:
    return _format_cells(table, "**{}**").to_markdown(index=False, disable_numparse=True) + f"\n\n{caption}\n"


def format_latex(table: pd.DataFrame, caption: str) -> str:
    cells = _format_cells(table, r"\textbf{{{}}}").map(_escape_latex)
    latex = cells.style.hide().to_latex(
        column_format="lll".ljust(len(cells.columns), "r"),
        position_float="centering",
        hrules=True,
        caption=_escape_latex(caption),
    )
    return re.sub(r"\\(top|mid|bottom)rule", r"\\hline", latex)  # so that it compiles without booktabs


def _format_cells(table: pd.DataFrame, bold_template: str) -> pd.DataFrame:
    """Return the cells as text, with the best value of each block and data set in bold."""
    cells = pd.DataFrame(
        {"Settings": table["block"], "Data": table["data"].map(get_label), "Model": table["model"]}
    )
    for metric in filter(table.__contains__, METRICS):
        best = table.groupby(["block", "data"])[metric].transform("min" if metric.endswith("rmse") else "max")
        text, label = table[metric].map("{:.4f}".format), get_label(metric)
        is_best = text == best.map("{:.4f}".format)
        cells[label[0].upper() + label[1:]] = text.mask(is_best, text.map(bold_template.format))
    return cells.reset_index(drop=True)


def _escape_latex(text: str) -> str:
    return re.sub(r"[_%&#$]", r"\\\g<0>", text)
