"""The Designer's panel: it acts on the browser's messages, and says what to draw."""

import contextlib
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import geostreamz as gs
from geostreamz.extension import Link, reaching_outputs
from geostreamz_widgets.dashboard.controls import Controls
from geostreamz_widgets.designer import palette, rows, views
from geostreamz_widgets.designer.card import Card, Unconverted
from geostreamz_widgets.designer.design import Design
from geostreamz_widgets.designer.design_file import DesignFile
from geostreamz_widgets.designer.editor_slot import EditorSlot
from geostreamz_widgets.designer.trial import PastTrial
from geostreamz_widgets.editors.geofence import fence_saving
from geostreamz_widgets.editors.previews import kept_notices
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.background import BackgroundValue
from geostreamz_widgets.shared.panel import Snapshot


class DesignerPanel(Controls):
    """The toolbar, the graph, the form and the rows. static/designer.js is the other end.

    The kernel's thread and the timer's both change it, under one lock.
    """

    _esm = assets.module("designer/static/designer.js")
    _css = assets.styles("shared/static/parts.css", "designer/static/designer.css", "designer/static/form.css")
    lists_files = True

    def __init__(self, given: gs.Service | str | Path) -> None:
        self._editing = threading.RLock()  # the browser's messages and the timer come in different threads
        self.file = DesignFile(given)
        self.editors = EditorSlot(self.design, self._editing)
        self._rows = rows.RowPreviews(self.hurry)
        self._resets: BackgroundValue[list[str]] = BackgroundValue([], self.hurry)
        self._obstacle: BackgroundValue[str] = BackgroundValue("", self.hurry)
        self._trial = PastTrial(self.hurry)
        self._palette = palette.offers()
        self._selected: int | None = None
        self._tab = "out"
        self._port: str | None = None
        self._handled = self._openings = 0
        self._refused: dict[str, str] = {}
        self._answer: dict[str, Any] = {}
        self._note = self.file.note
        self._option_at_fault: dict[tuple[int, str], str] = {}
        self._may_call: object = None
        self._drawn: tuple[object, dict[str, Any]] = None, {}
        super().__init__(self.design.service)

    @property
    def design(self) -> Design:
        """The cards. They are others once a file is opened."""
        return self.file.design

    def receive(self, message: dict[str, Any]) -> None:
        with self._editing:
            self._follow()
            self._refused, self._answer, self._note, self._refusal = {}, {}, "", None
            try:
                self._act(message)
            except Exception as error:  # noqa: BLE001 - no cell is there to show it
                self._refused = {message.get("beside", ""): texts.reason(error)}
            self._handled = max(self._handled, message.get("sequence", 0))
            self._service, self.editors.design = self.design.service, self.design
            self.editors.close_if_stale()
            self.file.keep_draft(is_edit=True)
        self.hurry()

    def snapshot(self) -> Snapshot:
        run = super().snapshot().content
        with self._editing:
            self._follow()
            design, file = self.design, self.file
            card, service = design.card(self._selected), design.service
            is_active = run["status"] in ("running", "paused", "failing")
            changed = is_active and dict(service.description) != dict(service.started)
            return Snapshot(
                {
                    **{key: run[key] for key in ("name", "status", "blocked", "doing", "withheld")},
                    **self._drawing(card),
                    "errors": [*run["errors"], *filter(None, [file.drafts.trouble])],
                    "palette": self._palette,
                    "changed": changed,
                    "resets": self._known_resets() if changed else [],
                    "trial": self._trial.snapshot(service) if changed else None,
                    "obstacle": self._known_obstacle(),
                    "counts": views.counts(service),
                    "undo": bool(design.undos),
                    "redo": bool(design.redos),
                    "handled": self._handled,
                    "openings": self._openings,
                    "refused": self._refused,
                    "answer": self._answer,
                    "note": self._note,
                    "path": _shown_path(file.path),
                    "unsaved": file.is_unsaved or self.editors.has_changes,
                    "offer": file.offer,
                    "notices": len(service.notices()),
                    "editor": self.editors.title,
                    "unapplied": self.editors.has_changes,
                    "pane": {"tab": self._tab, **self._pane(card)},
                }
            )

    def _follow(self) -> None:
        """Take in what cells, and the editor that is open, have done."""
        self.design.follow()
        self.editors.close_if_stale()
        self.file.keep_draft(is_edit=self.editors.widget is not None)

    def _known_resets(self) -> list[str]:
        service = self.design.service
        is_current, resets = self._resets.get((service.description, service.started), partial(_resets, service))
        return resets if is_current else []

    def _known_obstacle(self) -> str:
        """Return what would keep the service from starting, though each box is right by itself."""
        service = self.design.service
        if not any(logical.kind == "output" for logical in service.description.values()):
            return ""
        return self._obstacle.get((service.description, self._handled), partial(_obstacle, service))[1]

    def _unread_inputs(self) -> list[str]:
        description = self.design.service.description
        read = reaching_outputs(description)
        return [name for name, logical in description.items() if logical.kind == "input" and name not in read]

    def _drawing(self, card: Card | None) -> dict[str, Any]:
        """Return what changes only with an edit."""
        design = self.design
        state = self._state(card)
        if self._drawn[0] != state:
            drawing = {
                "graph": views.graph(design),
                "form": card
                and views.form(design, card, self._option_at_fault) | {"definitions": list(self.file.definitions)},
                "python": self._python() if self._tab == "python" else {},
            }
            self._drawn = state, drawing
        return self._drawn[1]

    def _pane(self, card: Card | None) -> dict[str, Any]:
        if self._may_call != self._state(card):
            self._may_call = None  # one press of Preview is one preview
        if self._tab == "notices":
            return rows.notices(self.design.service)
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
                if command in ("start", "send"):
                    self.editors.apply()
                    self._require_whole("could not start")
                    if "seen" in message and set(_resets(design.service)) - set(message["seen"]):
                        raise gs.Error("this would reset a step, as it says below. Press Apply again to go on.")
                super().receive(message)
            case {"do": "try", "path": path, "hours": hours}:
                self.editors.apply()
                self._require_whole("could not try it")
                self._trial.begin(design.service, path.strip(), hours)
            case {"do": "map trial"} if self._trial.comparison:
                self.editors.show_comparison(self._trial.comparison)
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
            case {"do": "move", "places": places}:
                design.move({key: (x, y) for key, x, y in places})
            case {"do": "close editor"}:
                if not message.get("discard"):
                    self.editors.apply()
                self.editors.close()
            case {"do": "save" | "open" | "restore" | "decline"}:
                self._act_on_files(message)
            case {"key": key} if card := design.card(key):
                self._edit(card, message)

    def _act_on_files(self, message: dict[str, Any]) -> None:
        match message:
            case {"do": "save", "path": path}:
                self.editors.apply()
                self._require_whole("could not save")
                self._answer = self.file.save(path.strip(), replace=message.get("replace", False))
            case {"do": "decline"}:
                self.file.drafts.decline()
            case {"do": "restore"}:
                self.file.restore()
                self._openings += 1
            case {"path": path} if Path(path.strip()).suffix.lower() == ".xml":
                self._answer = _imported(Path(path.strip()).expanduser(), replace=message.get("replace", False))
            case {"path": path}:
                self.editors.apply()
                self.file.keep_draft(is_edit=True)
                self.file.open_instead(Path(path.strip()))
                self._answer, self._openings = {"opened": True}, self._openings + 1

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
                self._fill(card, option, fence_saving.read(file["path"].strip(), **given))
            case {"do": "take definition", "name": name} if name in self.file.definitions:
                definition = gs.Definition.from_json(self.file.definitions[name].read_bytes())
                design.put(replace(card, definition=definition, guessed=False).filled({}))
            case {"do": "open editor", "option": option}:
                self.editors.open(card, option)
            case {"do": "fence columns", "file": file}:
                self._answer = {"columns": fence_saving.columns_of(file["path"].strip(), file["layer"].strip())}
            case {"do": "map"}:
                self.editors.show_map(card, self._port)
            case {"link": link} if Link.parse(link).name not in design.cards:
                pass  # it was deleted while the message was on its way
            case {"do": "connect", "link": link, "port": port}:
                if replaced := design.connect(Link.parse(link), card, port):
                    self._note = f"{link} now stands between {replaced} and {card.name}. "
                    self._note += f"To merge the two, connect {replaced} again."
            case {"do": "disconnect", "link": link, "port": port}:
                design.disconnect(Link.parse(link), card, port)
            case {"do": "insert", "type": name, "link": link, "port": port}:
                self._selected = design.insert(name, Link.parse(link), card, port).key
            case {"do": "retype", "type": name}:
                design.put(card.retyped(gs.catalog.model_for(card.kind, name)))
            case {"do": "accept"} if card.model is not Unconverted:
                design.put(replace(card, reason="").filled({}))
            case {"do": "copy"}:
                self._selected = design.copy(card).key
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


def _obstacle(service: gs.Service) -> str:
    try:
        with kept_notices():
            service.check()
    except Exception as error:  # noqa: BLE001 - no cell is there to show it
        return texts.reason(error)
    return ""


def _resets(service: gs.Service) -> list[str]:
    with contextlib.suppress(gs.Error), kept_notices():  # a start would be refused, and say why
        return service.resets() if service.status in ("running", "paused", "failing") else []
    return []


def _imported(export: Path, *, replace: bool) -> dict[str, Any]:
    """Convert a GeoEvent export into a folder named after it, and return its services to choose from."""
    folder = Path(export.stem)
    try:
        report = gs.import_geoevent(export, folder, overwrite=replace)
    except gs.Error as error:
        if not str(error).startswith("this would replace"):
            raise
        files = [[path.stem, _shown_path(path), ""] for path in sorted(folder.glob("*.yaml"))]
        return {
            "note": f"{folder}/ has other versions of its files. Open one, or replace them.",
            "confirm": True,
            "services": files,
        }
    note = f"{texts.counted(len(report.services), 'service')} and a report are in {folder}/."
    note += f" They read these environment variables: {', '.join(report.variables)}." * bool(report.variables)
    services = [
        [name, _shown_path(path), "to be mended" * (name in report.problems)] for name, path in report.services.items()
    ]
    return {"note": note, "services": services}


def _shown_path(path: Path | None) -> str:
    return str(path.relative_to(Path.cwd()) if path and path.is_relative_to(Path.cwd()) else path or "")
