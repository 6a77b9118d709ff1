"""A map of flows or a service, as they run."""

import contextlib
from collections.abc import Sequence
from os import PathLike
from typing import Any

import ipyleaflet

import geostreamz as gs
from geostreamz.extension import FenceUse, as_flow_or_service, cells
from geostreamz_widgets.map import style
from geostreamz_widgets.map.canvas import MapCanvas
from geostreamz_widgets.map.colors import CLASSES
from geostreamz_widgets.map.data import contents
from geostreamz_widgets.map.data.remote import RemoteCache
from geostreamz_widgets.map.data.still import StillEvents
from geostreamz_widgets.map.data.summaries import companions
from geostreamz_widgets.map.data.transitions import TransitionLog
from geostreamz_widgets.map.map_layer import MapLayer
from geostreamz_widgets.map.outlines import Outlines
from geostreamz_widgets.map.style import LayerStyle
from geostreamz_widgets.map.timeline.panel import Timeline
from geostreamz_widgets.map.timeline.pasts import Pasts

Source = Any
"""A flow, a service, or a stream of a streamz pipeline."""
_NOT_RUNNING = gs.inputs.StoredInput | gs.Comparison
_CHANGE_COLORS = {"added": "#12a5a0", "removed": "#d6408b", "altered": "#f09a0a"}


class LiveMap(ipyleaflet.Map):  # type: ignore[misc]
    """An `ipyleaflet.Map` with each track's newest position, the fences, and transitions as they happen.

    Parameters
    ----------
    source
        A flow, a service, a streamz stream, or a list of them, each of which is a layer. Of a service it shows the
        flows that feed its geofence steps, else its inputs that have a geometry, and its trips, coverage and
        windows of cells. It also takes a `gs.Comparison`; and a history, a recording or a file, for its timeline.
    color
        The field that colours the events.
    colors
        CSS colours for values of that field, such as ``{"tug": "red"}``.
    size
        The field that sizes the points, or their radius in pixels.
    heading
        The field that points each as an arrow, in degrees clockwise from north.
    label
        The field that names a track. The track id unless set.
    trail
        How much of each track's path to draw: a duration such as ``"10min"``, or a number of positions.
    stale_after
        A track that is silent for this long by the service's clock fades. 10 minutes unless set; None for never.
    forget_after
        A point that is this old by the service's clock leaves the map. Unless set a day, but never in a
        run that comes to an end.
    last
        How many events to show, if they have no track id. 10,000 unless set.
    fences
        Fences to draw besides those of the service.
    occupancy
        Whether to shade each fence by the number of tracks in it.
    background
        A vector file to draw under the data, so that the map reads without tiles.
    timeline
        A history, a recording or a file to look back in. Unless set, the service's history outputs, if it has any.
        True also takes the service's recordings and files, and False shows no timeline.
    **options
        Those of `ipyleaflet.Map`. Without `center`, the map fits to the fences, else to the first data.

    Examples
    --------
    >>> harbor = gs.Service.load(gs.sample.SERVICE)
    >>> ships = LiveMap(harbor["speeds"], color="vessel_class", heading="COG", trail="10min")
    >>> ships.add_flow(harbor["speeds"].filter("SOG > 20"), name="fast", size=8)
    >>> ships.close()
    """

    timeline: Timeline | None = None
    """What takes the map to the past, if it has one."""
    _canvas: MapCanvas
    _parts: Sequence[Any] = ()

    def __init__(
        self,
        source: Source | Sequence[Source] | None = None,
        *,
        fences: gs.Geofences | Sequence[gs.Geofences] = (),
        occupancy: bool = True,
        background: str | PathLike[str] | gs.Geofences | None = None,
        timeline: Any = None,
        **options: Any,
    ) -> None:
        known = [*ipyleaflet.Map.class_trait_names(), *style.OPTIONS, "fences", "occupancy", "background", "timeline"]
        style.check_names(options, known, "a map")
        layer_style = LayerStyle(**{name: options.pop(name) for name in style.OPTIONS if name in options})
        sources: list[Any] = [] if source is None else list(source) if isinstance(source, list | tuple) else [source]
        given_pasts = [source for source in sources if isinstance(source, gs.inputs.StoredInput)]
        compared = [source for source in sources if isinstance(source, gs.Comparison)]
        sources = [as_flow_or_service(source) for source in sources if not isinstance(source, _NOT_RUNNING)]
        layer_style.check(sources)
        pasts = None if timeline is False else Pasts(sources, given_pasts or timeline)
        own_fences = list(map(_checked, fences if isinstance(fences, list | tuple) else [fences]))
        own_fences += [fences for comparison in compared for fences in contents.collections(comparison.description)]
        if not isinstance(background, gs.Geofences | None):
            background = gs.Geofences.read(background)
        ground = Outlines([(background, FenceUse())] if background else []).drawing

        super().__init__(**{"zoom_snap": 0.25, "zoom": 2, **options})
        made = [self.layout, self.style, self.default_style, self.dragging_style, *self.controls, *self.layers]
        given = [*options.values(), *options.get("layers", ()), *options.get("controls", ())]
        self._parts = [part for part in made if not any(part is option for option in given)]
        self.layout.height = self.layout.height or "520px"
        self.add_class("gsz-map")
        if "basemap" not in options:
            self.add_class("gsz-muted-tiles")

        layers: list[MapLayer] = []
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            for number, shown in enumerate(sources):
                # A flow that lacks the field has a colour of its own, and not that of no value.
                own = layer_style.suiting(shown) if len(sources) > 1 else layer_style
                name = shown.name + (f" ({number + 1})" if any(shown.name == other.name for other in layers) else "")
                layers.append(MapLayer(shown, name, own, number % CLASSES))
                on_failure.callback(layers[-1].data.close)
            given_kinds = [(shown.name, getattr(shown, "definition", None)) for shown in sources]
            for name, shown in (pair for source in sources for pair in companions(source).items()):
                if (shown.name, shown.definition) not in given_kinds:
                    layers.append(MapLayer(shown, name, LayerStyle(), len(layers) % CLASSES))
                    on_failure.callback(layers[-1].data.close)
            layers += map(_differences, compared)
            on_failure.pop_all()
        self._canvas = MapCanvas(
            layers,
            fences=own_fences,
            occupancy=occupancy and not compared,
            fitting=None if "center" in options else {name: options[name] for name in {"zoom"} & options.keys()},
            map_id=self.model_id,
            background=ground,
        )
        if pasts and (pasts.is_known or any(isinstance(source, RemoteCache) for source in sources)):
            self.timeline = Timeline(self._canvas, pasts, layer_style)
        for panel in filter(None, [self._canvas, self.timeline]):
            self.add(control := ipyleaflet.WidgetControl(widget=panel, position="topleft", transparent_bg=True))
            self._parts = [*self._parts, control, panel]
        self.observe(self._on_move, ["center", "zoom"])
        cells.adopt(self)

    def add_flow(self, flow: Source, *, name: str | None = None, **options: Any) -> None:
        """Show a flow as one more layer, with its own options from `color` to `last`.

        `name` is what the legend calls it. It replaces a layer of the same name and service.
        """
        style.check_names(options, style.OPTIONS, "a flow on a map")
        layer_style, layers = LayerStyle(**options), self._canvas.layers
        layer_style.check([flow := as_flow_or_service(flow)])
        if self.comm is None:
            raise gs.Error("this map is closed. Run its cell again.")
        free = min(range(CLASSES), key=[layer.color for layer in layers].count)
        new = MapLayer(flow, str(name or flow.name), layer_style, free)
        self._put(new)
        for title, companion in companions(flow).items():
            self.add_flow(companion, name=title.replace(flow.name, new.name))

    def _put(self, new: MapLayer) -> None:
        layers = self._canvas.layers
        old = next((layer for layer in layers if layer.key == new.key), None)
        if old:
            new.color = old.color
            old.data.close()
        self._canvas.layers = [new if layer is old else layer for layer in layers] if old else [*layers, new]

    def remove_flow(self, name: str | Source) -> None:
        """Take a layer off the map, by the name in the legend."""
        name, layers = name if isinstance(name, str) else as_flow_or_service(name).name, self._canvas.layers
        if not (gone := [layer for layer in layers if layer.name == name]):
            has = ", ".join(repr(layer.name) for layer in layers) or "none"
            raise gs.Error(f"the map has no flow {name!r}. It has {has}.")
        self._canvas.layers = [layer for layer in layers if layer not in gone]
        for layer in gone:
            layer.data.close()

    def add_fences(self, fences: gs.Geofences) -> None:
        """Draw more fences."""
        self._canvas.own_fences = [*self._canvas.own_fences, _checked(fences)]

    def remove_fences(self, fences: gs.Geofences) -> None:
        """Stop drawing fences that the map was given."""
        kept = list(self._canvas.own_fences)
        with contextlib.suppress(ValueError):
            kept.remove(fences)
        self._canvas.own_fences = kept

    def fit(self, fences: gs.Geofences | None = None) -> None:
        """Pan and zoom to show all the events, or the fences if there are none. Given `fences`, show those."""
        self._canvas.fit_to(None if fences is None else _checked(fences))

    def follow(self, track: str | int | None) -> None:
        """Keep the track with this id in view, from when it appears until the map is dragged. None stops."""
        if track is not None:
            self._canvas.stop_fitting()
        self._canvas.receive({"follow": None if track is None else str(track)})

    @property
    def following(self) -> str | None:
        """The id of the track that is kept in view."""
        return self._canvas.following

    def close(self) -> None:
        """Stop watching the service, and remove the map from the page."""
        super().close()
        parts, self._parts = self._parts, ()
        cells.release(self, *reversed(parts))

    @property
    def _transitions(self) -> TransitionLog:
        return self._canvas.layers[0].data.transitions

    def _on_move(self, change: dict[str, Any]) -> None:
        if change["name"] not in self._property_lock:  # it was set in Python, not by the browser
            self._canvas.stop_fitting()


def _differences(comparison: gs.Comparison) -> MapLayer:
    rows = comparison.differences()
    source = StillEvents("differences", rows.definition)
    look = LayerStyle(color="change", colors=_CHANGE_COLORS, label="track", size=5, stale_after=None, last=100_000)
    layer = MapLayer(source, source.name, look, 0)
    source.show(rows)
    return layer


def _checked(fences: object) -> gs.Geofences:
    if not isinstance(fences, gs.Geofences):
        raise gs.Error(f"fences should be gs.Geofences, such as gs.Geofences.read('zones.zip'), not {fences!r:.80}.")
    return fences
