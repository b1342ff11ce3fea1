import ipywidgets
import pandas as pd

from seqrec_lib.report import widgets


def test_show_control_follows_widget_and_escapes_text(monkeypatch):
    displayed, slider = [], ipywidgets.IntSlider(1)
    monkeypatch.setattr(widgets, "display", lambda view, **_: displayed.append(view))
    widgets.show_control(lambda n: pd.DataFrame({"title": [f"<b>{n}"]}), slider, static_value=7)
    slider.value = 2
    assert "&lt;b&gt;7" in displayed[0]["text/html"] and "&lt;b&gt;2" in displayed[1].children[1].value
