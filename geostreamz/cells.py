"""Running a notebook's cell again closes the widgets and the streamz nodes that its earlier run made."""

import sys
from collections.abc import Callable, Container
from typing import Any
from weakref import WeakKeyDictionary

_made_by: WeakKeyDictionary[Any, tuple[str, str]] = WeakKeyDictionary()


def adopt(made: Any, needs: Container[Any] = ()) -> None:
    """Note which cell made something, and close all from that cell's earlier runs but what it `needs`."""
    if cell := running_cell():
        _made_by[made] = this_run = cell, _request()["header"]["msg_id"]
        for other, made_by in list(_made_by.items()):
            if made_by[0] == cell and other in needs:
                _made_by[other] = this_run
            elif made_by[0] == cell and made_by != this_run:
                other.close()


def running_cell() -> str:
    """Return the id of the cell that is running, which outlasts the kernel, or "" outside a notebook."""
    return str(_request().get("metadata", {}).get("cellId") or "")


def release(made: Any, *parts: Any) -> None:
    """Forget something that is closing, and close the parts that it is made of."""
    _made_by.pop(made, None)
    for part in parts:
        part.close()


def after_this_cell(action: Callable[[], None]) -> None:
    """Do something once the cell that is running has ended without an error. Outside a notebook, do nothing."""

    def once(result: Any) -> None:
        shell.events.unregister("post_run_cell", once)
        if result and result.success:
            action()

    if shell := _shell():
        shell.events.register("post_run_cell", once)


def _request() -> Any:
    kernel = getattr(_shell(), "kernel", None)
    return kernel.get_parent() if kernel else {}


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
