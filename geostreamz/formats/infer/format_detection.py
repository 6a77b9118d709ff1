"""How a source spells its dates and numbers, settled once from its records."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import Flags, flags, matching, trimmed
from geostreamz.events.convert.dates import fits_pattern
from geostreamz.events.convert.numbers import NOT_A_NUMBER, parse_doubles, without_marks
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import has_marks, without_codes
from geostreamz.events.date_formats import ISO_PATTERN, pattern_for
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import Column
from geostreamz.formats.decode.times_of_day import with_times_of_day
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.messages import Error, suggest

Marks = tuple[str, str | None]
"""A decimal mark and a thousands mark."""

_MARKS: list[Marks] = [(".", None), (",", None), (".", ","), (",", "."), (".", " "), (",", " "), (".", "'")]
_DAYS = [
    *(
        mark.join(order)
        for mark in "/-."
        for year in ("%Y", "%y")
        for order in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *("%y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d/%b/%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y"),
    *("%a, %d %b %Y", "%a %d %b %Y", "%a, %b %d, %Y", "%a %b %d %Y"),
]
_CLOCKS = [
    between + clock + zone
    for between in (" ", ", ", "T", ":")
    for clock in ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
    for zone in ("", " %z")
]
_OTHERS = ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%S%z", "%Y%m%d %H:%M:%S"]
_OTHERS += ["%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y"]
_WHOLE_OR_GROUPED = r"^[+-]?(?:[0-9]+|[1-9][0-9]{0,2}\.[0-9]{3})$"
_SPREADSHEET_DAYS = (25_569, 73_051)  # 1970 to 2100


def detect_formats(definition: Definition, sample: RecordSample) -> Definition:
    """Return the definition with a format or marks for each field that needs them and has none."""
    fields = detect_field_formats(definition.fields, sample.columns, sample)
    if fields == definition.fields:
        return definition
    return definition.copy(fields=fields, owner=definition.owner)


def detect_field_formats(
    fields: Mapping[str, Field], columns: Mapping[str, Column], sample: RecordSample
) -> dict[str, Field]:
    """Return the fields with their date and number formats. A format with two meanings is an error."""
    for name, field in fields.items():
        if field.time_of_day and field.time_of_day not in fields:
            raise Error(
                f"{name}: time_of_day: there is no field {field.time_of_day!r}. {suggest(field.time_of_day, fields)}"
            )
    columns = with_times_of_day(columns, fields)
    single = {name: field for name, field in fields.items() if name in columns and not field.many}
    numbers = {
        name: texts_of(columns[name], field)
        for name, field in single.items()
        if field.type in NUMBER_TYPES and not has_marks(field) and "decimal" not in field.model_fields_set
    }
    dates = {
        name: _DateFormats(name, _date_texts(columns[name], field))
        for name, field in single.items()
        if field.type == "date" and not (field.format or field.unit)
    }
    settled = dict(fields)
    for name, (decimal, thousands) in _settle_marks(numbers, sample.decimal_comma).items():
        if (decimal, thousands) != _MARKS[0]:
            settled[name] = fields[name].copy(decimal=decimal, thousands=thousands)
    unsettled = [name for name, formats in dates.items() if len(formats.best) > 1]
    for part in sample.all_parts() if unsettled else ():
        later = {name: part.columns[source] for name, source in match_names(fields, part.columns).items()}
        for name, column in with_times_of_day(later, fields).items():
            if name in unsettled:
                dates[name].narrow(_date_texts(column, fields[name]))
        if not (unsettled := [name for name in unsettled if len(dates[name].best) > 1]):
            break
    known = {_day_order(formats.best[0]) for formats in dates.values() if len(formats.best) == 1} - {""}
    for name, formats in dates.items():
        if format := formats.choice(known):
            settled[name] = fields[name].copy(format=format)
    return settled


def texts_of(column: Column, field: Field | None = None) -> pa.Array:
    """Return the values of a column that are text, trimmed, without empty ones and null codes."""
    if isinstance(column, list):
        column = pa.array([value.encode(errors="replace") for value in column if isinstance(value, str)], "string")
    if column.type != pa.string():
        return pa.array([], pa.string())
    texts = trimmed(column)
    texts = (without_codes(texts, field) if field else texts).drop_null()
    return texts.filter(~matching(texts, NOT_A_NUMBER))


def count_numbers(texts: pa.Array) -> int:
    """Return how many of the texts are numbers, in the spelling that suits most of them."""
    return max(_count_by_marks(texts).values())


def count_dates(texts: pa.Array) -> int:
    """Return how many of the texts are plainly dates, in the spelling that suits most of them."""
    # Version numbers and part numbers can look like 1.2.30, so those need a time of day.
    texts = texts.filter(matching(texts, r"[0-9]{4}|[0-9]:[0-9]|/.*/|[A-Za-z]{3}") & matching(texts, "[^0-9]"))
    return max(int(fits.sum()) for fits in _fits_by_format(texts).values())


def _count_by_marks(texts: pa.Array) -> dict[Marks, int]:
    with suppress(pa.ArrowInvalid):
        if len(texts) and matching(texts[:1], "^[-+.0-9]").all():
            return {_MARKS[0]: int(pc.is_finite(texts.cast(pa.float64())).true_count)}
    texts = texts.filter(matching(texts, "^[-+\u2212]?[0-9.,][-+0-9.,eE' \u00a0\u202f\u2019]*$"))
    return {marks: len(parse_doubles(without_marks(texts, *marks)).drop_null()) for marks in _MARKS}


def _settle_marks(columns: Mapping[str, pa.Array], comma_likely: bool) -> dict[str, Marks]:
    options = {}
    for name, texts in columns.items():
        counts = _count_by_marks(texts)
        if len(counts) == 1 and matching(texts, _WHOLE_OR_GROUPED).all():
            counts[",", "." if matching(texts, r"\.").any() else None] = len(texts)
        most = max(counts.values())
        options[name] = [marks for marks, count in counts.items() if count == most]
    # A column that can be read one way only shows the habit of the whole source.
    habits = {best[0][0] for best in options.values() if len({decimal for decimal, _ in best}) == 1}
    settled = {}
    for name, best in options.items():
        point, comma = (next((marks for marks in best if marks[0] == mark), None) for mark in ".,")
        texts = columns[name]
        if not (point and comma):
            settled[name] = best[0]
        elif point[1] == ",":  # such as 1,234
            if len(habits) != 1 and not comma_likely:
                raise _unclear_number(name, texts, ",")
            settled[name] = point if habits == {"."} else comma
        elif comma[1] == ".":  # such as 1.234
            if habits == {","}:
                raise _unclear_number(name, texts, ".")
            settled[name] = point
        else:
            settled[name] = comma if habits == {","} else point
    return settled


def _unclear_number(name: str, texts: pa.Array, mark: str) -> Error:
    example = texts.filter(pc.match_substring(texts, mark))[0].as_py()
    choice = {"type": "double", "decimal": "." if mark == "," else ",", "thousands": mark}
    return Error(
        f"{name}: the {mark!r} in {example!r} could mark decimals or thousands. Give the field 'decimal' and "
        f"'thousands', as in fields={ {name: choice} }."
    )


def _date_texts(column: Column, field: Field) -> pa.Array:
    if isinstance(column, list):
        return texts_of([str(value) if type(value) in (int, float) else value for value in column], field)
    numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    return texts_of(as_text(column) if numeric else column, field)


def _fits_by_format(texts: pa.Array) -> dict[str, Flags]:
    """Mark the texts that each likely format reads. The format "" is ISO 8601."""
    with suppress(pa.ArrowInvalid):
        if len(texts) and matching(texts[:1], ISO_PATTERN).all():
            zoned = texts[0].as_py().endswith("Z")
            return {"": flags(texts.cast(pa.timestamp("us", "UTC" if zoned else None)).is_valid())}
    fits = {"": fits_pattern(texts, ISO_PATTERN)}
    rest = texts.filter(~fits[""] & matching(texts, "[0-9]{2}"))
    if not len(rest):
        return fits
    probes = rest.take(np.unique(np.linspace(0, len(rest) - 1, 50).astype(int)))
    days = [day for day in _DAYS if matching(probes, pattern_for(day).removesuffix("$") + "(?:$|[^0-9])").any()]
    for format in [*_OTHERS, *(day + clock for day in days for clock in ["", *_CLOCKS])]:
        if matching(probes, pattern_for(format)).any():
            fits[format] = fits_pattern(texts, pattern_for(format))
            if format in _OTHERS[:3]:  # else a count of milliseconds could pass for one
                fits[format] &= matching(texts, "^(?:19[5-9]|20)")
    return fits


def _day_order(format: str) -> str:
    order = re.match(r"%([dmy])[-/.]%[dm]", format)
    return order[1] if order else ""


class _DateFormats:
    """The formats that suit a column best: none for ISO 8601 and epoch times, several while it is unclear."""

    def __init__(self, name: str, texts: pa.Array) -> None:
        self.name, self.best = name, list[str]()
        fits = _fits_by_format(texts)
        usual = int(fits.pop("").sum())
        most = max((int(marked.sum()) for marked in fits.values()), default=0)
        if usual < len(texts):
            counts = parse_doubles(texts.filter(matching(texts, "^[-0-9.]+$"))).drop_null().to_numpy()
            self._check_not_days(texts, counts)
            usual += len(counts) if most < 0.99 * len(counts) else 0
        if most > usual:
            self.best = self._choose(texts, fits)
            self.example = texts.filter(fits[self.best[0]])[0].as_py()

    def _check_not_days(self, texts: pa.Array, counts: Any) -> None:
        low, high = _SPREADSHEET_DAYS
        if len(counts) > len(texts) / 2 and ((counts > low) & (counts < high)).all():
            raise Error(
                f"{self.name}: {counts[0]:.12g} looks like a spreadsheet's count of days. Save the column as "
                "dates or, if it counts seconds since 1970, give the field the unit 's'."
            )

    def narrow(self, texts: pa.Array) -> None:
        """Keep the formats that suit more records best."""
        self.best = self._choose(texts, {format: fits_pattern(texts, pattern_for(format)) for format in self.best})

    def _choose(self, texts: pa.Array, fits: Mapping[str, Flags]) -> list[str]:
        counts = Counter({format: int(marked.sum()) for format, marked in fits.items()})
        winner, most = counts.most_common(1)[0]
        for rival, others in fits.items():
            if _day_order(rival) not in ("", "y", _day_order(winner)) and _day_order(winner):
                ours, theirs = fits[winner] & ~others, others & ~fits[winner]
                if theirs.any() and theirs.sum() >= 0.1 * ours.sum():
                    one, other = (texts.filter(marked)[0].as_py() for marked in (ours, theirs))
                    raise Error(f"{self.name}: {one!r} and {other!r} are not spelt alike. {self._how(winner)}")
        by_order = {_day_order(format): format for format in reversed(counts) if counts[format] == most}
        return list(reversed(by_order.values()))

    def choice(self, known_orders: set[str]) -> str | None:
        """Return the one format, given the orders of day and month that other columns have shown."""
        if len(self.best) < 2:
            return next(iter(self.best), None)
        alike = [format for format in self.best if {_day_order(format)} == known_orders]
        # No country writes the month first with dots.
        if alike or self.best[0].startswith("%d."):
            return (alike or self.best)[0]
        raise Error(
            f"{self.name}: {self.example!r} could have its day or its month first, and no record tells. "
            f"{self._how(self.best[0])} The other reading is {' or '.join(map(repr, self.best[1:]))}."
        )

    def _how(self, format: str) -> str:
        fields = {self.name: {"type": "date", "format": format}}
        return f"Give the field a 'format', as in fields={fields}."
