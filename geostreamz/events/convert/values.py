"""Any Arrow column, converted to the type of a field."""

import pyarrow as pa

from geostreamz.events.columns import are_finite, as_groups, as_lists, flags, is_list, list_lengths, plain
from geostreamz.events.convert.geometries import is_point_type
from geostreamz.events.convert.objects import convert_objects, item_of
from geostreamz.events.convert.scalars import convert_scalars, refuse_all
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.names import match_names
from geostreamz.events.problems import NO_PROBLEMS, Problems

_DIGITS_OF_A_DOUBLE = 15


def convert(values: pa.Array, field: Field) -> tuple[pa.Array, Problems]:
    """Convert a column to `field.arrow_type`. A value that will not convert is null, and a problem.

    The result for a row never depends on the other rows.

    Examples
    --------
    >>> speeds, problems = convert(pa.array(["12.5", "", "fast"]), Field("double"))
    >>> speeds.to_pylist(), problems.reasons
    ([12.5, None, None], ["'fast' is not a number."])
    """
    if isinstance(values, pa.DoubleArray) and field.label == "double" and not field.nulls and are_finite(values):
        return values, NO_PROBLEMS
    values = plain(values)
    kind = values.type
    if not field.many and field.type != "group":
        if field.type == "geometry" and pa.types.is_nested(kind) and not is_point_type(kind):
            return convert_objects(values.to_pylist(), field)
        return convert_scalars(values, field)
    if field.many and is_list(kind):
        return as_lists(convert(values.flatten(), item_of(field)), list_lengths(values), flags(values.is_null()))
    if not field.many and pa.types.is_struct(kind):
        members = field.fields or {}
        columns = dict(zip([member.name for member in kind], values.flatten(), strict=True))
        found = {name: columns[source] for name, source in match_names(members, columns).items()}
        absent = pa.nulls(len(values))
        converted = {name: convert(found.get(name, absent), member) for name, member in members.items()}
        return as_groups(converted, flags(values.is_null()))
    if pa.types.is_map(kind):
        return convert_objects([None if each is None else dict(each) for each in values.to_pylist()], field)
    return convert_objects(values.to_pylist(), field) if kind == pa.string() else refuse_all(values, field)


def can_convert(source: Field, target: Field) -> bool:
    """Tell whether some values of `source` convert to `target`. Geometry never changes its CRS here."""
    if "string" in (source.label, target.label):
        return True
    if source.many or target.many:
        return source.many and target.many and can_convert(item_of(source), item_of(target))
    if source.fields and target.fields:
        shared = match_names(target.fields, source.fields)
        return bool(shared) and all(
            can_convert(source.fields[found], target.fields[name]) for name, found in shared.items()
        )
    if target.type == "geometry":
        return source.crs == target.crs if source.type == "geometry" else is_point_type(source.arrow_type)
    if target.type == "date":
        return source.type in ("date", *NUMBER_TYPES)
    return {source.type, target.type} <= {"boolean", *NUMBER_TYPES}


def field_for(arrow_type: pa.DataType) -> Field:
    """Return the field that holds values of an Arrow type. Bytes are taken for WKB; odd types are text."""
    kind = arrow_type
    if pa.types.is_dictionary(kind):
        return field_for(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return field_for(kind.storage_type)
    if is_list(kind):
        item = field_for(kind.value_type)
        return Field(type="string", many=True) if item.many else item.copy(many=True)
    if pa.types.is_struct(kind) and kind.num_fields:
        return Field(type="group", fields={member.name: field_for(member.type) for member in kind})
    if pa.types.is_integer(kind):
        bits = kind.bit_width + pa.types.is_unsigned_integer(kind)
        return Field(type="short" if bits <= 16 else "integer" if bits <= 32 else "long")
    if pa.types.is_floating(kind):
        return Field(type="double" if kind == pa.float64() else "float")
    if pa.types.is_decimal(kind):
        return Field(type="string" if kind.scale == 0 and kind.precision > _DIGITS_OF_A_DOUBLE else "double")
    if pa.types.is_duration(kind):
        return Field(type="double")
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Field(type="date")
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return Field(type="geometry")
    return Field(type="boolean" if kind == pa.bool_() else "string")
