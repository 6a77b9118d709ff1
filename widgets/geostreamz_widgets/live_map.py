"""A map of a flow or a service, as it runs."""

import contextlib
import difflib
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from os import PathLike
from typing import Any

import ipyleaflet
import pydantic

import geostreamz as gs
from geostreamz_widgets import lifetime, subject
from geostreamz_widgets.canvas import Canvas
from geostreamz_widgets.outlines import outlines
from geostreamz_widgets.positions import Positions
from geostreamz_widgets.scene import Scene
from geostreamz_widgets.transitions import Transitions


class LiveMap(ipyleaflet.Map):  # type: ignore[misc]
    """An `ipyleaflet.Map` with each track's newest position, the fences, and transitions as they happen.

    Parameters
    ----------
    source
        A flow, or a service. Of a service it shows the flows that feed its geofence steps, else
        its inputs that have a geometry.
    color
        The field that colours the points.
    label
        The field that names a track. The track id unless set.
    fences
        Fences to draw besides those of the service.
    background
        A vector file to draw under the data, so that the map reads without tiles.
    forget_after
        A point that is this old by the service's clock leaves the map.
    last
        How many events to show, if they have no track id.
    **options
        Those of `ipyleaflet.Map`. Without `center`, the map fits to the fences, else to the first data.

    Examples
    --------
    >>> harbor = gs.Service.load(gs.sample.SERVICE)
    >>> ships = LiveMap(harbor["speeds"], color="vessel_class", background=gs.sample.SHORELINE)
    >>> ships.close()
    """

    _canvas: Canvas | None = None
    _parts: Sequence[Any] = ()

    def __init__(
        self,
        source: gs.Flow | gs.Service | None = None,
        *,
        color: str | None = None,
        label: str | None = None,
        fences: gs.Geofences | Sequence[gs.Geofences] = (),
        background: str | PathLike[str] | gs.Geofences | None = None,
        forget_after: str | float | timedelta = "1d",
        last: int = 10_000,
        **options: Any,
    ) -> None:
        source = gs.Service("no flow") if source is None else source
        _check_fields(source, color, label)
        _check_options(options)
        own_fences: list[Any] = list(fences) if isinstance(fences, list | tuple) else [fences]
        if not all(isinstance(each, gs.Geofences) for each in own_fences):
            raise gs.Error(f"fences should be gs.Geofences, such as gs.Geofences.read('zones.zip'), not {fences!r}.")
        if not isinstance(last, int) or last < 1:
            raise gs.Error(f"last should be a whole number from 1, not {last!r}.")
        if not isinstance(background, gs.Geofences | None):
            background = gs.Geofences.read(background)
        ground = outlines([(background, None)] if background else [])
        new_positions = partial(Positions, _duration(forget_after), last)

        super().__init__(**{"zoom_snap": 0.25, "zoom": 2, **options})
        made = [self.layout, self.style, self.default_style, self.dragging_style, *self.controls, *self.layers]
        given = [*options.values(), *options.get("layers", ()), *options.get("controls", ())]
        self._parts = [part for part in made if not any(part is each for each in given)]
        self.layout.height = self.layout.height or "520px"
        self.add_class("gsz-map")
        if "basemap" not in options:
            self.add_class("gsz-muted-tiles")

        self._own_fences = own_fences
        self._transitions = Transitions(label)
        self._scene = Scene(source, new_positions, self._transitions)
        self._canvas = Canvas(
            self._scene,
            fences=own_fences,
            color=color,
            label=label,
            fitting=None if "center" in options else {name: options[name] for name in {"zoom"} & options.keys()},
            map_id=self.model_id,
            background=ground,
        )
        control = ipyleaflet.WidgetControl(widget=self._canvas, position="topleft", transparent_bg=True)
        self.add(control)
        self._parts = [*self._parts, control, self._canvas, self._scene]
        self.observe(self._on_move, ["center", "zoom"])
        lifetime.adopt(self)

    def add_fences(self, fences: gs.Geofences) -> None:
        """Draw more fences."""
        self._own_fences.append(fences)

    def remove_fences(self, fences: gs.Geofences) -> None:
        """Stop drawing fences that `add_fences` was given."""
        self._own_fences.remove(fences)

    def fit(self, fences: gs.Geofences) -> None:
        """Show these fences."""
        if self._canvas:
            self._canvas.fit = {"extent": outlines([(fences, None)])["extent"]}

    def close(self) -> None:
        """Stop watching the service, and remove the map from the page."""
        super().close()
        parts, self._parts = self._parts, ()
        lifetime.release(self, *reversed(parts))

    def _on_move(self, change: dict[str, Any]) -> None:
        if self._canvas and change["name"] not in self._property_lock:  # it was set in Python, not by the browser
            self._canvas.stop_fitting()


def _check_fields(source: gs.Flow | gs.Service, color: str | None, label: str | None) -> None:
    if isinstance(source, gs.Flow):
        if source.definition is None or source.definition.geometry is None:
            raise gs.Error(f"the flow {source.name} has no geometry to map. Give its definition x and y, or geometry.")
        flows = [source]
    elif isinstance(source, gs.Service):
        flows = [source.newest[name] for name in subject.of_service(source.newest.description).positions]
    else:
        raise gs.Error(f"a map shows a flow or a service, not {source!r:.80}.")
    definitions = [flow.definition for flow in flows if flow.definition]
    for option, name in {"color": color, "label": label}.items():
        if name is None or not definitions:
            continue
        try:
            field = next((each for each in definitions if name in each), definitions[0])[name]
        except gs.Error as error:
            raise gs.Error(f"{option}: {error}") from None
        if field.type in ("geometry", "group"):
            raise gs.Error(f"{option}: {name!r} is a {field.type}. Name a field with text or numbers.")


def _check_options(options: dict[str, Any]) -> None:
    known = [*ipyleaflet.Map.class_trait_names(), "color", "label", "fences", "background", "forget_after", "last"]
    for name in options.keys() - set(known):
        nearest = "".join(f" Did you mean {each!r}?" for each in difflib.get_close_matches(name, known, n=1))
        raise gs.Error(f"a map has no option {name!r}.{nearest}")


def _duration(value: object) -> timedelta:
    with contextlib.suppress(pydantic.ValidationError):
        return pydantic.TypeAdapter(gs.steps.Duration).validate_python(value)
    raise gs.Error(f"forget_after should be a duration, such as '10min', '2h' or '30d', not {value!r}.")
