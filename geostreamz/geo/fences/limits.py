"""The columns of a source, and the values of an edit, that become the times and the heights of fences."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from geostreamz.events.field import zone_name
from geostreamz.geo.fences.activity import hours_problems
from geostreamz.geo.fences.attributes import (
    HEIGHTS,
    HOURS,
    LIMITS,
    RANGE,
    TIMEZONE,
    as_column,
    as_limits,
    as_text,
    distinct_texts,
)
from geostreamz.geo.fences.heights import Heights, parse_height, split_title
from geostreamz.geo.hours import parse_hours
from geostreamz.messages import Error, about, suggest

HEIGHT_UNIT = "height_unit"
OPTIONS = (*LIMITS, HEIGHT_UNIT)
"""The options of a source of fences that `with_limits` reads."""
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def limit_columns(columns: Mapping[str, pa.Array], options: Mapping[str, str | None]) -> dict[str, str]:
    """Return the column that each limit is read from.

    One that no option names is found by the limit's name. Heights and hours are taken only if they look like such.
    """
    titles = {}
    for limit in LIMITS:
        if wanted := options.get(limit):
            title = _titled(wanted, columns)
            if title is None and limit != TIMEZONE and columns:
                raise Error(f"{limit}: there is no column {wanted!r}. {suggest(wanted, columns)}")
            titles[limit] = title or _titled(limit, columns)
        elif wanted is None:
            titles[limit] = limit if limit in RANGE else _titled(limit, columns)
            with_units = (title for title in columns if limit in HEIGHTS and split_title(title)[0].casefold() == limit)
            titles[limit] = titles[limit] or next(with_units, None)
    found = {limit: title for limit, title in titles.items() if title and title in columns}

    def texts(limit: str) -> list[str]:
        return list(filter(None, distinct_texts(columns[found[limit]])[0])) if limit in found else []

    plain: list[str] = []
    has_units = any(parse_height(limit, text)[1] for limit in HEIGHTS for text in texts(limit))
    has_units |= any(split_title(found[limit])[1] for limit in found.keys() & HEIGHTS)
    if not has_units and not any(map(options.get, (*HEIGHTS, HEIGHT_UNIT))):
        plain += HEIGHTS
    is_zoned = TIMEZONE in found and not all(map(_NUMBER.fullmatch, texts(HOURS)))
    if not (options.get(HOURS) or options.get(TIMEZONE) or is_zoned or any(map(_are_hours, texts(HOURS)))):
        plain += HOURS, TIMEZONE
    return {limit: title for limit, title in found.items() if limit not in plain}


def _titled(name: str, columns: Mapping[str, pa.Array]) -> str | None:
    return name if name in columns else next((title for title in columns if title.casefold() == name.casefold()), None)


def _are_hours(text: str) -> bool:
    try:
        return not _NUMBER.fullmatch(text) and bool(parse_hours(text))  # to the library, 2000 is a year
    except Error:
        return False


def with_limits(
    attributes: Mapping[str, pa.Array], names: pa.Array, options: Mapping[str, str | None]
) -> tuple[dict[str, pa.Array], list[str]]:
    """Return the attributes with each limit checked and under its own name, and notices."""
    titles, unit = limit_columns(attributes, options), options.get(HEIGHT_UNIT)
    if unit not in (None, "m", "ft"):
        raise Error(f"{HEIGHT_UNIT}: it should be 'm' or 'ft', not {unit!r}.")
    limits = {title: limit for limit, title in titles.items()}
    displaced = {limit for limit in LIMITS if limit in titles or options.get(limit) is not None}
    columns = {}
    for title, column in attributes.items():
        if (limit := limits.get(title)) is None:
            columns[f"{title}_" if title.casefold() in displaced else title] = column
        else:
            columns[limit] = (
                as_limits(title, column) if limit in RANGE else _as_texts(column, split_title(title)[1] or unit, limit)
            )
            if limit in HEIGHTS and split_title(title)[1] and not options.get(limit):
                columns[title] = column  # a step may add it by its own name
    if (zone := options.get(TIMEZONE)) and not _titled(zone, attributes):
        with about(TIMEZONE):
            columns[TIMEZONE] = columns.get(TIMEZONE, pa.nulls(len(names), pa.string())).fill_null(zone_name(zone))
    heights = Heights.of(columns, names) if titles.keys() & HEIGHTS else None
    if heights and heights.problem:
        raise Error(heights.problem)
    if HOURS in titles:
        _check_hours(columns, names)
    other = None if HOURS in titles else _titled(HOURS, columns)
    if other and columns[other].type == pa.string() and columns[other].null_count < len(names):
        return columns, [f"{other!r} holds no hours such as 'Mo-Fr 08:00-18:00', so it is a plain attribute."]
    return columns, []


def _as_texts(column: pa.Array, unit: str | None, limit: str) -> pa.Array:
    texts, which = distinct_texts(column)
    suffix = unit if unit and limit in HEIGHTS else ""
    return pa.array([text + suffix * bool(_NUMBER.fullmatch(text)) or None for text in texts], pa.string()).take(which)


def _check_hours(columns: Mapping[str, pa.Array], names: pa.Array) -> None:
    for fence, problem in hours_problems(columns):
        if problem:
            raise Error(f"the fence {names[fence].as_py()!r}: {problem}")


def edited_limits(name: str, old: Mapping[str, Any], given: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the attributes of a fence after an edit, with the limits that it gives checked."""
    values, names = {**old, **{str(title): value for title, value in given.items()}}, pa.array([name])
    for limit in values.keys() & RANGE:
        values[limit] = as_limits(limit, as_column([values[limit]]))[0].as_py()
    texts = {limit: pa.array([as_text(values[limit])], pa.string()) for limit in values.keys() & LIMITS}
    if given.keys() & HEIGHTS and (heights := Heights.of(texts, names)) and heights.units:
        if heights.problem:
            raise Error(heights.problem)
        values |= {limit: texts[limit][0].as_py() for limit in values.keys() & HEIGHTS}
    if given.keys() & {HOURS, TIMEZONE} and isinstance(values.get(HOURS), str):
        _check_hours(texts, names)
    return values
