"""Weekly hours, and time zones that come from a field."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.columns import merged
from geostreamz.events.field import zone_name
from geostreamz.events.problems import Problems
from geostreamz.expressions.signatures import Builtin
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import BOOLEAN, Scope, Term, Value, checked, literal
from geostreamz.geo.fences.attributes import distinct_texts
from geostreamz.geo.hours import ALWAYS, Schedules, parse_hours
from geostreamz.messages import Error, about

_MOST_SCHEDULES_KEPT = 1_000


def zoned(parameters: str, build: Callable[..., Term]) -> Builtin:
    """Return a function whose last parameter is a zone. `build` takes that written out; here it may be a field."""

    def build_for_any(text: str, *terms: Term) -> Term:
        if len(terms) <= parameters.count(",") or terms[-1].constant is not None:
            return build(text, *terms)
        given = [term if term.constant is not None else _column(term, at) for at, term in enumerate(terms[:-1])]
        in_zone = lru_cache(maxsize=1_000)(lambda zone: build(text, *given, literal(repr(zone), zone)))
        field = in_zone("UTC").field

        def kernel(scope: Scope, *values: Value) -> Value:
            data = pa.record_batch(list(map(scope.array, values)), list(map(str, range(len(values)))))
            (zones, which), parts = distinct_texts(data.columns[-1]), []
            for number, zone in enumerate(zones):
                if zone and _is_sound(scope, text, which == number, zone_name, zone):
                    rows = np.flatnonzero(which == number)
                    own = Scope(data.take(rows), len(rows))
                    parts.append((rows, (own.array(in_zone(zone).run(own)), Problems.first_of(own.problems))))
            results, problems = merged(parts, scope.count, field.arrow_type)
            scope.problems += [problems] if problems else []
            return results

        return checked(text, field, kernel, *terms)

    return Builtin(parameters, build_for_any)


def in_hours(text: str, date: Term, hours: Term, zone: Term) -> Term:
    """Return whether a date is within some weekly hours, by the clocks of a zone."""
    with about(f"in {quote(text)}"):
        if hours.known is not None:
            parse_hours(hours.known)
        zone_name(zone.known)
    known: dict[tuple[str, str], int] = {ALWAYS: 0}  # all that have come, so that their changes are worked out once
    schedules_of = lru_cache(maxsize=1)(Schedules)

    def kernel(scope: Scope, dates: Value, *values: Value) -> Value:
        (times,), missing = scope.numbers(dates)
        columns = (pa.repeat(value, 1) if isinstance(value, pa.Scalar) else value for value in values)
        (texts, own_texts), (zones, own_zones) = map(distinct_texts, columns)
        which, pairs = pd.factorize(own_texts << 32 | own_zones)
        which, numbers = np.broadcast_to(which, scope.count), np.full(len(pairs), -1)
        for pair in list(known)[1:] if len(known) > _MOST_SCHEDULES_KEPT else ():
            del known[pair]
        for at, code in enumerate(pairs.tolist()):
            pair = texts[code >> 32], zones[code & 0xFFFFFFFF]
            checks: list[tuple[Callable[[str], object], str]] = [(parse_hours, pair[0]), (zone_name, pair[1])]
            if pair in known or (all(pair) and all(_is_sound(scope, text, which == at, *check) for check in checks)):
                numbers[at] = known.setdefault(pair, len(known))
        missing |= numbers[which] < 0
        is_open = np.zeros(scope.count, bool)
        is_open[~missing] = schedules_of(tuple(known)).are_open(numbers[which[~missing]], times[~missing])
        return pa.array(is_open, mask=missing)

    return checked(text, BOOLEAN, kernel, date, hours, zone)


def _column(term: Term, number: int) -> Term:
    return replace(term, run=lambda scope: scope.data.column(number))


def _is_sound(scope: Scope, text: str, rows: np.ndarray, check: Callable[[str], object], value: str) -> bool:
    """Tell whether a value passes a check. If not, reject the rows that have it."""
    try:
        check(value)
    except Error as error:
        scope.reject(rows, f"in {quote(text)}, {error}")
        return False
    return True
