"""What a notebook cell displays: an interactive control, source code, or a list of findings."""

import inspect
from collections.abc import Callable
from io import BytesIO
from typing import Any

import ipywidgets
import pandas as pd
from IPython.display import Code, Image, Markdown, display
from matplotlib.figure import Figure


def show_source(*functions: Callable[..., Any]) -> Code:
    return Code("\n\n".join(map(inspect.getsource, functions)), language="python")


def show_findings(*sentences: str) -> Markdown:
    return Markdown("\n".join(f"- {sentence}" for sentence in sentences))


def show_control(render: Callable[[Any], pd.DataFrame | Figure], widget: Any, static_value: Any) -> None:
    """Display `render(static_value)` for pages without a kernel, and then a live `render(widget.value)`."""
    static_view = render(static_value)
    if isinstance(static_view, Figure):
        image = to_image(static_view, _to_png(static_view))
        display(image)
        live_view = ipywidgets.Image(width=image.width)
    else:
        display({"text/html": _to_html(static_view), "text/plain": str(static_view)}, raw=True)
        live_view = ipywidgets.HTML()

    def update_view(_: object = None) -> None:
        view = render(widget.value)
        live_view.value = _to_png(view) if isinstance(view, Figure) else _to_html(view)

    widget.style.description_width = "initial"
    widget.observe(update_view, "value")
    update_view()
    display(ipywidgets.VBox([widget, live_view]))


def to_image(figure: Figure, png: bytes) -> Image:
    return Image(png, width=int(90 * figure.get_figwidth()), alt=figure.get_suptitle())


def _to_png(figure: Figure) -> bytes:
    figure.savefig(buffer := BytesIO(), format="png", dpi=120)
    return buffer.getvalue()


def _to_html(table: pd.DataFrame) -> str:
    return f'<div class="jp-RenderedHTMLCommon tex2jax_ignore mathjax_ignore">{table.to_html(border=0)}</div>'
