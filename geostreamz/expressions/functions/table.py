"""The table of functions. Nothing outside it can be called."""

import math
from collections.abc import Callable
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.expressions.common_types import plain
from geostreamz.expressions.context import Aggregate
from geostreamz.expressions.functions import (
    arithmetic,
    cells,
    conversions,
    dates,
    event,
    geometry,
    lists,
    logic,
    patterns,
    spatial,
    strings,
)
from geostreamz.expressions.functions.comparisons import comparable
from geostreamz.expressions.functions.zones import in_hours, zoned
from geostreamz.expressions.signatures import Builtin
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import DOUBLE, LONG, STRING, Term, arrow, cast, computed, constant, raw_numbers
from geostreamz.geo.geodesy import measures
from geostreamz.messages import Error, suggest

_DATE_PARTS = {
    **{name: name for name in ("year", "month", "day", "hour", "minute", "second", "day_of_year")},
    "week": "iso_week",
    "weekday": "day_of_week",
}


def _numpy(function: Callable[..., NDArray[np.float64]], parameters: str = "number") -> Builtin:
    return Builtin(parameters, lambda text, *terms: arithmetic.on_doubles(text, function, *terms))


def _maths(name: str, parameters: str = "number") -> Builtin:
    # Arrow calls the C library, as Python does. numpy's last digit depends on the processor.
    function = arrow(name)
    return _numpy(lambda *numbers: raw_numbers(function(*map(pa.array, numbers))), parameters)


def _whole(function: Callable[..., NDArray[np.float64]]) -> Builtin:
    return Builtin("number", lambda text, term: cast(arithmetic.on_doubles(text, function, term), LONG))


def _rounding(function: np.ufunc) -> Builtin:
    return Builtin("number", lambda text, term: arithmetic.to_long(text, function, term))


def _text(name: str) -> Builtin:
    return Builtin("text", lambda text, term: computed(text, STRING, arrow(name), term))


def _extreme(name: str) -> Builtin:
    def build(text: str, *terms: Term) -> Term:
        if len(terms) == 1:
            if not terms[0].field.many:
                raise Error(f"{quote(text)} has the wrong number of arguments: give several values, or one list.")
            return lists.extreme(text, name, terms[0])
        matched = comparable(text, terms, may_round=False)
        if matched[0].label == "boolean":
            raise Error(f"in {quote(text)}, the values are booleans. Join them with `and` or `or`.")
        kernel = arrow(f"{name}_element_wise", pc.ElementWiseAggregateOptions(skip_nulls=False))
        field = plain(matched[0].field)
        if field.type == "date":  # Arrow has no such kernel for dates with a zone
            return cast(computed(text, LONG, kernel, *(cast(term, LONG) for term in matched)), field)
        return computed(text, field, kernel, *matched)

    return Builtin("value, ...", build)


def _round(text: str, term: Term, digits: Term | None = None) -> Term:
    return arithmetic.rounded(text, term, digits.known) if digits else arithmetic.to_long(text, np.rint, term)


def _length(text: str, term: Term) -> Term:
    count = arrow("list_value_length" if term.field.many else "utf8_length")
    return computed(text, LONG, lambda values: count(values).cast(LONG.arrow_type), term)


def _rolling(aggregate: Aggregate, more: str) -> Builtin:
    first = "value" if aggregate == "count" else "number or condition"
    return Builtin(first + more, event.rolling(aggregate), has_needs=True)


def _spatial(relation: str, form: str) -> Builtin:
    # With no form, `outside()` is in no fence, and `inside()` is in some.
    of_all = form == "_all" if form else relation in spatial.APART
    return Builtin("fences?", spatial.condition(relation, of_all=of_all), has_needs=True)


FUNCTIONS = {
    "abs": Builtin("number", lambda text, term: arithmetic.signed(text, "abs", term)),
    "sign": _whole(np.sign),
    "round": Builtin("number, digits?", _round),
    "floor": _rounding(np.floor),
    "ceil": _rounding(np.ceil),
    "pi": Builtin("", lambda text: constant(text, DOUBLE, math.pi)),
    "e": Builtin("", lambda text: constant(text, DOUBLE, math.e)),
    "pow": Builtin("number, number", lambda text, base, power: arithmetic.binary(text, "**", base, power)),
    **{name: _maths(name) for name in ("sqrt", "exp", "expm1", "log2", "log10", "log1p")},
    **{name: _maths(name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")},
    "log": _maths("ln"),
    "cbrt": _numpy(np.cbrt),
    "atan2": _maths("atan2", "number, number"),
    "hypot": _numpy(np.hypot, "number, number"),
    "radians": _numpy(np.radians),
    "degrees": _numpy(np.degrees),
    "copysign": _numpy(np.copysign, "number, number"),
    "remainder": _numpy(arithmetic.remainder, "number, number"),
    "nextafter": _numpy(np.nextafter, "number, number"),
    "ulp": _numpy(lambda numbers: np.spacing(abs(numbers))),
    "exponent": _whole(arithmetic.exponent),
    "ldexp": _numpy(arithmetic.scaled, "number, whole number"),
    "min": _extreme("min"),
    "max": _extreme("max"),
    "coalesce": Builtin("value, value, ...", logic.coalesce),
    "len": Builtin("text or list", _length),
    "lower": _text("utf8_lower"),
    "upper": _text("utf8_upper"),
    "title": _text("utf8_title"),
    "strip": _text("utf8_trim_whitespace"),
    "lstrip": _text("utf8_ltrim_whitespace"),
    "rstrip": _text("utf8_rtrim_whitespace"),
    "ljust": Builtin("text, width, fill?", strings.padded("utf8_rpad")),
    "rjust": Builtin("text, width, fill?", strings.padded("utf8_lpad")),
    "startswith": Builtin("text, text", strings.startswith),
    "endswith": Builtin("text, text", strings.endswith),
    "find": Builtin("text, text, whole number?, whole number?", strings.place(np.strings.find)),
    "rfind": Builtin("text, text, whole number?, whole number?", strings.place(np.strings.rfind)),
    "substring": Builtin("text, whole number, whole number?", strings.substring),
    "compare": Builtin("text, text", strings.compare),
    "concat": Builtin("value, ...", strings.concat),
    "replace": Builtin("text, text, text", strings.replace),
    "matches": Builtin("text, pattern", patterns.matches),
    "extract": Builtin("text, pattern, group?", patterns.extract),
    "replace_all": Builtin("text, pattern, new", patterns.replace_all),
    "replace_first": Builtin("text, pattern, new", patterns.replace_first),
    "split": Builtin("text, separator", lists.split),
    "join": Builtin("list, separator", lists.join),
    "sum": Builtin("list of numbers", lists.total),
    "mean": Builtin("list of numbers", lists.mean),
    "format_number": Builtin("number, format", conversions.format_number),
    "str": Builtin("value", conversions.to_text),
    "int": Builtin("number or text", conversions.to_long),
    "float": Builtin("number or text", conversions.to_double),
    "bool": Builtin("number or text", conversions.to_boolean),
    "date": zoned("date or text or number, format or None?, zone?", dates.parse),
    "format_date": zoned("date, format, zone?", dates.write),
    **{name: zoned("date, zone?", dates.part(in_arrow)) for name, in_arrow in _DATE_PARTS.items()},
    "utc_offset": zoned("date, zone", dates.utc_offset),
    "truncate": zoned("date, unit, zone?", dates.truncate),
    "add_time": zoned("date, number, unit, zone?", dates.add),
    "time_between": Builtin("date, date, unit?", dates.between),
    "epoch": Builtin("date, unit?", dates.epoch),
    "from_epoch": Builtin("number, unit?", dates.from_epoch),
    "in_hours": Builtin("date, hours, zone", in_hours),
    "received_time": Builtin("", event.received_time),
    "previous": Builtin("value, count?", event.previous, has_needs=True),
    **{f"rolling_{name}": _rolling(name, ", time or count") for name in get_args(Aggregate)},
    **{f"running_{name}": _rolling(name, "") for name in get_args(Aggregate) if name != "change"},
    "point": Builtin("number, number, crs?", geometry.point),
    "geometry": Builtin("text, crs?", geometry.from_text),
    **{name: Builtin("geometry", geometry.coordinate(axis)) for axis, name in enumerate("xyz")},
    "distance": Builtin("geometry, geometry", geometry.distance),
    "bearing": Builtin("geometry, geometry", geometry.bearing),
    "area": Builtin("geometry", geometry.measured(measures.area)),
    "length": Builtin("geometry", geometry.measured(measures.length)),
    "h3": Builtin("geometry, level", cells.h3),
    "geohash": Builtin("geometry, level", cells.geohash),
    "square": Builtin("geometry, size, crs?", cells.square),
    "cell_polygon": Builtin("cell", cells.polygon),
    **{relation + form: _spatial(relation, form) for relation in spatial.RELATIONS for form in ("", "_any", "_all")},
}


def find(name: str) -> Builtin:
    """Return the function called `name`."""
    if name not in FUNCTIONS:
        raise Error(f"there is no function {name!r}. {suggest(name, FUNCTIONS)}")
    return FUNCTIONS[name]
