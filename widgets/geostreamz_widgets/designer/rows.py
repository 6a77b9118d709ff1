"""The rows that reach and leave an element: the run's latest, or else a preview."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import geostreamz as gs
from geostreamz.extension import Link
from geostreamz_widgets.designer.card import Card
from geostreamz_widgets.designer.design import Design
from geostreamz_widgets.editors.previews import RECORDS, kept_notices
from geostreamz_widgets.shared import texts
from geostreamz_widgets.shared.background import BackgroundValue

_ROWS = 20


class RowPreviews:
    """The rows shown for a card. Previews are made in a thread, one at a time, so a slow file holds up no widget."""

    def __init__(self, on_ready: Callable[[], None]) -> None:
        self._preview: BackgroundValue[dict[str, Any]] = BackgroundValue({}, on_ready)

    def of(self, design: Design, card: Card, side: str, port: str | None, *, may_call: bool) -> dict[str, Any]:
        """Return a `note` and perhaps a `table` for a card's ``in``, ``out`` or ``rejects``.

        Where that side has several `ports`, the rows are those of `port`, or else of the first.
        Without `may_call`, a preview that would run a user's function or send requests is offered and not made.
        """
        ports: list[str | None] = ["rejects"]
        if side == "in" or (card.kind, side) == ("output", "out"):
            ports = [inlet for inlet in card.input_ports if card.sources.get(inlet)]
        elif side == "out":
            ports = [outlet for outlet in design.outlets(card) if outlet != "rejects"]
        port = port if port in ports else next(iter(ports), None)
        shown = self._at(design, card, side, port, may_call=may_call)
        return shown | {"ports": ports, "port": port} if ports[1:] else shown

    def _at(self, design: Design, card: Card, side: str, port: str | None, *, may_call: bool) -> dict[str, Any]:
        if card.kind == "input" and side == "in":
            return {"note": "An input reads no other element. Its records are under Rows out."}
        if _has_run(design, card):
            frame = _latest(design, card, side, port).tail(_ROWS)
            note = "The latest rows of the run, newest first." if len(frame) else "None in this run."
            if side == "out" and len(held := (withheld := design.service.withheld())[withheld["element"] == card.name]):
                frame, note = held[["message"]].tail(_ROWS), "What it would have sent, newest first. Nothing was sent."
            return {"note": note, "table": texts.as_table(frame[::-1])}
        if card.kind == "output" and side == "rejects":
            return {"note": "An output has rejects only once it has run."}
        reads = side == "in" or card.kind == "output"
        links = list(card.sources.get(port or "", ())) if reads else [Link(card.name, port)]
        flow = design.flow(links)
        if flow is None or (card.mistakes and not reads):
            if side == "out" and not reads and design.incoming(card):
                shown = self._at(design, card, "in", card.input_ports[0], may_call=may_call)
                return shown | {"note": f"Until it is filled in, these are the rows that reach it. {shown['note']}"}
            return {"note": "Rows show here once this element, and all that it reads, is connected and filled in."}
        if design.calls_function(link.name for link in links) and not may_call:
            return {"note": "A preview would call a function of yours, or a web service.", "ask": True}
        wanted = (links, design.service.description, [fences.current() for fences in design.holding(gs.Geofences)])
        is_current, shown = self._preview.get((wanted, may_call and card), partial(_preview, flow))
        return shown if is_current else {"note": "Making a preview…", "busy": True}


def _preview(flow: gs.Flow) -> dict[str, Any]:
    try:
        with kept_notices() as notices:
            frame = flow.preview(RECORDS)
    except Exception as error:  # noqa: BLE001 - no cell is there to show it
        return {"note": f"There is no preview: {texts.reason(error)}"}
    note = " ".join(
        [f"Preview: {texts.counted(len(frame), 'row')} from up to {RECORDS:,} records of each input.", *notices]
    )
    return {"note": texts.for_a_form(note), "table": texts.as_table(frame.head(_ROWS))}


def notices(service: gs.Service) -> dict[str, Any]:
    """Return what the service has told the user."""
    told = [[texts.for_a_form(notice)] for notice in service.notices()[: -_ROWS - 1 : -1]]
    note = "What the service has told you, newest first." if told else "The service has had nothing to say."
    return {"note": note, "table": {"columns": ["Notice"], "rows": told}}


def fields(design: Design, card: Card) -> dict[str, Any]:
    """Return the definition of what leaves a card, or else of what reaches it."""
    leaving = design.flow([Link(card.name)])
    flow = leaving or design.incoming(card)
    definition = flow.definition if flow else card.definition
    if definition is None:
        return {"note": "It has no definition yet."}
    roles = texts.roles(definition)
    roles |= {name: f"{roles[name]}, {definition.crs}" for name in definition.geometry_fields}
    rows = [[name, field.label, roles.get(name, "")] for name, field in definition.fields.items()]
    note = f"The fields that {'leave' if leaving or card.definition else 'reach'} {card.name}."
    return {"note": note, "table": {"columns": ["Field", "Type", "Role"], "rows": rows}}


def _latest(design: Design, card: Card, side: str, port: str | None) -> pd.DataFrame:
    service = design.service
    if side == "in" and len(card.sources) > 1:
        # The run keeps what came in at all ports together, so ask the elements that it came from.
        links = card.sources.get(port or "", ())
        frames = [_latest(design, design.cards[link.name], "out", link.port) for link in links]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    if side == "out" and card.kind != "output":
        return service.latest(card.name, port or design.outlets(card)[0] or "out")
    if side == "rejects":
        return service.rejects(card.name, last=_ROWS, with_time=True).drop(columns="element")
    return service.latest(card.name, None if side == "out" else side)


def _has_run(design: Design, card: Card) -> bool:
    """Tell whether the last run had this element, and all that it reads, as they are now."""
    service = design.service
    started, now = service.started, service.description
    same = all(name in now and started.get(name) == now[name] for name in design.upstream([card.name]))
    return same and card.name in service.stats().index
