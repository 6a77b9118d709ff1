"""Running a cell again closes the widgets that its earlier run made."""

import sys
from typing import Any

_made_by: dict[Any, tuple[str, str]] = {}


def adopt(widget: Any) -> None:
    """Note which cell made `widget`, and close those from that cell's earlier runs."""
    request = _request()
    if cell := request.get("metadata", {}).get("cellId"):
        _made_by[widget] = cell, request["header"]["msg_id"]
        for other, made_by in _made_by.copy().items():
            if made_by[0] == cell and made_by != _made_by[widget]:
                other.close()


def release(widget: Any, *parts: Any) -> None:
    """Forget a widget that is closing, and close the widgets that it is made of."""
    _made_by.pop(widget, None)
    for part in parts:
        part.close()


def _request() -> dict[str, Any]:
    """Return the message that the kernel is executing; an empty one outside a kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    return kernel.get_parent() if kernel else {}
