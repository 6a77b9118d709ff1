"""The Designer as a notebook shows it: its panel, and under that the editor that is open."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import ipywidgets

import geostreamz as gs
from geostreamz.extension import cells
from geostreamz_widgets.designer.design_file import SUFFIXES
from geostreamz_widgets.designer.panel import DesignerPanel


class Designer(ipywidgets.VBox):  # type: ignore[misc]
    """A service as a flow graph: add, connect and configure its elements, see their rows, run it and save it.

    Parameters
    ----------
    service
        A service file, the name of a new service, or a service. The Designer follows the name when the service's
        cell is run again. It keeps a draft of your work, which comes back after the kernel restarts.

    Examples
    --------
    >>> designer = Designer(gs.Service.load(gs.sample.SERVICE))
    >>> designer.python.splitlines()[-1]
    'harbor.run()'
    >>> designer.close()
    """

    _parts: Sequence[Any] = ()

    def __init__(self, service: gs.Service | str | PathLike[str]) -> None:
        if not isinstance(service, gs.Service | str | PathLike):
            raise gs.Error(f"service should be a gs.Service, its file, or a name for a new one, not {service!r:.80}.")
        is_file = isinstance(service, PathLike) or (isinstance(service, str) and service.lower().endswith(SUFFIXES))
        self._panel = DesignerPanel(Path(service) if is_file else service)  # type: ignore[arg-type]
        super().__init__([self._panel, self._panel.editors.box])
        self.add_class("gsz-designer")
        self._parts = [self._panel, self._panel.editors, self._panel.editors.box, self._panel.editors.box.layout]
        cells.adopt(self)

    @property
    def value(self) -> gs.Service:
        """The service, with every edit made so far."""
        return self._panel.design.service.newest

    @property
    def python(self) -> str:
        """A script that builds the service and runs it."""
        return self.value.to_python()

    @property
    def editor(self) -> Any:
        """The `DefinitionEditor`, `FieldMapper`, `GeofenceEditor` or `LiveMap` that is open, or None."""
        return self._panel.editors.widget

    def close(self) -> None:
        """Remove the Designer from the page. The service keeps its edits, and goes on running."""
        super().close()
        parts, self._parts = self._parts, ()
        if parts:
            cells.release(self, *parts, self.layout)
