"""An expression that is ready to run."""

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.expressions.compiler import Compiler
from geostreamz.expressions.logic import require_condition
from geostreamz.expressions.syntax import Source
from geostreamz.expressions.terms import Scope


class Expression:
    """An expression, checked against a definition.

    Examples
    --------
    >>> ships = Definition(fields={"SOG": "double", "name": "string"})
    >>> kmh = compile_expression("SOG * 1.852", ships)
    >>> kmh.field.type, set(kmh.reads)
    ('double', {'SOG'})
    """

    text: str
    """The expression as it was written."""
    field: Field
    """The type of the result."""
    reads: frozenset[str]
    """The fields that it reads."""

    def __init__(self, text: str, definition: Definition) -> None:
        source = Source(text)
        compiler = Compiler(source, definition)
        self._term = compiler.term(source.tree)
        self._definition = definition
        self.text, self.field, self.reads = text, self._term.field, frozenset(compiler.reads)

    def evaluate(self, batch: Batch) -> tuple[pa.Array, Problems]:
        """Return a value for each row, and the rows that could not be computed, which are null."""
        scope = Scope(batch.data, len(batch))
        values = scope.array(self._term.run(scope))
        if not scope.problems:
            return values, NO_PROBLEMS
        problems = Problems.first_of(scope.problems)
        wrong = np.zeros(scope.count, np.bool_)
        wrong[problems.rows] = True
        return values.take(pa.array(np.arange(scope.count), mask=wrong)), problems

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __reduce__(self) -> tuple[type["Expression"], tuple[str, Definition]]:
        # The compiled form is closures, which cannot be pickled.
        return Expression, (self.text, self._definition)


def compile_expression(text: str, definition: Definition) -> Expression:
    """Check `text` against `definition`, and raise `Error` if anything is wrong with it."""
    return Expression(text, definition)


def compile_condition(text: str, definition: Definition) -> Expression:
    """Compile an expression that must be true, false or null."""
    expression = Expression(text, definition)
    require_condition(expression._term)
    return expression
