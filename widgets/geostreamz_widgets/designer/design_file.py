"""Where a design is kept: its service file, the places of its boxes beside that, and its draft."""

import contextlib
import hashlib
import json
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import geostreamz as gs
from geostreamz.extension import read_entries
from geostreamz_widgets.designer import plain_cards
from geostreamz_widgets.designer.card import Card
from geostreamz_widgets.designer.design import Design, in_order
from geostreamz_widgets.shared import texts
from geostreamz_widgets.shared.draft_files import DraftFiles

SUFFIXES = (".yaml", ".yml")
_DRAFT_VERSION = 1


class DesignFile:
    """A design, with the file that it was opened from or saved to. Its panel calls it under a lock."""

    design: Design
    _saved: object
    _service_drafted: gs.Service | None = None

    def __init__(self, given: gs.Service | str | Path) -> None:
        """A name comes back as it was left, and so does a file that has not changed. Any other draft is offered."""
        self.path = given.expanduser().absolute() if isinstance(given, Path) else None
        self.note = ""
        """What the user should know of how it was opened."""
        self._digest, self._is_edited = "", False
        self.drafts = DraftFiles(given.name if isinstance(given, gs.Service) else str(self.path or given), ".json")
        if self.path:  # a design that was begun by name, and saved as this file, has one draft under both
            drafts = (draft for draft in self.drafts.present.parent.glob("*.json") if "." not in draft.stem)
            own = [draft for draft in drafts if _heading(draft).get("path") == str(self.path)]
            self.drafts.present = max(own, key=lambda draft: draft.stat().st_mtime_ns, default=self.drafts.present)
        if self.path and self.path.exists():
            self.open(self.path)
        else:
            name = self.path.stem if self.path else given
            self.design = Design(given if isinstance(given, gs.Service) else gs.Service(str(name)))
            self.note = f"There is no {given} yet. Save will make it." if self.path else ""
            self._saved = self._drafted = self._state()
        self._come_back(is_named=isinstance(given, str))

    @property
    def is_unsaved(self) -> bool:
        """Whether it has been edited here, and is in no file as it is now."""
        return self._is_edited and self._state() != self._saved

    @property
    def offer(self) -> str:
        """When the draft that is offered was kept, and of which service; empty if there is none."""
        name = (draft := self.drafts.offered) and _heading(draft).get("name")
        return f"{self.drafts.offer} (the service {name})" if name else self.drafts.offer

    @property
    def definitions(self) -> dict[str, Path]:
        """The files of definitions that an import has written beside the service file, by name."""
        return {file.stem: file for file in sorted(self.path.parent.glob("definitions/*.json"))} if self.path else {}

    def keep_draft(self, *, is_edit: bool = False) -> None:
        """Bring the draft up to date. `is_edit` says that any change was made here, and not in a cell."""
        if self.design.service is not self._service_drafted:  # its cell was run again
            self._service_drafted, self._is_edited, self.drafts.is_own = self.design.service, False, False
        if (state := self._state()) != self._drafted:
            self._drafted, self._is_edited = state, self._is_edited or is_edit
            if self._is_edited:
                self.drafts.write(self._write_draft)

    def open(self, path: Path) -> None:
        """Take the design from a service file, however unfinished."""
        name, entries = read_entries(path := path.expanduser().absolute())
        places: dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):  # the boxes are then laid out
            places = {key: (float(x), float(y)) for key, (x, y) in json.loads(_layout(path).read_bytes()).items()}
        self._begin(name, [replace(Card.of_entry(entry), place=places.get(entry.name)) for entry in entries])
        self.path, self._digest = path, _digest(path)
        self._saved = self._drafted = self._state()

    def open_instead(self, path: Path) -> None:
        """Do as `open`. Work that is not saved is set aside, and offered."""
        is_unsaved = self.is_unsaved
        self.open(path)
        self.drafts.is_own, self._is_edited = self.drafts.is_own and not is_unsaved, True
        self.drafts.write(self._write_draft)

    def save(self, text: str, *, replace: bool) -> dict[str, Any]:
        """Save it, unless that needs a question. Return a `note`, and whether to `confirm`."""
        path = Path(text).expanduser().absolute()
        if path.suffix.lower() not in SUFFIXES:
            raise gs.Error(f"a service file's name ends in .yaml or .yml, and {text!r} does not.")
        if path.exists() and not replace and (path != self.path or _digest(path) != self._digest):
            is_own = path == self.path and self._digest
            return {"note": f"{path} {'has been changed by another program' if is_own else 'exists'}.", "confirm": True}
        self.design.service.save(path, overwrite=replace)
        if places := {name: card.place for name, card in self.design.cards.items() if card.place}:
            _layout(path).write_text(json.dumps(places), "utf-8")
        else:
            _layout(path).unlink(missing_ok=True)
        self.path, self._digest, self._saved, self.note = path, _digest(path), self._state(), ""
        if self._is_edited:
            self.drafts.write(self._write_draft)
        return {"note": f"Saved {path}"}

    def restore(self) -> None:
        """Go on from the draft that is offered."""
        self.drafts.restore(lambda path: self._restore(_read_draft(path)))

    def _come_back(self, *, is_named: bool) -> None:
        if not self.drafts.present.is_file():
            return
        try:
            draft = _read_draft(self.drafts.present)
            if not draft["is_unsaved"]:
                self.drafts.is_own = True
                if is_named and Path(draft["path"]).is_file():
                    self.open(Path(draft["path"]))
                elif is_named:
                    self._restore(draft)
            elif is_named or (self.path and (draft["path"], draft["digest"]) == (str(self.path), self._digest)):
                self.restore()
                self.note = "This is your design as you left it."
        except (gs.Error, OSError) as error:
            self.note = f"The last design cannot be opened: {texts.reason(error)}"
        self._service_drafted = self.design.service

    def _begin(self, name: str, cards: list[Card]) -> None:
        old = getattr(self, "design", None)
        if old and old.service.name != name and old.service.status in ("running", "paused", "failing", "scheduled"):
            raise gs.Error(f"{old.service.name} is running, and would go on out of sight. Stop it first.")
        in_order(cards)
        design = old if old and old.service.name == name else Design(gs.Service(name))
        undos = list(design.undos)
        design.load(cards)
        if not design.undos[-1]:
            design.undos.clear()
            design.undos.extend(undos)
        self.design, self._service_drafted = design, design.service

    def _restore(self, draft: dict[str, Any]) -> None:
        path, bases = draft["path"] and Path(draft["path"]), list(self.design.cards.values())
        if path and path != self.path:
            with contextlib.suppress(gs.Error):
                bases += map(Card.of_entry, read_entries(path)[1])
        self._begin(draft["name"], plain_cards.from_plain(draft, bases))
        self.path, self._digest, self._is_edited = path or None, draft["digest"], True
        self._saved, self._drafted = None, self._state()

    def _state(self) -> object:
        cards = self.design.cards.values()
        drawn = [fences.current() for fences in self.design.holding(gs.Geofences) if not fences.origin]
        return [
            (card.name, card.model, card.sources, card.values, card.definition, card.reason, card.place)
            for card in cards
        ], drawn

    def _write_draft(self, path: Path) -> None:
        own = {"version": _DRAFT_VERSION, "name": self.design.service.name, "is_unsaved": self.is_unsaved}
        own |= {"path": str(self.path or ""), "digest": self._digest}
        path.write_text(json.dumps(own | plain_cards.to_plain(self.design)), "utf-8")


def _read_draft(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError, AttributeError):
        if (draft := json.loads(path.read_bytes())).get("version") == _DRAFT_VERSION:
            return dict(draft)
    raise gs.Error(f"{path} is damaged, or from a later geostreamz.")


def _heading(path: Path) -> dict[str, Any]:
    """Return the `name` and the `path` of a draft, or nothing if it cannot be read."""
    with contextlib.suppress(gs.Error, OSError):
        return _heading_at(path, path.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=64)
def _heading_at(path: Path, changed: int) -> dict[str, Any]:
    return {key: value for key, value in _read_draft(path).items() if key in ("name", "path")}


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _layout(path: Path) -> Path:
    return path.with_suffix(".layout.json")
