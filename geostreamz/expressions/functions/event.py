"""What an event has besides its fields: its position, its time of receipt, and its track's past."""

import pyarrow as pa

from geostreamz.events.batch import as_dates
from geostreamz.events.columns import without
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.expressions.common_types import plain
from geostreamz.expressions.context import Requirements
from geostreamz.expressions.functions.geometry import position_field, positions
from geostreamz.expressions.terms import DATE, Scope, Term, shared


def position(text: str, definition: Definition) -> Term:
    """Return the point that coordinate fields make."""
    return Term(text, position_field(definition), lambda scope: positions(scope.events))


def received_time(text: str) -> Term:
    """Return when the event reached its input."""
    return Term(text, DATE, lambda scope: as_dates(scope.events.received))


def previous(needs: Requirements, text: str, term: Term) -> Term:
    """Return the value that `term` had at the track's event before."""
    memory = needs.memory(text, term.field.arrow_type)

    def run(scope: Scope) -> pa.Array:
        earlier = len(scope.problems)
        values = scope.array(term.run(scope))
        values, _ = without(values, Problems.first_of(scope.problems[earlier:]))
        return scope.context.previous(memory, values)

    return shared(Term(text, plain(term.field), run))
