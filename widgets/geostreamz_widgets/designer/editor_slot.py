"""The one editor that is open under the graph, and how its work reaches a card."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import ipywidgets
import shapely

import geostreamz as gs
from geostreamz.extension import Link
from geostreamz_widgets.designer.card import Card
from geostreamz_widgets.designer.design import Design
from geostreamz_widgets.editors.definition.editor import DefinitionEditor
from geostreamz_widgets.editors.field_mapper.mapper import FieldMapper
from geostreamz_widgets.editors.geofence.editor import GeofenceEditor
from geostreamz_widgets.editors.previews import preview

_LEAST_SIDE = 1e-6  # a fence must have an area, even round one point


class EditorSlot:
    """The place of the one open editor, which stays open until what it began from is changed by other means."""

    def __init__(self, design: Design, lock: contextlib.AbstractContextManager[Any]) -> None:
        self.box = ipywidgets.VBox().add_class("gsz-editor-slot")
        self.widget: Any = None
        self._design, self._lock = design, lock
        self._key: int | None = None
        self._option = ""
        self._basis: object = None
        self._applied: object = None

    @property
    def title(self) -> str:
        """What is being edited; empty if nothing is."""
        card = self._design.card(self._key)
        if card is None:
            return ""
        return f"{card.name}: {self._option or ('definition' if card.kind == 'input' else 'mapping')}"

    def open(self, card: Card, option: str) -> None:
        """Open the editor of an option or, with none, of an input's definition or of a mapping."""
        if (card.key, option) == (self._key, self._option):
            return
        if isinstance(self.widget, DefinitionEditor | FieldMapper) and self.widget.value != self._applied:
            raise gs.Error(f"the editor of {self.title} has changes. Apply them, or close it, first.")
        if not option:
            widget = self._for_input(card) if card.kind == "input" else self._for_mapping(card)
        elif isinstance(card.values[option], gs.Geofences):
            widget = self._for_fences(card, card.values[option])
        else:
            widget = self._for_definition(card, option)
        self.close()
        self.widget, self._key, self._option = widget, card.key, option
        self._basis, self._applied = self._basis_of(card), widget.value
        self.box.children = [widget]

    def close_if_stale(self) -> None:
        """Close an editor whose card is gone, or no longer holds what it shows."""
        card = self._design.card(self._key)
        if self.widget is not None and (card is None or self._basis_of(card) != self._basis):
            self.close()

    def close(self) -> None:
        """Close the editor, if one is open."""
        widget, self.widget, self._key = self.widget, None, None
        if widget is not None:
            self.box.children = []
            widget.close()

    def _basis_of(self, card: Card) -> object:
        values = card.values
        if self._option:
            return values.get(self._option)
        if card.kind == "input":
            return card.definition, values.get("path"), values.get("format")
        incoming = self._design.incoming(card)
        return values, incoming and incoming.definition

    @contextlib.contextmanager
    def _applying(self) -> Iterator[Card]:
        with self._lock:
            self._design.follow()
            card = self._design.card(self._key)
            if card is None:
                raise gs.Error("its element is no longer in the service.")
            yield card
            self._basis, self._applied = self._basis_of(self._design.cards[card.name]), self.widget.value

    def _for_input(self, card: Card) -> DefinitionEditor:
        def apply(definition: gs.Definition) -> None:
            with self._applying() as now:
                changes = {}
                if file and editor.reads(file) and editor.format != file.format:
                    changes["format"] = gs.catalog.to_form(file.copy(format=editor.format))["format"]
                self._design.put(replace(now, definition=definition, guessed=False).filled(changes))

        # The form may be right though nothing could be inferred, which is when this editor is needed most.
        element = gs.catalog.from_form(card.model, card.typed, card.base)
        file = element if isinstance(element, gs.inputs.File) else None
        source = file.path if file else self._design.flow([Link(card.name)])
        editor = DefinitionEditor(source, definition=card.definition, format=file and file.format, on_apply=apply)
        return editor

    def _for_definition(self, card: Card, option: str) -> DefinitionEditor:
        def apply(definition: gs.Definition) -> None:
            with self._applying() as now:
                self._design.fill(now, option, definition)

        incoming = self._design.incoming(card)
        start = card.values[option] or (incoming and incoming.definition)
        return DefinitionEditor(start and start.copy(owner="user"), on_apply=apply)

    def _for_mapping(self, card: Card) -> FieldMapper:
        def apply(step: gs.steps.MapFields) -> None:
            with self._applying() as now:
                self._design.put(now.filled(gs.catalog.to_form(step)))

        flow = self._design.incoming(card)
        if flow is None or flow.definition is None:
            raise gs.Error("first connect it to an element that has fields and no problem.")
        target = card.values["to"]
        fields = dict(card.element.fields) if isinstance(card.element, gs.steps.MapFields) else {}
        fields = {name: text for name, text in fields.items() if not target or name in target}
        return FieldMapper(
            flow.definition if self._calls_function(card) else flow, target, fields=fields, on_apply=apply
        )

    def _for_fences(self, card: Card, fences: gs.Geofences) -> GeofenceEditor:
        design = self._design
        inputs = [name for name in design.upstream([card.name]) if design.cards[name].kind == "input"]
        flows = [None if self._calls_function(card) else design.incoming(card)]
        flows += [design.flow([Link(name)]) for name in sorted(inputs)]
        logical = [flow for flow in flows if flow and flow.definition and flow.definition.geometry]
        editor = GeofenceEditor(fences, map=next(filter(_is_single, logical), None))
        if not len(fences) and (extent := next(filter(None, map(_extent, logical)), None)):
            editor.map.fit(extent)
        return editor

    def _calls_function(self, card: Card) -> bool:
        return self._design.calls_function(link.name for link in card.links)


def _is_single(flow: gs.Flow) -> bool:
    """Tell a flow that a map can watch from a merge of several."""
    with contextlib.suppress(gs.Error):
        return bool(flow.name)
    return False


def _extent(flow: gs.Flow) -> gs.Geofences | None:
    """Return a box round a flow's first events."""
    definition = flow.definition
    with contextlib.suppress(gs.Error):
        rows = preview(flow) if _is_single(flow) else None
        if definition is None or rows is None or rows.empty:
            return None
        places = rows[list(definition.geometry_fields[:2])].dropna()
        if places.empty:
            return None
        shapes = places.iloc[:, 0] if isinstance(definition.geometry, str) else shapely.points(places.to_numpy(float))
        west, south, east, north = shapely.total_bounds(shapes)
        return gs.Geofences([shapely.box(west, south, east + _LEAST_SIDE, north + _LEAST_SIDE)], crs=definition.crs)
    return None
