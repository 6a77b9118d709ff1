"""The floors and ceilings of fences, and the heights of events. All are worked with in metres."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.batch import Batch, Floats, Integers
from geostreamz.events.columns import quoted
from geostreamz.events.definition import Coordinates
from geostreamz.geo.fences.attributes import CEILING, FLOOR, HEIGHTS, distinct_texts
from geostreamz.geo.geodesy.distances import METRES_IN

_UNITS = {"m": 1.0, "km": 1000.0, "ft": METRES_IN["ft"]}
_SPELLINGS = {"": "m", "metres": "m", "meters": "m", "feet": "ft", "'": "ft"}
_WRITTEN = re.compile(r"(-?(?:\d{1,3}(?:,\d{3})+(?= ?(?:f|'))|\d{1,9})(?:\.\d+)?)\s?(k?m|ft|feet|'|metres|meters|)")
_FLIGHT_LEVEL = re.compile(r"fl ?(\d{1,3})")
_NO_LIMIT = {FLOOR: ("", "sfc", "gnd", "surface", "ground"), CEILING: ("", "unl", "unlimited")}
_DATUM = re.compile(r"(?i)\s*(agl|a?msl)\s*$")
_DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d\d0\s?[mf']")
_UNIT_IN_TITLE = re.compile(r"(?i)(.+?)[ _]*[ _(\[](m|ft|feet|metres|meters)[)\]]?")
_ROUNDING = 1e-6
ANY_HEIGHT = math.inf
"""The height of a line or an area, which is judged by the fence's outline alone."""


def parse_height(limit: str, text: str) -> tuple[float, str]:
    """Return the metres of a floor or a ceiling, and the unit that it is written in. NaN if it is no height.

    >>> parse_height("ceiling", "1,000 ft"), parse_height("floor", "SFC"), parse_height("ceiling", "120")
    ((304.8, 'ft'), (-inf, ''), (nan, ''))
    """
    text = _DATUM.sub("", text).strip().lower()
    if text in _NO_LIMIT[limit]:
        return -math.inf if limit == FLOOR else math.inf, ""
    if level := _FLIGHT_LEVEL.fullmatch(text):
        return int(level[1]) * 100 * _UNITS["ft"], "ft"
    written = _WRITTEN.fullmatch(text)
    if (
        not written
        or _DOTTED_THOUSANDS.match(text)
        or ((number := float(written[1].replace(",", ""))) and not written[2])
    ):
        return math.nan, ""
    unit = _SPELLINGS.get(written[2], written[2])
    return number * _UNITS[unit], written[2] and unit


def split_title(title: str) -> tuple[str, str | None]:
    """Return a column's title without the unit at its end, and that unit.

    >>> split_title("Ceiling (feet)"), split_title("top_m"), split_title("room")
    (('Ceiling', 'ft'), ('top', 'm'), ('room', None))
    """
    parts = _UNIT_IN_TITLE.fullmatch(title)
    return (parts[1], _SPELLINGS.get(parts[2].lower(), parts[2].lower())) if parts else (title, None)


def as_number(limit: str, text: str, unit: str) -> float | None:
    """Return a floor or a ceiling as a number of `unit`, or None if it is no limit."""
    number = round(parse_height(limit, str(text))[0] / _UNITS[unit], 6)
    return None if not math.isfinite(number) else int(number) if number.is_integer() else number


@dataclass(frozen=True)
class Heights:
    """The floor and the ceiling of each of some fences, which are infinite where it has none."""

    floors: Floats
    ceilings: Floats
    units: frozenset[str]
    """Those that any is written in. With none, the attributes are not taken for heights."""
    problem: str | None
    """What is wrong with the first that is no height, and so is left out."""

    @classmethod
    def of(cls, columns: Mapping[str, pa.Array], names: pa.Array) -> "Heights | None":
        """Return the heights that the attributes of some fences give, or None if there are no such attributes."""
        titles = {title.casefold(): title for title in (*columns, *HEIGHTS) if title in columns}
        if titles.keys().isdisjoint(HEIGHTS):
            return None
        limits, units, problems, datums = [], set[str](), [], set[bool]()
        for limit, none in zip(HEIGHTS, (-np.inf, np.inf), strict=True):
            texts, which = distinct_texts(columns[titles[limit]] if limit in titles else pa.nulls(len(names), "string"))
            parsed = [parse_height(limit, text) for text in texts]
            units.update(unit for _, unit in parsed if unit)
            stated = (text for text, (value, _) in zip(texts, parsed, strict=True) if value and math.isfinite(value))
            datums.update("agl" in text for text in map(str.lower, stated) if _DATUM.search(text) or "fl" in text)
            metres = np.array([value for value, _ in parsed])[which]
            problems += [
                f"the {limit} of {names[fence].as_py()!r} is {quoted(texts[which[fence]])}, which is no height with a "
                "unit. Write it as 120m, 400ft or FL100, or give the fences a height_unit."
                for fence in np.flatnonzero(np.isnan(metres))[:1]
            ]
            limits.append(np.where(np.isnan(metres), none, metres))
        if len(datums) > 1:
            problems.append("some heights are above the ground (AGL) and some are not. Give all as the events' are.")
        for wrong in np.flatnonzero(limits[1] < limits[0])[:1]:
            problems.append(f"the fence {names[wrong].as_py()!r} has its {CEILING} below its {FLOOR}.")
        return cls(limits[0] - _ROUNDING, limits[1] + _ROUNDING, frozenset(units), next(iter(problems), None))

    def gaps(self, fences: Integers, heights: Floats) -> Floats:
        """Return the metres by which each height is below or above its fence. NaN if an unknown one matters."""
        floors, ceilings = self.floors[fences], self.ceilings[fences]
        with np.errstate(invalid="ignore"):
            gaps: Floats = np.maximum(np.maximum(floors - heights, heights - ceilings), 0)
        gaps[(heights == ANY_HEIGHT) | (np.isinf(floors) & np.isinf(ceilings))] = 0
        return gaps


def heights_of(events: Batch) -> Floats:
    """Return the metres of each event's z, or NaN. Its definition must have a `height_field`."""
    definition = events.definition
    role, scale = definition.geometry, _UNITS[definition.height_unit or "m"]
    if not definition.has_points:
        shapes = events.shapes()
        return np.where(shapely.get_type_id(shapes) > 0, ANY_HEIGHT, shapely.get_z(shapes) * scale)
    column = events[str(role.z)] if isinstance(role, Coordinates) else pc.struct_field(events[str(role)], "z")
    heights: Floats = column.to_numpy(zero_copy_only=False).astype(np.float64) * scale
    return heights
