"""An expression that is ready to run."""

import pyarrow as pa

from geostreamz.events.batch import Batch
from geostreamz.events.columns import without
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.expressions.compiler import Compiler
from geostreamz.expressions.context import Capabilities, ExpressionContext, Requirements, TrackMemory
from geostreamz.expressions.functions.logic import require_condition
from geostreamz.expressions.syntax import ExpressionText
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
    patterns: tuple[str | None, ...]
    """The pattern of each test against fences, or None for all fences."""
    memories: tuple[TrackMemory, ...]
    """What must be kept for each track."""
    crossings: bool
    """Whether it looks for tracks that enter or leave fences."""

    def __init__(self, text: str, definition: Definition, offer: Capabilities | None = None) -> None:
        source, needs = ExpressionText(text), Requirements(definition, offer)
        self._term = Compiler(source, needs).term(source.tree)
        self._given = (text, definition, offer)
        self.text, self.field, self.reads = text, self._term.field, frozenset(needs.reads)
        self.patterns, self.memories, self.crossings = tuple(needs.patterns), tuple(needs.memories), needs.crossings

    def evaluate(self, batch: Batch, context: ExpressionContext | None = None) -> tuple[pa.Array, Problems]:
        """Return a value for each row, and the rows that could not be computed, which are null.

        Whoever made `Capabilities` gives the `context`.
        """
        scope = Scope(batch.data, len(batch))
        scope.events = batch
        if context is not None:
            scope.context = context
        values = scope.array(self._term.run(scope))
        return without(values, Problems.first_of(scope.problems)) if scope.problems else (values, NO_PROBLEMS)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __reduce__(self) -> tuple[type["Expression"], tuple[str, Definition, Capabilities | None]]:
        # The compiled form is closures, which cannot be pickled.
        return Expression, self._given


def compile_expression(text: str, definition: Definition, offer: Capabilities | None = None) -> Expression:
    """Check `text` against `definition`, and raise `Error` if anything is wrong with it."""
    return Expression(text, definition, offer)


def compile_condition(text: str, definition: Definition, offer: Capabilities | None = None) -> Expression:
    """Compile an expression that must be true, false or null."""
    expression = Expression(text, definition, offer)
    require_condition(expression._term)
    return expression
