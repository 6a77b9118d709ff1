"""The Designer's panel: it acts on the browser's messages, and says what to draw."""

import threading
from pathlib import Path
from typing import Any

import geostreamz as gs
from geostreamz.extension import Link
from geostreamz_widgets.dashboard.controls import Controls
from geostreamz_widgets.designer import palette, rows, views
from geostreamz_widgets.designer.card import Card
from geostreamz_widgets.designer.design import Design
from geostreamz_widgets.designer.editor_slot import EditorSlot
from geostreamz_widgets.editors.geofence import fence_panel
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.panel import Snapshot


class DesignerPanel(Controls):
    """The toolbar, the graph, the form and the rows. static/designer.js is the other end.

    The kernel's thread and the timer's both change it, under one lock.
    """

    _esm = assets.module("designer/static/designer.js")
    _css = assets.styles("shared/static/parts.css", "designer/static/designer.css", "designer/static/form.css")

    def __init__(self, service: gs.Service) -> None:
        self._editing = threading.RLock()  # the browser's messages and the timer come in different threads
        self.design = Design(service)
        self.editors = EditorSlot(self.design, self._editing)
        self._rows = rows.RowPreviews(self.hurry)
        self._palette = palette.offers()
        self._selected: int | None = None
        self._tab = "out"
        self._port: str | None = None
        self._handled = 0
        self._refused: dict[str, str] = {}
        self._saving: dict[str, Any] = {}
        self._saved: set[Path] = set()
        self._option_at_fault: dict[tuple[int, str], str] = {}
        self._may_call: object = None
        self._drawn: tuple[object, dict[str, Any]] = None, {}
        super().__init__(service)

    def receive(self, message: dict[str, Any]) -> None:
        with self._editing:
            self.design.follow()
            self._refused, self._saving = {}, {}
            try:
                self._act(message)
            except Exception as error:  # noqa: BLE001 - no cell is there to show it
                self._refused = {message.get("beside", ""): texts.reason(error)}
            self._handled = max(self._handled, message.get("sequence", 0))
            self.editors.close_if_stale()
        self.hurry()

    def snapshot(self) -> Snapshot:
        run = super().snapshot().content
        with self._editing:
            design = self.design
            design.follow()
            self.editors.close_if_stale()
            card, service = design.card(self._selected), design.service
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
                    "undo": bool(design.undos),
                    "redo": bool(design.redos),
                    "handled": self._handled,
                    "refused": self._refused,
                    "saving": self._saving,
                    "editor": self.editors.title,
                    "pane": {"tab": self._tab, **self._pane(card)},
                }
            )

    def _drawing(self, card: Card | None) -> dict[str, Any]:
        """Return what changes only with an edit."""
        design = self.design
        state = self._state(card)
        if self._drawn[0] != state:
            drawing = {
                "graph": views.graph(design),
                "form": card and views.form(design, card, self._option_at_fault),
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
            return rows.fields(self.design, card)
        return self._rows.of(self.design, card, self._tab, self._port, may_call=self._may_call == self._state(card))

    def _state(self, card: Card | None) -> object:
        """Return all that a drawing or a preview depends on."""
        fences = [collection.current() for collection in self.design.holding(gs.Geofences)]
        return self.design.cards, card, self._tab, self._port, fences

    def _python(self) -> dict[str, str]:
        try:
            self._require_whole("there is no Python yet")
            return {"code": self.design.service.to_python()}
        except gs.Error as error:
            return {"note": str(error)}

    def _act(self, message: dict[str, Any]) -> None:
        design = self.design
        if message.get("do") != "set":
            design.mark()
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
                self._selected = design.add(kind, name, design.card(self._selected)).key
            case {"do": "undo" | "redo" as way}:
                getattr(design, way)()
            case {"do": "save", "path": path}:
                self._save(path.strip(), replace=message.get("replace", False))
            case {"do": "close editor"}:
                self.editors.close()
            case {"key": key} if card := design.card(key):
                self._edit(card, message)

    def _edit(self, card: Card, message: dict[str, Any]) -> None:
        design = self.design
        match message:
            case {"do": "set", "option": option, "value": value}:
                self._fill(card, option, value)
            case {"do": "choose", "option": option, "choice": choice}:
                kind = next(known.kind for known in gs.catalog.options_of(card.model) if known.name == option)
                self._fill(card, option, design.holding(views.HOLDS[kind])[int(choice)] if choice else None)
            case {"do": "new fences", "option": option}:
                labels = {fences.label for fences in design.holding(gs.Geofences)}
                names = ("fences", *(f"fences_{number + 2}" for number in range(len(labels))))
                self._fill(card, option, gs.Geofences(label=next(name for name in names if name not in labels)))
                self.editors.open(design.cards[card.name], option)
            case {"do": "read fences", "option": option, "file": file}:
                given = {name: text.strip() for name, text in file.items() if name != "path" and text.strip()}
                self._fill(card, option, fence_panel.read(file["path"].strip(), **given))
            case {"do": "open editor", "option": option}:
                self.editors.open(card, option)
            case {"do": "connect" | "disconnect" as way, "link": link, "port": port}:
                if Link.parse(link).name in design.cards:
                    getattr(design, way)(Link.parse(link), card, port)
            case {"do": "rename", "name": name}:
                design.rename(card, name.strip())
            case {"do": "delete"}:
                design.delete(card)
            case {"do": "preview"}:
                self._selected, self._may_call = card.key, self._state(card)

    def _fill(self, card: Card, option: str, value: Any) -> None:
        before = self.design.service.problems().get(card.name)
        self.design.fill(card, option, value)
        if (problem := self.design.service.problems().get(card.name)) and problem != before:
            self._option_at_fault[card.key, problem] = option

    def _require_whole(self, failure: str) -> None:
        """Raise unless the service's description is all that the graph and the forms show."""
        if not self.design.cards:
            raise gs.Error(f"{failure}: the service has no elements. Add an input first.")
        for node in views.graph(self.design)["nodes"]:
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
        self.design.service.save(path, overwrite=replace)
        self._saved.add(path)
        self._saving = {"note": f"Saved {path}"}
