"""Draw and edit fences on a live map."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import ipywidgets

import geostreamz as gs
from geostreamz.extension import cells
from geostreamz_widgets.editors.geofence import fence_panel, fence_saving
from geostreamz_widgets.map.data import contents
from geostreamz_widgets.map.data.layer_data import current_description
from geostreamz_widgets.map.live_map import LiveMap


class GeofenceEditor(ipywidgets.Box):  # type: ignore[misc]
    """An editor to draw, reshape, name and delete fences. A service that uses them gets each edit at once.

    Parameters
    ----------
    fences
        The `gs.Geofences` to edit in place, or a file to read them from. Given a service or a flow,
        it edits the fences of its geofence step, on its live map. Unless set, it starts with none.
    map
        The `LiveMap` to draw on, or a flow or a service to make one from.
    draft
        Whether to keep a draft of edits that are not saved, which is offered after the kernel restarts.
    **map_options
        Those of `LiveMap`.

    Examples
    --------
    >>> editor = GeofenceEditor()
    >>> editor.value.add_circle("buoy", 4.2, 52.0, 500)
    >>> print(editor.python.splitlines()[-1])
    fences.add_circle("buoy", 4.2, 52.0, 500.0, category="fences")
    >>> editor.close()
    """

    _parts: Sequence[Any] = ()

    def __init__(
        self,
        fences: gs.Geofences | str | PathLike[str] | gs.Flow | gs.Service | None = None,
        *,
        map: LiveMap | gs.Flow | gs.Service | None = None,
        draft: bool = True,
        **map_options: Any,
    ) -> None:
        find = _finder(fences)
        if isinstance(map, LiveMap):
            if map_options:
                raise gs.Error(f"the map is made already. Give {', '.join(map_options)} to LiveMap instead.")
            self.map = map
        else:
            source = fences if map is None and isinstance(fences, gs.Flow | gs.Service) else map
            self.map = LiveMap(source, **{"scroll_wheel_zoom": True, **map_options})
        self._panel = fence_panel.FencePanel(find, self.map, keeps_draft=draft)
        super().__init__([self._panel, self.map])
        self.add_class("gsz-fence-editor")
        self._parts = [self._panel, self.layout, *([] if self.map is map else [self.map])]
        cells.adopt(self)

    @property
    def value(self) -> gs.Geofences:
        """The fences. Edits that you make to them show in the editor."""
        return self._panel.edits.fences

    @property
    def python(self) -> str:
        """The Python that rebuilds the fences."""
        return gs.to_python(self.value)

    def close(self) -> None:
        """Remove the editor from the page. The fences, and a map that it was given, stay as they are."""
        super().close()
        parts, self._parts = self._parts, ()
        cells.release(self, *parts)


def _finder(given: object) -> Callable[[], gs.Geofences]:
    """Return a function that gives the fences to edit."""
    if isinstance(given, gs.Flow | gs.Service):
        return _follower(given)
    if given is None:
        fences = gs.Geofences()
    elif isinstance(given, gs.Geofences):
        fences = given
    elif isinstance(given, str | PathLike):
        fences = fence_saving.read(given)
    else:
        raise gs.Error(f"fences should be gs.Geofences, a file's path, a flow or a service, not {given!r:.80}.")
    return lambda: fences


def _follower(source: gs.Flow | gs.Service) -> Callable[[], gs.Geofences]:
    def used() -> list[gs.Geofences]:
        if isinstance(source, gs.Service):
            return contents.collections(current_description(source))
        description = current_description(source.service)
        lineage = {name: description.get(name, logical) for name, logical in source.description.items()}
        return contents.collections(lineage)[-1:] or contents.collections(description)

    found = used()
    if len(found) != 1:
        has = f"uses {len(found)} collections of fences" if found else "has no geofence step"
        raise gs.Error(f"{source.name} {has}. Say which fences to edit: GeofenceEditor(fences, map=...).")

    def find() -> gs.Geofences:
        if len(now := used()) == 1:
            found[:] = now
        return found[0]

    return find
