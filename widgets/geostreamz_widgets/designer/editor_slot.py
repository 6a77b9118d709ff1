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
from geostreamz_widgets.editors.previews import RECORDS, kept_notices, preview
from geostreamz_widgets.map.data import contents
from geostreamz_widgets.map.live_map import LiveMap

_COMPARISON = ":comparison"
_MAP, _LIVE, _PREVIEW = ":map", "its events as they pass", "preview"
_ACTIVE = ("running", "paused", "failing")
_PRIVATE_SERVICE = "geostreamz.widgets.map"
_LEAST_SIDE = 1e-6  # a fence must have an area, even round one point


class EditorSlot:
    """The place of the one open editor, which stays open until what it began from is changed by other means."""

    def __init__(self, design: Design, lock: contextlib.AbstractContextManager[Any]) -> None:
        self.box = ipywidgets.VBox().add_class("gsz-editor-slot")
        self.widget: Any = None
        self.design, self._lock = design, lock
        self._key: int | None = None
        self._option = ""
        self._basis: object = None
        self._applied = ""
        self._map_title = ""
        self._outlet: str | None = None
        self._previewed: tuple[GeofenceEditor, object] | None = None

    @property
    def title(self) -> str:
        """What is being edited; empty if nothing is."""
        card = self.design.card(self._key)
        if card is None:
            return ""
        if self._option == _COMPARISON:
            return "What the changes would have done"
        if self._option == _MAP:
            return f"{card.name}: {self._map_title}"
        return f"{card.name}: {self._option or ('definition' if card.kind == 'input' else 'mapping')}"

    @property
    def has_changes(self) -> bool:
        """Whether the editor holds work that has not reached its card."""
        return isinstance(self.widget, DefinitionEditor | FieldMapper) and self.widget.python != self._applied

    def apply(self) -> None:
        """Have the editor's changes reach its card, or raise."""
        if self.has_changes:
            self.widget.receive({"apply": True})
        if self.has_changes:
            raise gs.Error(f"the changes to {self.title} cannot be applied. Mend them below, or discard them.")

    def show_map(self, card: Card, port: str | None) -> None:
        """Open a map of what leaves a card: live while the service runs, and otherwise a preview."""
        self.apply()
        design = self.design
        outlet = port if port in design.outlets(card) else design.outlets(card)[0]
        flow = design.incoming(card) if card.kind == "output" else design.flow([Link(card.name, outlet)])
        if not (flow and flow.definition and flow.definition.geometry):
            raise gs.Error("there is nothing to map until it is filled in, and its events have a geometry.")
        if design.service.status in _ACTIVE:
            flows = [design.flow([link]) for link in card.links] if card.kind == "output" else [flow]
            widget, self._map_title = LiveMap(flows, scroll_wheel_zoom=True, timeline=False), _LIVE
        elif design.calls_function([card.name]):
            raise gs.Error("its events come through a function or a web service. Start the service to map them.")
        else:
            widget, self._map_title = _preview_map(flow), f"a preview from up to {RECORDS:,} records of each input"
        self._show(widget, card, _MAP)
        self._outlet = outlet

    def show_comparison(self, comparison: gs.Comparison) -> None:
        """Open a map of what the changes add, remove and alter."""
        self.apply()
        self._show(LiveMap(comparison, scroll_wheel_zoom=True), next(iter(self.design.cards.values())), _COMPARISON)

    def open(self, card: Card, option: str) -> None:
        """Open the editor of an option or, with none, of an input's definition or of a mapping."""
        if (card.key, option) == (self._key, self._option):
            return
        if self.has_changes:
            raise gs.Error(f"the editor of {self.title} has changes. Apply or discard them first.")
        if not option:
            widget = self._for_input(card) if card.kind == "input" else self._for_mapping(card)
        elif isinstance(card.values[option], gs.Geofences):
            widget = self._for_fences(card, card.values[option])
        else:
            widget = self._for_definition(card, option)
        self._show(widget, card, option)
        is_new = card.kind == "input" and not option and not card.definition  # so all that it has inferred is a change
        self._applied = widget.python if isinstance(widget, DefinitionEditor | FieldMapper) and not is_new else ""

    def _show(self, widget: Any, card: Card, option: str) -> None:
        self.close()
        self.widget, self._key, self._option = widget, card.key, option
        self._basis = self._basis_of(card)
        self.box.children = [widget]

    def close_if_stale(self) -> None:
        """Close an editor whose card is gone, or no longer holds what it shows. A run takes a preview's place."""
        service = self.design.service
        if self._previewed and (service.status in _ACTIVE or service.started != self._previewed[1]):
            if self._previewed[0] is self.widget:
                self.widget.map.remove_flow(_PREVIEW)
            self._previewed = None
        card = self.design.card(self._key)
        if self.widget is not None and (card is None or self._basis_of(card) != self._basis):
            self.close()
            if card and self._option == _MAP:
                with contextlib.suppress(gs.Error):
                    self.show_map(card, self._outlet)

    def close(self) -> None:
        """Close the editor, if one is open."""
        widget, self.widget, self._key = self.widget, None, None
        if widget is not None:
            self.box.children = []
            widget.close()

    def _basis_of(self, card: Card) -> object:
        values, service = card.values, self.design.service
        if self._option == _COMPARISON:
            return service.description, service.started
        if self._option == _MAP:
            return self._map_title == _LIVE or (service.description, service.started)
        if self._option:
            return values.get(self._option)
        if card.kind == "input":
            return card.definition, values.get("path"), values.get("format")
        incoming = self.design.incoming(card)
        return values, incoming and incoming.definition

    @contextlib.contextmanager
    def _applying(self) -> Iterator[Card]:
        with self._lock:
            self.design.follow()
            card = self.design.card(self._key)
            if card is None:
                raise gs.Error("its element is no longer in the service.")
            yield card
            self._basis, self._applied = self._basis_of(self.design.cards[card.name]), self.widget.python

    def _for_input(self, card: Card) -> DefinitionEditor:
        def apply(definition: gs.Definition) -> None:
            with self._applying() as now:
                changes = {}
                if file and editor.reads(file) and editor.format != file.format:
                    changes["format"] = gs.catalog.to_form(file.copy(format=editor.format))["format"]
                self.design.put(replace(now, definition=definition, guessed=False).filled(changes))

        # The form may be right though nothing could be inferred, which is when this editor is needed most.
        element = gs.catalog.from_form(card.model, card.typed, card.base)
        file = element if isinstance(element, gs.inputs.File) else None
        source = file.path if file else self.design.flow([Link(card.name)])
        editor = DefinitionEditor(source, definition=card.definition, format=file and file.format, on_apply=apply)
        return editor

    def _for_definition(self, card: Card, option: str) -> DefinitionEditor:
        def apply(definition: gs.Definition) -> None:
            with self._applying() as now:
                self.design.fill(now, option, definition)

        incoming = self.design.incoming(card)
        start = card.values[option] or (incoming and incoming.definition)
        return DefinitionEditor(start and start.copy(owner="user"), on_apply=apply)

    def _for_mapping(self, card: Card) -> FieldMapper:
        def apply(step: gs.steps.MapFields) -> None:
            with self._applying() as now:
                self.design.put(now.filled(gs.catalog.to_form(step)))

        flow = self.design.incoming(card)
        if flow is None or flow.definition is None:
            raise gs.Error("first connect it to an element that has fields and no problem.")
        target = card.values["to"]
        fields = dict(card.element.fields) if isinstance(card.element, gs.steps.MapFields) else {}
        fields = {name: text for name, text in fields.items() if not target or name in target}
        return FieldMapper(
            flow.definition if self._calls_function(card) else flow, target, fields=fields, on_apply=apply
        )

    def _for_fences(self, card: Card, fences: gs.Geofences) -> GeofenceEditor:
        design = self.design
        inputs = [name for name in design.upstream([card.name]) if design.cards[name].kind == "input"]
        flows = [None if self._calls_function(card) else design.incoming(card)]
        flows += [design.flow([Link(name)]) for name in sorted(inputs)]
        logical = [flow for flow in flows if flow and flow.definition and flow.definition.geometry]
        editor = GeofenceEditor(fences, map=next(filter(_is_single, logical), None), draft=False)
        if not len(fences) and (extent := next(filter(None, map(_extent, logical)), None)):
            editor.map.fit(extent)
        if design.service.status not in _ACTIVE and (flow := next(filter(_is_single, logical), None)):
            with contextlib.suppress(gs.Error):  # a live input may have no events yet
                _add_preview(editor.map, flow)
                self._previewed = editor, design.service.started
        return editor

    def _calls_function(self, card: Card) -> bool:
        return self.design.calls_function(link.name for link in card.links)


def _preview_map(flow: gs.Flow) -> LiveMap:
    live_map = LiveMap(fences=contents.collections(flow.service.description), scroll_wheel_zoom=True)
    try:
        _add_preview(live_map, flow)
    except gs.Error:
        live_map.close()
        raise
    return live_map


def _add_preview(live_map: LiveMap, flow: gs.Flow) -> None:
    """Draw a flow's first events, with their tracks' paths."""
    rows, definition = preview(flow), flow.definition
    assert definition is not None
    if rows.empty:
        raise gs.Error("it gives no rows from the first records, so there is nothing to map yet.")
    # The rows are typed already, so the options that say how a file spells them must not apply again.
    fields = {name: field.copy(column=None, time_of_day=None) for name, field in definition.fields.items()}
    service = gs.Service(f"{_PRIVATE_SERVICE}.{flow.service.name}", state=False)
    shown = service.input(gs.inputs.Frame(rows, max_ahead="36500d"), definition.copy(fields=fields), name=_PREVIEW)
    live_map.add_flow(shown, name=_PREVIEW, stale_after=None, trail=RECORDS if definition.track_id else None)
    with kept_notices():
        service.run()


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
