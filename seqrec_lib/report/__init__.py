"""The notebooks' interface: `Study`, the names below, and each module as an attribute, such as `plots`."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

_MODULE_BY_NAME = {
    "Explorer": "seqrec_lib.report.explorer",
    "Study": "seqrec_lib.report.study",
    "add_titles": "seqrec_lib.io.export",
    "get_label": "seqrec_lib.report.labels",
    "select_protocol": "seqrec_lib.data.protocols",
    "show_control": "seqrec_lib.report.widgets",
    "show_findings": "seqrec_lib.report.widgets",
    "show_source": "seqrec_lib.report.widgets",
}


# Not `__lazy_modules__`: the GPU benchmark imports `labels` on Python 3.12, without Jupyter or matplotlib.
def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(import_module(_MODULE_BY_NAME[name]), name)
    if find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
