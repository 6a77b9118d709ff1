"""What an event has besides its fields: its position, its time of receipt, and its track's past."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import as_dates
from geostreamz.events.columns import marks_if_any, without
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.expressions.common_types import plain
from geostreamz.expressions.context import Aggregate, Requirements, RollingMemory, TrackMemory
from geostreamz.expressions.functions import dates
from geostreamz.expressions.functions.geometry import position_field, positions
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import DATE, DOUBLE, LONG, Scope, Term, shared
from geostreamz.messages import Error

_FURTHEST_BACK = 100
_MOST_ROLLED = 1_000_000


def position(text: str, definition: Definition) -> Term:
    """Return the point that coordinate fields make."""
    return Term(text, position_field(definition), lambda scope: positions(scope.events))


def received_time(text: str) -> Term:
    """Return when the event reached its input."""
    return Term(text, DATE, lambda scope: as_dates(scope.events.received))


def previous(needs: Requirements, text: str, term: Term, back: Term | None = None) -> Term:
    """Return the value that `term` had at the track's event before, or so many events before."""
    if back and not 1 <= back.known <= _FURTHEST_BACK:
        raise Error(f"{quote(text)} can look from 1 to {_FURTHEST_BACK} events back.")
    memories = [needs.memory(text, TrackMemory(term.field.arrow_type)) for _ in range(back.known if back else 1)]

    def run(scope: Scope) -> pa.Array:
        values = _sound_values(scope, term)
        for memory in memories:
            values = scope.context.previous(memory, values)
        return values

    return shared(Term(text, plain(term.field), run))


def rolling(aggregate: Aggregate) -> Callable[..., Term]:
    """Return the builder of an aggregate over a track's last stretch of time, its last few events, or all of them."""

    def build(needs: Requirements, text: str, term: Term, over: Term | None = None) -> Term:
        if over and over.is_whole and not 1 <= over.known <= _MOST_ROLLED:
            raise Error(f"{quote(text)} can go over 1 to {_MOST_ROLLED:,} events.")
        span, count = (0, 0) if over is None else (0, over.known) if over.is_whole else (dates.span(text, over), 0)
        memory = needs.memory(text, RollingMemory(aggregate, span, count))
        is_whole = aggregate == "count" or (aggregate != "mean" and (term.is_whole or term.label == "boolean"))

        def run(scope: Scope) -> pa.Array:
            values = _sound_values(scope, term)
            values = pc.if_else(values.is_valid(), 1.0, None) if aggregate == "count" else values
            numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if scope.events.has_removals:  # they repeat a record that was counted when it came
                numbers = np.where(scope.events.removals, np.nan, numbers)
            results = scope.context.rolling(memory, numbers, scope.events.time)
            too_large = np.abs(results) >= (2.0**53 if is_whole else np.inf)
            scope.reject(too_large, f"{quote(text)} is too large.")
            found = pa.array(results, mask=marks_if_any(too_large | np.isnan(results)))
            return found.cast(pa.int64(), safe=False) if is_whole else found

        return shared(Term(text, LONG if is_whole else DOUBLE, run))

    return build


def _sound_values(scope: Scope, term: Term) -> pa.Array:
    earlier = len(scope.problems)
    values = scope.array(term.run(scope))
    return without(values, Problems.first_of(scope.problems[earlier:]))[0]
