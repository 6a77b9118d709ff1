"""All of a GeofenceEditor but its map. static/fence_editor.js is the other end."""

import base64
import contextlib
import tempfile
import threading
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
import traitlets

import geostreamz as gs
from geostreamz.extension import LIMITS
from geostreamz_widgets.editors.geofence import fence_shapes
from geostreamz_widgets.editors.geofence.fence_edits import FenceEdits, FenceKey, position_of
from geostreamz_widgets.editors.geofence.fence_saving import FenceSaving, columns_of, read
from geostreamz_widgets.map.live_map import LiveMap
from geostreamz_widgets.map.mercator import WGS84
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.panel import Panel, Snapshot

_LISTED = 200
_MOST_VERTICES_SHOWN = 20_000


class FencePanel(Panel):
    """The tools, the list of fences, the selected one's form, the files and the Python."""

    _esm = assets.module("editors/geofence/static/fence_editor.js")
    _css = assets.styles("shared/static/parts.css", "editors/geofence/static/fence_editor.css")

    lists_files = True

    map_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, find: Callable[[], gs.Geofences], live_map: LiveMap, *, keeps_draft: bool) -> None:
        self._find, self._map = find, live_map
        self._edits = FenceEdits(find())
        self._saving = FenceSaving(self._edits.fences, keeps_draft=keeps_draft)
        self._acting = threading.RLock()  # the browser's messages and the timer come in different threads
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
            drafts, self._saving = self._saving.drafts, FenceSaving(fences, keeps_draft=False)
            if drafts:
                self._saving.drafts, drafts.is_own = drafts, False
        return self._edits

    def close(self) -> None:
        if self.comm:
            self._map.remove_fences(self._edits.fences)
        super().close()

    def receive(self, message: dict[str, Any]) -> None:
        with self._acting:
            before = self.edits.fences.current()
            try:
                answer = self._act(message) or {}
            except (gs.Error, OSError) as error:
                text = texts.reason(error)
                answer = {"problem": text[:1].upper() + text[1:] if text.partition(" ")[0].isalpha() else text}
            if self.edits.fences.current() is not before:
                self._saving.edited()
            self._answer = {**answer, "to": message.get("about", message["do"]), "number": self._answer["number"] + 1}
        self.hurry()

    def snapshot(self) -> Snapshot:
        with self._acting:
            return self._snapshot()

    def _snapshot(self) -> Snapshot:
        edits, answer, saving = self.edits, self._answer, self._saving
        version = edits.fences.current()
        if (state := (version, answer["number"])) != self._latest[0]:
            selected, drafts = position_of(version, self._selected), saving.drafts
            saving.keep_draft()
            content = {
                **self._list(version, selected),
                "python": self._python(edits.fences),
                "label": edits.fences.label,
                "categories": pc.unique(version.categories)[:_LISTED].to_pylist(),
                "selected": None if selected is None else _described(version, selected),
                "undo": edits.latest or (None if self._earlier is None else "losing your edited fences"),
                "answer": answer,
                "path": saving.path,
                "unsaved": bool(drafts) and saving.is_unsaved,
                "offer": drafts.offer if drafts else "",
                "trouble": drafts.trouble if drafts else "",
            }
            self._latest = state, Snapshot(content)
        return self._latest[1]

    def _act(self, message: dict[str, Any]) -> dict[str, Any] | None:
        edits, drafts = self.edits, self._saving.drafts
        if message.get("key"):
            message = message | {"key": edits.present(FenceKey(*message["key"]))}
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
            case {"do": "limit", "key": key, "about": limit, "text": text} if limit in LIMITS:
                edits.set_limit(FenceKey(*key), limit, text.strip(), message.get("zone", "UTC"))
            case {"do": "attribute", "key": key, "name": name, "text": text}:
                if name.strip() in ("", "name", "category"):
                    raise gs.Error("an attribute needs a name of its own.")
                edits.set_attribute(FenceKey(*key), name.strip(), text.strip())
            case {"do": "restore"} if drafts:
                drafts.restore(lambda draft: edits.replace(gs.Geofences.read(draft, name="name", category="category")))
                self._map.fit(edits.fences)
            case {"do": "decline"} if drafts:
                drafts.decline()
            case {"do": "columns", "path": path, "layer": layer}:
                return {"columns": columns_of(path.strip(), layer.strip())}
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
                    return self._import(str(copy), options, is_upload=True)
            case {"do": "import", "path": path, "options": options}:
                return self._import(path, options)
            case {"do": "save", "path": path}:
                return self._saving.save(path.strip(), replace=message.get("replace", False))
        return None

    def _import(self, path: str, options: dict[str, str], *, is_upload: bool = False) -> dict[str, Any]:
        if not path.strip():
            raise gs.Error("give the path of a file, or upload one.")
        others = read(path.strip(), **{name: text.strip() for name, text in options.items() if text.strip()})
        if is_upload:
            others.origin = None  # its copy is about to go
        replaced, crs = self.edits.take_in(others), self.edits.fences.crs
        if len(others):
            self._map.fit(others)
        replacing = f", replacing {replaced:,} of the same name" if replaced else ""
        done = f"Imported {texts.counted(len(others), 'fence')}{replacing}."
        converted = [f"They were converted from {others.crs:.40} to {crs:.40}, which the others are in."] * (
            others.crs != crs
        )
        return {
            "done": " ".join([done, *converted, *others.notices[:3]]),
            "columns": columns_of(path.strip(), options.get("layer", "").strip()),
        }

    def _list(self, version: Any, selected: int | None) -> dict[str, Any]:
        matching = np.flatnonzero(_matches(version, self._search))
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


def _matches(version: Any, search: str) -> Any:
    """Tell which fences have a text in their names or attributes. ``depth=12`` asks for one attribute's whole value."""
    columns = {name: version.attribute(name).cast(pa.string()) for name in (version.attribute_names if search else ())}
    name, equals, value = (part.strip().lower() for part in search.partition("="))
    if equals and (asked := [column for title, column in columns.items() if title.lower() == name]):
        found = [pc.equal(pc.utf8_lower(column), value) for column in asked]
    else:
        full_names = pc.binary_join_element_wise(version.categories, version.names, "/")
        found = [pc.match_substring(column, search, ignore_case=True) for column in (full_names, *columns.values())]
    return np.any([np.asarray(marks.fill_null(fill_value=False), bool) for marks in found], axis=0)


def _described(version: Any, position: int) -> dict[str, Any]:
    fence = version[position]
    (area,) = version.take(np.array([position])).areas
    facts = [["Area", f"{area / 1e6:,.2f} km²" if area >= 1e5 else f"{area:,.0f} m²"]] if area else []
    given = {name: value for name, value in fence.attributes.items() if value is not None}
    written = {
        name: str(value).removesuffix("+00:00") if isinstance(value, datetime) else str(value)
        for name, value in given.items()
    }
    # A building's floor, say, is an attribute like any other.
    numeric = [name for name in version.attribute_names if version.attribute(name).type in (pa.int64(), pa.float64())]
    limits = [name for name in LIMITS if name not in numeric]
    return {
        "key": [fence.category, fence.name],
        "facts": facts,
        "attributes": [[name, written.get(name, "")] for name in version.attribute_names if name not in limits],
        "limits": {name: written.get(name, "") for name in limits},
        "shape": fence_shapes.editable(fence, version.crs),
    }
