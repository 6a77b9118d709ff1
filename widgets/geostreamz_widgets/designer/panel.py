"""The Designer's panel: it acts on the browser's messages, and says what to draw."""

import threading
from pathlib import Path
from typing import Any

import geostreamz as gs
from geostreamz_widgets.dashboard.controls import Controls
from geostreamz_widgets.designer import palette, rows, views
from geostreamz_widgets.designer.card import Card
from geostreamz_widgets.designer.design import Sketch
from geostreamz_widgets.designer.editor_slot import Editors
from geostreamz_widgets.editors.geofence import fence_panel
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.panel import Snapshot


class Board(Controls):
    """The toolbar, the graph, the form and the rows. static/designer.js is the other end."""

    _esm = assets.module("designer/static/designer.js")
    _css = assets.styles("shared/static/parts.css", "designer/static/designer.css", "designer/static/form.css")

    def __init__(self, service: gs.Service) -> None:
        self._editing = threading.RLock()  # the browser's messages and the timer come in different threads
        self.sketch = Sketch(service)
        self.editors = Editors(self.sketch, self._editing)
        self._rows = rows.Rows(self.hurry)
        self._palette = palette.offers()
        self._selected: int | None = None
        self._tab = "out"
        self._port: str | None = None
        self._heard = 0
        self._refused: dict[str, str] = {}
        self._saving: dict[str, Any] = {}
        self._saved: set[Path] = set()
        self._blame: dict[tuple[int, str], str] = {}
        self._may_call: object = None
        self._drawn: tuple[object, dict[str, Any]] = None, {}
        super().__init__(service)

    def receive(self, message: dict[str, Any]) -> None:
        with self._editing:
            self.sketch.follow()
            self._refused, self._saving = {}, {}
            try:
                self._act(message)
            except Exception as error:  # noqa: BLE001 - no cell is there to show it
                self._refused = {message.get("beside", ""): texts.reason(error)}
            self._heard = max(self._heard, message.get("said", 0))
            self.editors.close_if_stale()
        self.hurry()

    def snapshot(self) -> Snapshot:
        run = super().snapshot().content
        with self._editing:
            sketch = self.sketch
            sketch.follow()
            self.editors.close_if_stale()
            card, service = sketch.card(self._selected), sketch.service
            changed = dict(service.description) != dict(service.started)
            return Snapshot(
                {
                    **{key: run[key] for key in ("name", "status", "blocked", "doing", "errors")},
                    **self._drawing(card),
                    "palette": self._palette,
                    "changed": changed and run["status"] in ("running", "paused", "failing"),
                    "counts": {
                        name: [int(row["in"] if row["kind"] == "output" else row["out"]), int(row["rejected"])]
                        for name, row in service.stats()[["kind", "in", "out", "rejected"]].iterrows()
                    },
                    "undo": bool(sketch.undos),
                    "redo": bool(sketch.redos),
                    "heard": self._heard,
                    "refused": self._refused,
                    "saving": self._saving,
                    "editor": self.editors.title,
                    "pane": {"tab": self._tab, **self._pane(card)},
                }
            )

    def _drawing(self, card: Card | None) -> dict[str, Any]:
        """Return what changes only with an edit."""
        sketch = self.sketch
        state = self._state(card)
        if self._drawn[0] != state:
            drawing = {
                "graph": views.graph(sketch),
                "form": card and views.form(sketch, card, self._blame),
                "python": self._python() if self._tab == "python" else {},
            }
            self._drawn = state, drawing
        return self._drawn[1]

    def _pane(self, card: Card | None) -> dict[str, Any]:
        if self._may_call != self._state(card):
            self._may_call = None  # one press of Preview is one preview
        if card is None or self._tab == "python":
            return {"note": "Select an element to see its fields and its rows."}
        if self._tab == "fields":
            return rows.fields(self.sketch, card)
        return self._rows.of(self.sketch, card, self._tab, self._port, may_call=self._may_call == self._state(card))

    def _state(self, card: Card | None) -> object:
        """Return all that a drawing or a preview depends on."""
        fences = [each.current() for each in self.sketch.holding(gs.Geofences)]
        return self.sketch.cards, card, self._tab, self._port, fences

    def _python(self) -> dict[str, str]:
        try:
            self._require_whole("there is no Python yet")
            return {"code": self.sketch.service.to_python()}
        except gs.Error as error:
            return {"note": str(error)}

    def _act(self, message: dict[str, Any]) -> None:
        sketch = self.sketch
        if message.get("do") != "set":
            sketch.mark()
        match message:
            case {"command": command}:
                if command == "start":
                    self._require_whole("could not start")
                super().receive(message)
            case {"do": "select", "key": key}:
                self._selected = key
            case {"do": "tab", "tab": tab}:
                self._tab = tab
            case {"do": "port", "port": port}:
                self._port = port
            case {"do": "add", "kind": kind, "type": name}:
                self._selected = sketch.add(kind, name, sketch.card(self._selected)).key
            case {"do": "undo" | "redo" as way}:
                getattr(sketch, way)()
            case {"do": "save", "path": path}:
                self._save(path.strip(), replace=message.get("replace", False))
            case {"do": "close editor"}:
                self.editors.close()
            case {"key": key} if card := sketch.card(key):
                self._edit(card, message)

    def _edit(self, card: Card, message: dict[str, Any]) -> None:
        sketch = self.sketch
        match message:
            case {"do": "set", "option": option, "value": value}:
                self._fill(card, option, value)
            case {"do": "choose", "option": option, "choice": choice}:
                kind = next(each.kind for each in gs.catalog.options_of(card.model) if each.name == option)
                self._fill(card, option, sketch.holding(views.HOLDS[kind])[int(choice)] if choice else None)
            case {"do": "new fences", "option": option}:
                labels = {fences.label for fences in sketch.holding(gs.Geofences)}
                names = ("fences", *(f"fences_{number + 2}" for number in range(len(labels))))
                self._fill(card, option, gs.Geofences(label=next(name for name in names if name not in labels)))
                self.editors.open(sketch.cards[card.name], option)
            case {"do": "read fences", "option": option, "file": file}:
                given = {name: text.strip() for name, text in file.items() if name != "path" and text.strip()}
                self._fill(card, option, fence_panel.read(file["path"].strip(), **given))
            case {"do": "open editor", "option": option}:
                self.editors.open(card, option)
            case {"do": "connect" | "disconnect" as way, "link": link, "port": port}:
                if gs.Link.parse(link).name in sketch.cards:
                    getattr(sketch, way)(gs.Link.parse(link), card, port)
            case {"do": "rename", "name": name}:
                sketch.rename(card, name.strip())
            case {"do": "delete"}:
                sketch.delete(card)
            case {"do": "preview"}:
                self._selected, self._may_call = card.key, self._state(card)

    def _fill(self, card: Card, option: str, value: Any) -> None:
        before = self.sketch.service.problems().get(card.name)
        self.sketch.fill(card, option, value)
        if (problem := self.sketch.service.problems().get(card.name)) and problem != before:
            self._blame[card.key, problem] = option

    def _require_whole(self, failure: str) -> None:
        """Raise unless the service's description is all that the graph and the forms show."""
        if not self.sketch.cards:
            raise gs.Error(f"{failure}: the service has no elements. Add an input first.")
        for node in views.graph(self.sketch)["nodes"]:
            if node["problem"]:
                raise gs.Error(f"{failure}: {node['name']}: {node['problem']}")

    def _save(self, text: str, *, replace: bool) -> None:
        self._require_whole("could not save")
        path = Path(text).expanduser().absolute()
        if path.suffix.lower() not in (".yaml", ".yml"):
            raise gs.Error(f"a service file's name ends in .yaml or .yml, and {text!r} does not.")
        if path.exists() and path not in self._saved and not replace:
            self._saving = {"note": f"{path} exists.", "confirm": True}
            return
        self.sketch.service.save(path, overwrite=replace)
        self._saved.add(path)
        self._saving = {"note": f"Saved {path}"}
