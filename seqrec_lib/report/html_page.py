"""Renders executed notebooks as one self-contained HTML page without scripts."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import nbformat
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; max-width: 58rem; margin: 2rem auto; padding: 0 1rem }
section { border-top: 2px solid #ddd; margin-top: 3rem }
table { border-collapse: collapse; border: 0; margin: 1rem 0; font-size: 0.9em;
  display: block; overflow-x: auto }
th, td { border: 0; border-bottom: 1px solid #ddd; padding: 0.25rem 0.7rem;
  text-align: left !important; vertical-align: top }
pre { background: #f6f6f6; padding: 0.7rem; overflow-x: auto; font-size: 0.85em }
img { max-width: 100% }
summary { color: #666; font-size: 0.8em; cursor: pointer }
math[display=block] { margin: 1rem 0; overflow-x: auto }
mtd:not(:first-child) { text-align: -webkit-left }
"""


def render_page(title: str, summary: str, paths: Sequence[Path]) -> str:
    """Return the page: `title`, the Markdown `summary`, and a section per notebook in `paths`."""
    cells = {path.stem: nbformat.read(path, 4).cells for path in paths}
    headings = {name: cells[name][0].source.splitlines()[0].lstrip("# ") for name in cells}
    contents = " · ".join(f'<a href="#{name}">{escape(heading)}</a>' for name, heading in headings.items())
    sections = "".join(
        f'<section id="{name}">{"".join(map(_render_cell, cells[name]))}</section>' for name in cells
    )
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">'
        f'<meta name="viewport" content="width=device-width"><style>{STYLE}</style>'
        f"<h1>{escape(title)}</h1>{_render_markdown(summary)}<nav>{contents}</nav>{sections}</html>\n"
    )


def _render_cell(cell: Any) -> str:
    if cell.cell_type == "markdown":
        return _render_markdown(cell.source)
    is_toy = "nbval-check-output" in cell.metadata.get("tags", [])  # the prose refers to a toy's code
    code = f"<details{' open' * is_toy}><summary>code</summary><pre>{escape(cell.source)}</pre></details>"
    return code + "".join(map(_render_output, cell.outputs))


def _render_output(output: Any) -> str:
    data = output.get("data", {"text/plain": output.get("text", "")})
    if "image/png" in data:
        metadata = output.metadata.get("image/png", {})
        attributes = f'width="{metadata.get("width", "")}" alt="{escape(metadata.get("alt", ""))}"'
        return f'<p><img src="data:image/png;base64,{data["image/png"]}" {attributes}></p>'
    if "text/markdown" in data:
        return _render_markdown(data["text/markdown"])
    return data["text/html"] if "text/html" in data else f"<pre>{escape(data['text/plain'])}</pre>"


def _render_markdown(text: str) -> str:
    """Render Markdown, with links to notebooks as anchors and links to other files as plain text."""
    text = re.sub(r"\]\((\d\d_\w+)\.ipynb\)", r"](#\1)", re.sub(r"\[([^]]+)\]\(\.\./[^)]+\)", r"\1", text))
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    return parser.use(dollarmath_plugin, renderer=_render_formula).render(text)


def _render_formula(latex: str, options: dict[str, Any]) -> str:
    latex = latex.replace("{aligned}", "{align*}")
    return convert(latex, display="block" if options["display_mode"] else "inline")
