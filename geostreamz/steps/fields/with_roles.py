"""Give the roles to other fields."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WGS84, Crs
from geostreamz.formats.decode.records import off_the_globe
from geostreamz.messages import Error
from geostreamz.options import Holds, chosen


class WithRoles(Step):
    """A step that gives roles to other fields. A role that is not named stays where it is."""

    type: Literal["with_roles"] = "with_roles"
    track_id: Annotated[str | None, Holds.FIELD] = None
    """The field that tells one thing from another."""
    time: Annotated[str | None, Holds.FIELD] = None
    """The date field that says when the event happened."""
    geometry: Annotated[str | None, Holds.FIELD] = None
    """The geometry field that says where."""
    x: Annotated[str | None, Holds.FIELD] = None
    """In its place, the field with the longitude or easting."""
    y: Annotated[str | None, Holds.FIELD] = None
    """The field with the latitude or northing."""
    z: Annotated[str | None, Holds.FIELD] = None
    """The field with the height."""
    unit: Literal["m", "ft"] | None = None
    """The unit of the height, if its field states none."""
    crs: Crs | None = None
    """The CRS of x and y. EPSG:4326 for new ones unless set."""

    @property
    def hint(self) -> str:
        return self.track_id or ""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source, roles = inputs[IN], self.model_dump(include={"track_id", "time", "geometry"}, exclude_none=True)
        if len(chosen(self)) == 1:
            raise Error("name a field for at least one role, such as track_id.")
        if axes := self.model_dump(include={"x", "y", "z", "crs"}, exclude_none=True):
            kept = dict(source.geometry) if isinstance(source.geometry, Coordinates) else {}
            if self.geometry or not {"x", "y"} <= {*kept, *axes}:
                raise Error(
                    "z and crs go with x and y, and a geometry with none of them. Give both x and y, or geometry."
                )
            roles["geometry"] = Coordinates(**kept | ({"crs": WGS84} if self.x and self.y else {}) | axes)
        definition = source.copy(**roles)
        if self.unit:
            if (name := definition.height_field) is None:
                raise Error("unit: it is that of a height, and the events have none. Give z too.")
            definition = definition.with_fields({name: definition[name].copy(unit=self.unit)})
        return WithRolesOperator(source, definition)


class WithRolesOperator(Operator):
    """The operator of the with_roles step."""

    def __init__(self, source: Definition, definition: Definition) -> None:
        self.outputs, self._places_anew = {OUT: definition}, definition.geometry != source.geometry

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        result = batch.with_columns(self.outputs[OUT])
        if self._places_anew:
            out.emit_valid(batch, result, off_the_globe(result.data, result.definition))
        else:
            out.emit(result)
