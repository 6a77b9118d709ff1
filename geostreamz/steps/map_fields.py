"""Rename, convert and calculate fields into a target definition."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import shapely
from pydantic import Field as Default

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.events.values import can_convert, convert
from geostreamz.expressions import compile_expression
from geostreamz.graph.element import IN, OUT
from geostreamz.graph.step import Emitter, Operator, Step
from geostreamz.messages import Error, about
from geostreamz.options import ByName
from geostreamz.steps.calculate import Formula

_Values = Callable[[Batch], tuple[pa.Array, Problems]]


class MapFields(Step):
    """Make events of another definition.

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
        return _Mapping(self.fields, inputs[IN], self.to)


class _Mapping(Operator):
    def __init__(self, formulas: Mapping[str, str], source: Definition, target: Definition | None) -> None:
        given = {}
        for name, text in formulas.items():
            with about(name):
                given[name] = _column(source, text) if text in source else _expression(source, text)
        target = target or _renamed(source, formulas, {name: field for name, (field, _) in given.items()})
        same_name = {name: _column(source, name) for name in target.fields if name in source}
        self._sources = _by_role(source, target) | same_name | given
        for name, (field, _) in self._sources.items():
            if not can_convert(field, target[name]) and formulas.get(name) != "None":
                raise Error(f"{name}: a {field.label} cannot become a {target[name].label}.")
            if field.type == target[name].type == "geometry" and field.crs != target[name].crs:
                raise _other_crs(field.crs, target[name].crs)
        if source.crs and target.crs and source.crs != target.crs:
            position = target.geometry_fields[0]
            origin = formulas.get(position, position)
            if origin in source.geometry_fields or position not in (same_name | given):
                raise _other_crs(source.crs, target.crs)
        self.outputs = {OUT: target}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        target = self.outputs[OUT]
        columns, problems = {}, []
        for name, (_, values_of) in self._sources.items():
            values, unworkable = values_of(batch)
            if values.null_count == len(values):
                values = pa.nulls(len(values))
            columns[name], unfit = convert(values, target[name])
            problems += [found.prefixed(f"{name}: ") for found in (unworkable, unfit) if found]
        out.emit_sound(batch, batch.with_columns(target, columns), Problems.first_of(problems))


def _other_crs(source: str, target: str) -> Error:
    return Error(f"the events are in {source[:40]} and the target is in {target[:40]}. Use project first.")


def _column(source: Definition, name: str) -> tuple[Field, _Values]:
    return source[name], lambda batch: (batch[name], NO_PROBLEMS)


def _expression(source: Definition, text: str) -> tuple[Field, _Values]:
    expression = compile_expression(text, source)
    return expression.field, expression.evaluate


def _by_role(source: Definition, target: Definition) -> dict[str, tuple[Field, _Values]]:
    pairs = [(target.track_id, source.track_id), (target.time, source.time)]
    found: dict[str, tuple[Field, _Values]] = {}
    if isinstance(source.geometry, Coordinates) and isinstance(target.geometry, str):
        shape = Field("geometry", crs=source.geometry.crs)
        found[target.geometry] = shape, lambda batch: (pa.array(shapely.to_wkb(batch.shapes())), NO_PROBLEMS)
    elif isinstance(source.geometry, str) and isinstance(target.geometry, Coordinates):
        if source.has_points:
            found[target.geometry.x], found[target.geometry.y] = _coordinate(0), _coordinate(1)
    else:
        pairs += zip(target.geometry_fields, source.geometry_fields, strict=False)
    return found | {name: _column(source, origin) for name, origin in pairs if name and origin}


def _coordinate(axis: int) -> tuple[Field, _Values]:
    def values(batch: Batch) -> tuple[pa.Array, Problems]:
        numbers = batch.points()[axis]
        return pa.array(numbers, mask=np.isnan(numbers)), NO_PROBLEMS

    return Field("double"), values


def _renamed(source: Definition, formulas: Mapping[str, str], fields: Mapping[str, Field]) -> Definition:
    new_name: dict[str | None, str] = {text.strip("`"): name for name, text in reversed(list(formulas.items()))}
    geometry: Coordinates | str | None = None
    if isinstance(source.geometry, str):
        geometry = new_name.get(source.geometry)
    elif source.geometry and source.geometry.x in new_name and source.geometry.y in new_name:
        geometry = source.geometry.copy(**{axis: new_name.get(getattr(source.geometry, axis)) for axis in "xyz"})
    return source.copy(
        fields=fields,
        track_id=new_name.get(source.track_id),
        time=new_name.get(source.time),
        geometry=geometry,
    )
