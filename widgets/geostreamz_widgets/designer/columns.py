"""The columns that an option may name, where they are not the fields of the flow that its element reads."""

import contextlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import geostreamz as gs
from geostreamz_widgets.designer.card import Card
from geostreamz_widgets.designer.design import Design


def columns_for(design: Design, card: Card, option: str) -> list[str] | None:
    """Return those that are known so far, or None if the option names no such column."""
    values = card.values
    match card.kind, card.type, option:
        case "step", "enrich", "table_key" | "fields":
            fences = values["fences"]
            return _of_table(card) if fences is None else ["name", "category", *fences.current().attribute_names]
        case "step", "geotag", "priority":
            return [] if values["fences"] is None else list(values["fences"].current().attribute_names)
        case "step", "snap" | "coverage", "attributes" | "network.id" | "network.one_way" | "network.two_way":
            return _of_network(card)
        case "step", "join", "right_key" | "fields":
            right = design.flow(card.sources.get("right", ()))
            return list(right.definition.fields) if right and right.definition else []
        case "input", "generator", "track_id":
            return list(card.definition.fields) if card.definition else []
        case ("input", "sql", "key" | "incremental") | ("input", "feature_layer", "key"):
            return list(card.definition.as_read.fields) if card.definition else []
    return None


def _of_table(card: Card) -> list[str]:
    text = card.values["table"]
    if isinstance(text, str) and text.strip():
        with contextlib.suppress(gs.Error, OSError):
            file = gs.catalog.from_form(gs.inputs.File, {"path": text, "format": card.values["format"]})
            return _of_file(file, None if file.path.is_url else Path(file.path).stat().st_mtime_ns)
        return []
    table: Any = getattr(card.element or card.base, "table", None)  # a DataFrame, a query or a layer
    return list(map(str, table.frame.columns if hasattr(table, "frame") else getattr(table, "fields", None) or ()))


def _of_network(card: Card) -> list[str]:
    options = {name: card.values[f"network.{name}"] for name in ("path", "format", "layer", "crs")}
    with contextlib.suppress(gs.Error, OSError):
        if isinstance(options["path"], str):
            step = gs.catalog.from_form(gs.steps.Snap, {f"network.{name}": own for name, own in options.items()})
            return _of_lines(step.network, Path(options["path"].strip()).expanduser().stat().st_mtime_ns)
        return list(network.column_names()) if (network := getattr(card.base, "network", None)) else []
    return []


@lru_cache(maxsize=16)
def _of_lines(network: gs.Network, changed_at: int) -> list[str]:
    return network.column_names()


@lru_cache(maxsize=16)
def _of_file(file: gs.inputs.File, changed_at: int | None) -> list[str]:
    return gs.formats.Specimen(file.path, file.format).columns
