"""All of a GeofenceEditor but its map. static/fence_editor.js is the other end."""

import base64
import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import shapely
import traitlets

import geostreamz as gs
from geostreamz_widgets.editors.geofence import fence_shapes
from geostreamz_widgets.editors.geofence.fence_edits import FenceEdits, FenceKey, position_of
from geostreamz_widgets.map.live_map import LiveMap
from geostreamz_widgets.map.mercator import WGS84
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.panel import Panel, Snapshot

_LISTED = 200
_LIMITS = ("active_from", "active_until")
_MOST_VERTICES_SHOWN = 20_000


class FencePanel(Panel):
    """The tools, the list of fences, the selected one's form, the files and the Python."""

    _esm = assets.module("editors/geofence/static/fence_editor.js")
    _css = assets.styles("shared/static/parts.css", "editors/geofence/static/fence_editor.css")

    map_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, find: Callable[[], gs.Geofences], live_map: LiveMap) -> None:
        self._find, self._map = find, live_map
        self._edits = FenceEdits(find())
        self._earlier: gs.Geofences | None = None
        """Edited fences that a new description of the service has left behind."""
        self._selected: FenceKey | None = None
        self._search = ""
        self._answer: dict[str, Any] = {"number": 0}
        self._code: tuple[object, str] = None, ""
        self._latest: tuple[object, Snapshot] = None, Snapshot({})
        live_map.add_fences(self._edits.fences)
        super().__init__(map_id=live_map.model_id)

    @property
    def edits(self) -> FenceEdits:
        """The edits to the fences that are in use now. A service that is built again may have new ones."""
        if (fences := self._find()) is not (old := self._edits).fences:
            self._edits, self._earlier = FenceEdits(fences), old.fences if old.latest else self._earlier
            self._map.remove_fences(old.fences)
            self._map.add_fences(fences)
        return self._edits

    def close(self) -> None:
        if self.comm:
            self._map.remove_fences(self._edits.fences)
        super().close()

    def receive(self, message: dict[str, Any]) -> None:
        try:
            answer = self._act(message) or {}
        except (gs.Error, OSError) as error:
            text = str(error)
            answer = {"problem": text[:1].upper() + text[1:] if text.partition(" ")[0].isalpha() else text}
        self._answer = {**answer, "to": message.get("about", message["do"]), "number": self._answer["number"] + 1}
        self.hurry()

    def snapshot(self) -> Snapshot:
        edits, answer = self.edits, self._answer
        version = edits.fences.current()
        if (state := (version, answer["number"])) != self._latest[0]:
            selected = position_of(version, self._selected)
            content = {
                **self._list(version, selected),
                "python": self._python(edits.fences),
                "label": edits.fences.label,
                "categories": pc.unique(version.categories)[:_LISTED].to_pylist(),
                "selected": None if selected is None else _described(version, selected),
                "undo": edits.latest or (None if self._earlier is None else "losing your edited fences"),
                "answer": answer,
            }
            self._latest = state, Snapshot(content)
        return self._latest[1]

    def _act(self, message: dict[str, Any]) -> dict[str, Any] | None:
        edits = self.edits
        match message:
            case {"do": "search", "text": text}:
                self._search = text.strip()
            case {"do": "select", "key": key}:
                self._selected = FenceKey(*key) if key else None
            case {"do": "select_at", "place": [x, y]}:
                version = edits.fences.current()
                _, found = version.locate([x], [y], WGS84)
                smallest = min(found.tolist(), key=lambda found: shapely.area(version.shapes[found]), default=None)
                self._selected = (
                    None if smallest is None else FenceKey(version[smallest].category, version[smallest].name)
                )
            case {"do": "draw", "shape": shape}:
                self._selected, self._search = edits.draw(shape), ""
            case {"do": "reshape", "key": key, "shape": shape}:
                edits.reshape(FenceKey(*key), shape)
            case {"do": "rename", "key": key, "name": name, "category": category}:
                new = FenceKey(category.strip() or edits.fences.label, name.strip())
                if not new.name:
                    raise gs.Error("a fence needs a name.")
                edits.rename(FenceKey(*key), new)
                self._selected = new
            case {"do": "limit", "key": key, "about": limit, "time": time} if limit in _LIMITS:
                edits.limit(FenceKey(*key), limit, time.strip() or None)
            case {"do": "delete", "key": key}:
                edits.delete(FenceKey(*key))
            case {"do": "undo"} if not edits.latest and self._earlier is not None:
                edits.take_in(self._earlier)
                self._earlier = None
            case {"do": "undo"}:
                self._selected = edits.undo()
            case {"do": "import", "path": path, "content": content, "options": options}:
                with tempfile.TemporaryDirectory() as folder:
                    copy = Path(folder, Path(path).name)
                    copy.write_bytes(base64.b64decode(content))
                    return self._import(str(copy), options)
            case {"do": "import", "path": path, "options": options}:
                return self._import(path, options)
            case {"do": "save", "path": path}:
                return _save(edits.fences, path.strip(), replace=message.get("replace", False))
        return None

    def _import(self, path: str, options: dict[str, str]) -> dict[str, Any]:
        if not path.strip():
            raise gs.Error("give the path of a file, or upload one.")
        others = read(path.strip(), **{name: text.strip() for name, text in options.items() if text.strip()})
        replaced = self.edits.take_in(others)
        if len(others):
            self._map.fit(others)
        replacing = f", replacing {replaced:,} of the same name" if replaced else ""
        done = f"Imported {texts.counted(len(others), 'fence')}{replacing}."
        return {"done": " ".join([done, *others.notices[:3]])}

    def _list(self, version: Any, selected: int | None) -> dict[str, Any]:
        full_names = pc.binary_join_element_wise(version.categories, version.names, "/")
        matching = np.flatnonzero(np.asarray(pc.match_substring(full_names, self._search, ignore_case=True), bool))
        listed = matching[:_LISTED].tolist()
        if selected is not None and selected in matching[_LISTED:]:
            listed.append(selected)
        shown = version.take(np.array(listed, np.int64))
        kinds = map(fence_shapes.kind, shown.shapes, shown.circles)
        rows = zip(shown.categories.to_pylist(), shown.names.to_pylist(), kinds, strict=True)
        return {"rows": list(map(list, rows)), "matching": len(matching), "count": len(version)}

    def _python(self, fences: gs.Geofences) -> str:
        version = fences.current()
        if (state := (version, fences.origin)) != self._code[0]:
            code = "# These fences are too many or too large to show as Python. Save them as a .gpkg file."
            drawn = version.shapes[[circle is None for circle in version.circles]]
            if fences.origin or shapely.get_num_coordinates(drawn).sum() <= _MOST_VERTICES_SHOWN:
                with contextlib.suppress(gs.Error):
                    code = gs.to_python(fences)
            self._code = state, code
        return self._code[1]


def read(path: Any, **options: str) -> gs.Geofences:
    """Read a file of fences. A column called category, which a saved file has, gives the categories."""
    fences = gs.Geofences.read(path, **options)
    if "category" not in options and "category" in fences.current().attribute_names:
        return gs.Geofences.read(path, **options, category="category")
    return fences


def _save(fences: gs.Geofences, path: str, *, replace: bool) -> dict[str, Any]:
    if not path:
        raise gs.Error("give the file a name, such as fences.gpkg.")
    file = Path(path).expanduser().absolute()
    if "${" in path:  # it would name another file than the one that is checked here
        raise gs.Error("write the path out, without ${...}.")
    if file.exists() and not replace:
        return {"problem": f"{path} exists already.", "exists": path}
    with fences.editing():
        fences.save(file)
        if file.suffix.lower() == ".gpkg" and len(fences):  # it keeps everything, so the Python can just read it
            fences.origin = gs.Geofences.read(file, name="name", category="category").origin
    return {"done": f"Saved {texts.counted(len(fences), 'fence')} to {path}."}


def _described(version: Any, position: int) -> dict[str, Any]:
    fence = version[position]
    (area,) = version.take(np.array([position])).areas
    facts = [["Area", f"{area / 1e6:,.2f} km²" if area >= 1e5 else f"{area:,.0f} m²"]] if area else []
    given = {name: value for name, value in fence.attributes.items() if value is not None}
    facts += [[name, texts.as_text(value)] for name, value in given.items() if name not in _LIMITS]
    return {
        "key": [fence.category, fence.name],
        "facts": facts,
        "limits": {name: str(given.get(name, "")).removesuffix("+00:00") for name in _LIMITS},
        "shape": fence_shapes.editable(fence, version.crs),
    }
