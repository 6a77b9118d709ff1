"""Cards as JSON values and back, whether or not their forms are complete. No secret is written."""

import base64
import contextlib
import json
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import geostreamz as gs
from geostreamz.extension import CombinedDefinition, FenceFile, Held, Link, may_be_secret, plain_value
from geostreamz_widgets.designer.card import Card, Unconverted
from geostreamz_widgets.designer.design import Design


def to_plain(design: Design) -> dict[str, Any]:
    """Return the cards and the fences that they hold. What has no text, such as a DataFrame, is left out."""
    collections = design.holding(gs.Geofences)
    fences = list(map(_plain_fences, collections))
    numbers = {id(collection): number for number, collection in enumerate(collections) if fences[number]}
    return {"fences": fences, "cards": [_plain_card(card, numbers) for card in design.cards.values()]}


def from_plain(plain: Mapping[str, Any], bases: Iterable[Card]) -> list[Card]:
    """Undo `to_plain`. What it left out is taken from the one of `bases` that has a card's name and type."""
    fences = list(map(_fences, plain["fences"]))
    known, cards = {(card.name, card.kind, card.type): card.base for card in bases}, []
    for own in plain["cards"]:
        model, reason = Unconverted, own["reason"]
        try:
            model = model if own["type"] == "unconverted" else gs.catalog.model_for(own["kind"], own["type"])  # type: ignore[assignment]
        except gs.Error as error:  # its plug-in is gone
            reason = str(error)
        card = Card(own["name"], own["kind"], model, base=known.get((own["name"], own["kind"], own["type"])))
        before, values = card.values, dict(own["values"])
        values |= {name: _definition(json.dumps(definition)) for name, definition in own["definitions"].items()}
        values |= {name: fences[number] for name, number in own["fences"].items()}
        card = replace(
            card,
            sources={port: tuple(map(Link.parse, links)) for port, links in own["sources"].items()},
            definition=own["definition"] and _definition(json.dumps(own["definition"])),
            reason=reason,
            place=own["place"] and tuple(own["place"]),
        )
        changed = {name: value for name, value in values.items() if name in before and value != before[name]}
        cards.append(replace(card.filled(changed), guessed=own["guessed"]))
    return cards


def _plain_card(card: Card, numbers: Mapping[int, int]) -> dict[str, Any]:
    values, checked = card.values, gs.catalog.to_form(card.element) if card.element and not card.mistakes else {}
    options = gs.catalog.options_of(card.model)
    hidden = {option.name for option in options if may_be_secret(option, values[option.name])}
    hidden |= {name for name, value in checked.items() if isinstance(value, Held)}
    return {
        "name": card.name,
        "kind": card.kind,
        "type": card.type,
        "sources": {port: list(map(str, links)) for port, links in card.sources.items()},
        "values": {
            name: value
            for name, value in values.items()
            if name not in hidden and not isinstance(value, Held | gs.Definition | gs.Geofences)
        },
        "definitions": {name: _plain_definition(own) for name, own in values.items() if isinstance(own, gs.Definition)},
        "fences": {name: numbers[id(value)] for name, value in values.items() if id(value) in numbers},
        "definition": card.definition and _plain_definition(card.definition),
        "guessed": card.guessed,
        "reason": card.reason,
        "place": card.place,
    }


def _plain_definition(definition: gs.Definition) -> Any:
    if isinstance(definition, CombinedDefinition):
        return list(map(_plain_definition, definition.members))
    return {"name": definition.name, "owner": definition.owner, **definition.to_plain()}


@lru_cache(maxsize=256)
def _definition(text: str) -> gs.Definition:
    """Cards that shared a definition get one and the same again."""
    if isinstance(plain := json.loads(text), list):
        return CombinedDefinition.of([_definition(json.dumps(member)) for member in plain])
    return gs.Definition(**plain)


def _plain_fences(fences: gs.Geofences) -> dict[str, Any] | None:
    if fences.origin:
        with contextlib.suppress(TypeError):  # its URL holds a secret
            return {"file": plain_value(fences.origin)} if isinstance(fences.origin, FenceFile) else None
        return None
    return {"label": fences.label, "package": _package(fences.current()) if len(fences) else ""}


@lru_cache(maxsize=8)
def _package(version: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        gs.Geofences(version).save(path := Path(folder, "fences.gpkg"))
        return base64.b64encode(path.read_bytes()).decode()


def _fences(plain: Mapping[str, Any] | None) -> gs.Geofences | None:
    if plain is None:
        return None
    if "file" in plain:
        with contextlib.suppress(gs.Error):  # the file is gone, and the form then asks for fences
            return FenceFile(**plain["file"]).declare()
        return None
    if not plain["package"]:
        return gs.Geofences(label=plain["label"])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "fences.gpkg")).write_bytes(base64.b64decode(plain["package"]))
        return gs.Geofences(gs.Geofences.read(path, name="name", category="category").current(), label=plain["label"])
