"""The graph and the form, as the plain data that the browser draws."""

from collections.abc import Mapping
from typing import Any

import geostreamz as gs
from geostreamz.extension import FormError, Held, Link, Option
from geostreamz_widgets.designer import palette
from geostreamz_widgets.designer.card import Card, Unconverted
from geostreamz_widgets.designer.columns import columns_for
from geostreamz_widgets.designer.design import Design
from geostreamz_widgets.shared import paths, texts

HOLDS: dict[str, type] = {"definition": gs.Definition, "geofences": gs.Geofences}
_ABOUT_LINKS = ("nothing is connected", "it reads ", "merged flows", "a live input with no definition")
_NOUNS = {"when": "branch", "match": "fence attribute"}
_EXAMPLES = {
    ("apply", "adds"): "deck: double",
    ("buffer", "distance"): "500m, or an expression in metres",
    ("call", "adds"): "owner: string\nflag: {type: string, column: flags.0}",
    ("call", "headers"): "Authorization: Bearer ${TOKEN}",
    ("call", "url"): "https://example.org/ships/{id}",
    ("choice", "when"): "condition",
    ("range_fan", "range"): "2km, or an expression in metres",
    ("window", "stats"): "mean(speed)",
}


def graph(design: Design) -> dict[str, Any]:
    """Return the boxes and the links."""
    problems, nodes = design.service.problems(), []
    read = design.upstream(name for name, card in design.cards.items() if card.kind == "output")
    for name, card in design.cards.items():
        problem = texts.for_a_form(card.reason or str(FormError(card.mistakes)) or _problem(design, card, problems))
        nodes.append(
            {
                "key": card.key,
                "name": name,
                "kind": card.kind,
                "type": card.type,
                "state": _state(card, problem),
                "unread": name not in read,
                "place": card.place,
                "problem": problem,
                "inlets": card.input_ports,
                "optional": card.optional_ports,
                "outlets": _drawn_outlets(design, card),
            }
        )
    links = [
        {"source": link.name, "outlet": link.port, "target": name, "inlet": port}
        for name, card in design.cards.items()
        for port, several in card.sources.items()
        for link in several
    ]
    return {"nodes": nodes, "links": links}


def _state(card: Card, problem: str) -> str:
    if card.reason or not card.element:
        return "unconverted" if card.reason else "unfinished"
    return "waiting" if problem.startswith("it reads ") else "problem" if problem else ""


def counts(service: gs.Service) -> dict[str, list[int]]:
    """Return each element's rows, rejects, late rows and withheld rows."""
    stats = service.stats()
    figures = stats.reindex(columns=["rejected", "late", "withheld"]).astype(float).fillna(0).astype(int)
    figures.insert(0, "rows", stats["out"].astype(int))
    return {str(name): row for name, row in zip(figures.index, figures.to_numpy().tolist(), strict=True)}


def form(design: Design, card: Card, option_at_fault: Mapping[tuple[int, str], str]) -> dict[str, Any]:
    """Return a card's form. `option_at_fault` has the option whose change first led to each of a card's problems."""
    options, values = gs.catalog.options_of(card.model), card.values
    errors, maps = dict(card.mistakes), issubclass(card.model, gs.steps.MapFields)
    if not card.reason and (problem := _problem(design, card, design.service.problems())):
        place, _, reason = problem.partition(": ")
        if problem.startswith(_ABOUT_LINKS):
            errors[_beside(card, problem)] = problem
        elif not errors:
            only = options[0].name if len(options) == 1 else ":editor" if maps else ""
            errors = {place: reason} if place in values else {option_at_fault.get((card.key, problem), only): problem}
    incoming = design.incoming(card)
    readable = [
        str(Link(name, port))
        for name, other in design.cards.items()
        if card.name not in design.upstream([name])
        for port in _outlets(design, other)
    ]
    chief = card.model.positional if card.kind == "step" and not maps else None
    shown = [
        _option(design, card, option, values[option.name])
        | {
            "leads": option.required or option.name == chief or option.name in card.optional_ports,
            "required": option.required or option.name in card.unsupplied,
            "example": "event field" if option.name == "match" else _EXAMPLES.get((card.type, option.name), ""),
            "isDate": (card.type, option.name) == ("generator", "start"),
            "noun": _NOUNS.get(option.name, "field"),
        }
        for option in options
    ]
    return {
        "key": card.key,
        "name": card.name,
        "kind": card.kind,
        "type": card.type,
        "summary": palette.summary(card.model),
        "options": sorted(shown, key=lambda option: (not option["leads"], option["name"] != chief)),
        "optional": card.optional_ports,
        "errors": {place: texts.for_a_form(text) for place, text in errors.items()},
        "reason": texts.for_a_form(card.reason),
        "hasType": card.model is not Unconverted,
        "fields": list(incoming.definition.fields) if incoming and incoming.definition else [],
        "sources": {port: list(map(str, card.sources.get(port, ()))) for port in card.input_ports},
        "readable": readable,
        "definition": _label(card.definition) if card.definition else "",
        "maps": maps,
    }


def _problem(design: Design, card: Card, problems: Mapping[str, str]) -> str:
    for link in card.links:
        if not design.cards[link.name].element:
            return f"it reads {link.name}, which is not filled in yet."
    if card.input_ports and not card.links:
        return "nothing is connected to it."
    return problems.get(card.name, "")


def _outlets(design: Design, card: Card) -> list[str | None]:
    """Return the output ports, the main one first, and also any that is read though it is gone."""
    if card.kind == "output":
        return []
    main, *others = design.outlets(card)
    return list(dict.fromkeys([main, *others, *_read_ports(design, card)]))


def _drawn_outlets(design: Design, card: Card) -> list[str | None]:
    """Return the ports on a box. Most steps with state have one for late rows, which is drawn once it is read."""
    branches = card.element.when if isinstance(card.element, gs.steps.Choice) else {}
    shows_late = "late" in branches or "late" in _read_ports(design, card)
    return [port for port in _outlets(design, card) if port != "late" or shows_late]


def _read_ports(design: Design, card: Card) -> list[str]:
    links = (link for other in design.cards.values() for link in other.links)
    return [link.port for link in links if link.name == card.name and link.port]


def _beside(card: Card, problem: str) -> str:
    """Return the key of the Reads from that a problem with links belongs under."""
    others = card.input_ports[1:]
    return next((f":from {port}" for port in others if f"port {port!r}" in problem), ":from")


def _option(design: Design, card: Card, option: Option, value: Any) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "name": option.name,
        "kind": option.kind,
        "description": option.description,
        "default": option.default if isinstance(option.default, str) else "",
        "choices": list(map(str, option.choices)),
        "value": value,
    }
    if option.kind in HOLDS:
        held = design.holding(HOLDS[option.kind])
        place = str(held.index(value)) if value in held else ""
        return shown | {"choices": list(map(_label, held)), "value": place}
    if (columns := columns_for(design, card, option.name)) is not None:
        return shown | {"kind": "columns" if option.kind == "names" else "column", "choices": columns}
    if isinstance(value, Held):
        return shown | {"value": None, "default": f"Set in a cell: {value.label}"}
    return shown | {"choices": paths.suggestions(value or "")} if option.kind == "path" else shown


def _label(held: gs.Definition | gs.Geofences) -> str:
    if isinstance(held, gs.Definition):
        return f"{held.name} ({texts.counted(len(held.fields), 'field')})"
    return f"{held.label} ({texts.counted(len(held), 'fence')})"
