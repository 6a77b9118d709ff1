"""Rename, convert and calculate fields into a target definition."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field as Default

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import Batch
from geostreamz.events.convert.dates import refuse_bare_year
from geostreamz.events.convert.values import can_convert, convert
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WHOLE_TYPES, Field
from geostreamz.events.names import match_names
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.expressions import compile_expression, meaning_of
from geostreamz.formats.decode.records import off_the_globe
from geostreamz.geo.geodesy.crs import describe
from geostreamz.messages import Error, about
from geostreamz.options import ByName
from geostreamz.steps.base.expression_step import Formula
from geostreamz.steps.geometry.fields import GeometryField


class Origin(NamedTuple):
    """The origin of a target field's values."""

    reads: tuple[str, ...] = ()
    """The source fields."""
    field: Field | None = None
    """Their type before they are converted. None if the target is always null."""
    problem: str = ""
    """Why the step refuses it."""
    loss: str = ""
    """What the conversion can lose."""


class _FieldSource(NamedTuple):
    """A way to get a target field's values from a batch, with their type and the fields that it reads."""

    field: Field
    values: Callable[[Batch], tuple[pa.Array, Problems]]
    reads: tuple[str, ...]


class MapFields(Step):
    """A step that makes events of another definition.

    A target field that `fields` does not name takes the source field of the same name, else the
    source's field in the same role, else null.
    """

    positional = "fields"

    type: Literal["map_fields"] = "map_fields"
    fields: ByName[Formula] = Default(default={}, validate_default=True)
    """For each target field, a source field or an expression."""
    to: Definition | None = None
    """The target definition. Unless set, it is just `fields`, and roles follow renamed fields."""

    @property
    def hint(self) -> str:
        return self.to.name if self.to else ""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return MapFieldsOperator(self.fields, inputs[IN], self.to)

    def origins(self, source: Definition) -> dict[str, Origin]:
        """Tell, for each target field, where its values would come from and what could go wrong with them.

        Examples
        --------
        >>> step = MapFields({"knots": "SOG"}, to=Definition(fields={"knots": "short"}))
        >>> origin = step.origins(Definition(fields={"SOG": "double"}))["knots"]
        >>> origin.reads, origin.loss
        (('SOG',), 'a number with a fraction, or too large for a short, rejects its row.')
        """
        implied = _implied(source, self.to) if self.to else {}
        origins = {}
        for name in self.to.fields if self.to else self.fields:
            try:
                found = _formula(source, self.fields[name]) if name in self.fields else implied.get(name)
                if found is None or self.fields.get(name) == "None":
                    origins[name] = Origin()
                    continue
                target = self.to[name] if self.to else found.field
                problem = _mismatch(found.field, target)
                loss = _loss(found.field, target) if found.reads and not problem else ""
                origins[name] = Origin(found.reads, found.field, problem, loss)
            except Error as error:
                origins[name] = Origin(problem=str(error))
        return origins


class MapFieldsOperator(Operator):
    """The operator of the map_fields step."""

    def __init__(self, formulas: Mapping[str, str], source: Definition, target: Definition | None) -> None:
        given = {}
        for name, text in formulas.items():
            with about(name):
                given[name] = _formula(source, text)
        target = target or _renamed(source, formulas, {name: found.field for name, found in given.items()})
        self._sources = _implied(source, target) | given
        for name, found in self._sources.items():
            if (problem := _mismatch(found.field, target[name])) and formulas.get(name) != "None":
                raise Error(f"{name}: {problem}")
        if source.crs and target.crs and source.crs != target.crs:
            position = target.geometry_fields[0]
            origin = formulas.get(position, position)
            if origin in source.geometry_fields or not (position in source or position in given):
                raise Error(f"{position}: {_other_crs(source.crs, target.crs)}")
        for name, text in formulas.items():
            if target[name].type == "date":
                refuse_bare_year(name, [text.strip("'\" ")])
        self._places_anew = source.crs != target.crs or any(
            formulas.get(name, name) not in source.geometry_fields for name in target.geometry_fields
        )
        self.outputs = {OUT: target}

    def carry(self, removals: Batch, out: Emitter) -> None:
        """It may work out the track id."""
        self.process(IN, removals, own := Emitter())
        out.batches[OUT] += own.batches[OUT]

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        target = self.outputs[OUT]
        columns, problems = {}, []
        for name, (_, values_of, _) in self._sources.items():
            values, unworkable = values_of(batch)
            if values.null_count == len(values):
                values = pa.nulls(len(values))
            columns[name], unfit = convert(values, target[name])
            problems += [found.prefixed(f"{name}: ") for found in (unworkable, unfit) if found]
        mapped = batch.with_columns(target, columns)
        if self._places_anew:
            problems.append(off_the_globe(mapped.data, target))
        out.emit_valid(batch, mapped, Problems.first_of(problems))


def _other_crs(source: str, target: str) -> str:
    return f"the events are in {describe(source)} and the target is in {describe(target)}. Use project first."


def _mismatch(source: Field, target: Field) -> str:
    if source.type == target.type == "geometry" and source.crs != target.crs:
        return _other_crs(source.crs, target.crs)
    return "" if can_convert(source, target) else f"a {source.label} cannot become a {target.label}."


def _loss(source: Field, target: Field) -> str:
    old, new = source.type, target.type
    if source.holds_same_as(target) or target.label == "string" or old == "boolean" or new == "string":
        return ""
    if old == "string":
        return f"text that is not a {target.label} rejects its row."
    if source.fields and target.fields:
        kept = match_names(target.fields, source.fields)
        if dropped := [name for name in source.fields if name not in kept.values()]:
            return f"members are left out: {', '.join(dropped)}."
        return next(filter(None, (_loss(source.fields[kept[name]], target.fields[name]) for name in kept)), "")
    if new == "geometry":
        if source.shape == "any" != target.shape:
            return "a line or an area rejects its row."
        return "the height is left out." if (source.shape, target.shape) == ("point_z", "point") else ""
    if new == "boolean":
        return "a number other than 0 and 1 rejects its row."
    if new in WHOLE_TYPES and old not in WHOLE_TYPES:
        return f"a number with a fraction, or too large for a {new}, rejects its row."
    if new in WHOLE_TYPES and WHOLE_TYPES.index(new) < WHOLE_TYPES.index(old):
        return f"a number too large for a {new} rejects its row."
    if (new == "float" and old != "short") or (old, new) == ("long", "double"):
        return f"a {new} keeps about {7 if new == 'float' else 15} digits."
    return ""


def _column(source: Definition, name: str) -> _FieldSource:
    return _FieldSource(source[name], lambda batch: (batch[name], NO_PROBLEMS), (name,))


def _formula(source: Definition, text: str) -> _FieldSource:
    if text in source:
        return _column(source, text)
    expression = compile_expression(text, source)
    return _FieldSource(expression.field, expression.evaluate, tuple(sorted(expression.reads)))


def _implied(source: Definition, target: Definition) -> dict[str, _FieldSource]:
    return _by_role(source, target) | {name: _column(source, name) for name in target.fields if name in source}


def _by_role(source: Definition, target: Definition) -> dict[str, _FieldSource]:
    pairs = [(target.track_id, source.track_id), (target.time, source.time)]
    found: dict[str, _FieldSource] = {}
    if isinstance(source.geometry, Coordinates) and isinstance(target.geometry, str):
        found[target.geometry] = _point(GeometryField(source, None))
    elif isinstance(source.geometry, str) and isinstance(target.geometry, Coordinates):
        if source.has_points:
            place = GeometryField(source, None)
            names = target.geometry_fields[: place.field.arrow_type.num_fields]
            found |= {name: _coordinate(place, axis) for axis, name in enumerate(names)}
    else:
        pairs += zip(target.geometry_fields, source.geometry_fields, strict=False)
    return found | {name: _column(source, origin) for name, origin in pairs if name and origin}


def _point(place: GeometryField) -> _FieldSource:
    field = place.field

    def values(batch: Batch) -> tuple[pa.Array, Problems]:
        x, y = batch.points()
        return place.point_column(batch, x, y, np.isnan(x), field.arrow_type), NO_PROBLEMS

    return _FieldSource(field, values, place.source.geometry_fields)


def _coordinate(place: GeometryField, axis: int) -> _FieldSource:
    def values(batch: Batch) -> tuple[pa.Array, Problems]:
        return place.heights(batch) if axis == 2 else pa.array(batch.points()[axis], from_pandas=True), NO_PROBLEMS

    return _FieldSource(Field("double"), values, place.source.geometry_fields)


def _renamed(source: Definition, formulas: Mapping[str, str], fields: Mapping[str, Field]) -> Definition:
    new_name: dict[Any, str] = {
        meaning_of(text.strip("`"), source) or text: name for name, text in reversed(list(formulas.items()))
    }
    geometry: Coordinates | str | None = None
    if source.geometry in new_name:
        geometry = new_name[source.geometry]
    elif isinstance(source.geometry, Coordinates) and source.geometry.x in new_name and source.geometry.y in new_name:
        geometry = source.geometry.copy(**{axis: new_name.get(getattr(source.geometry, axis)) for axis in "xyz"})
    return source.copy(
        fields=fields,
        track_id=new_name.get(source.track_id),
        time=new_name.get(source.time),
        geometry=geometry,
    )
