"""The step's options, and its work on a batch."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pydantic
import pyproj
import shapely

import geostreamz as gs
from geostreamz_service_area.drives import Drives


class ServiceArea(gs.steps.Step):
    """A step that adds the area that can be driven to from each event in a set time."""

    type: Literal["service_area"] = "service_area"
    roads: gs.steps.Location
    """A file of lines, in any format that a `gs.Network` can be."""
    time: gs.steps.Duration
    """How long the drive is, such as ``5min``."""
    speed: str | None = None
    """The column with each road's speed in km/h. A road with 0 is closed."""
    default_speed: float = pydantic.Field(default=50, gt=0, allow_inf_nan=False)
    """The km/h of a road with no speed."""
    one_way: str | None = None
    """The column that says ``yes`` for a road driven only as it is drawn, and ``-1`` for only against that."""
    snap: gs.steps.Distance = pydantic.Field(default="500m", validate_default=True)
    """How far an event may be from a road. One further away gets no area."""
    margin: gs.steps.Distance = pydantic.Field(default="100m", validate_default=True)
    """How far the area reaches to each side of the roads that were reached."""
    into: str = "service_area"
    """The new geometry field, which takes the role."""

    def resources(self, inputs: Mapping[str, gs.Definition]) -> Mapping[str, gs.steps.Resource]:
        return {"roads": gs.steps.NetworkResource(gs.Network(self.roads, one_way=self.one_way))}

    def bind(self, inputs: Mapping[str, gs.Definition], resources: Mapping[str, Any]) -> gs.steps.Operator:
        source = inputs["in"]
        if source.geometry is None:
            raise gs.Error("it needs events with a geometry. Give the definition x= and y=, or geometry=.")
        if self.into in source:
            raise gs.Error(f"it would overwrite the events' own {self.into!r}. Choose another name with into.")
        return ServiceAreaOperator(self, source, resources["roads"])


class ServiceAreaOperator(gs.steps.Operator):
    """The operator of the service area step."""

    waits = True  # a search takes milliseconds for each event, which other branches should not wait for

    def __init__(self, step: ServiceArea, source: gs.Definition, graph: gs.steps.StreetGraph) -> None:
        self._step, self._graph, self._drives = step, graph, Drives(graph, step.speed, step.default_speed)
        self._to_degrees = pyproj.Transformer.from_crs(source.crs, "EPSG:4326", always_xy=True)
        self.outputs = {"out": source.with_fields({step.into: "geometry"}).copy(geometry=step.into)}

    def update(self, resource: str, version: Any, clock: int, out: gs.steps.Emitter) -> None:
        if version is not self._graph:
            self._graph, self._drives = version, Drives(version, self._step.speed, self._step.default_speed)

    def process(self, port: str, batch: gs.Batch, out: gs.steps.Emitter) -> None:
        step, areas = self._step, np.full(len(batch), None)
        places = self._to_degrees.transform(*(axis.tolist() for axis in batch.points()))
        for row, (x, y) in enumerate(zip(*places, strict=True)):
            if self.given_up:
                return
            areas[row] = self._drives.area(x, y, step.time.total_seconds(), step.snap, step.margin)
        out.count("unmatched", shapely.is_missing(areas).sum())
        out.emit(batch.with_columns(self.outputs["out"], {step.into: pa.array(shapely.to_wkb(areas), pa.binary())}))
