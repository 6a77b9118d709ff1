"""From an expression's text to one that is ready to run. Syntax that is not listed here is refused."""

import ast
from dataclasses import replace

import pyarrow as pa

from geostreamz.events.batch import Batch
from geostreamz.events.columns import without
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.expressions import paths
from geostreamz.expressions.context import Capabilities, ExpressionContext, Requirements, RollingMemory, TrackMemory
from geostreamz.expressions.functions import arithmetic, comparisons, event, logic, table
from geostreamz.expressions.functions.logic import require_condition
from geostreamz.expressions.syntax import ExpressionText, quote
from geostreamz.expressions.terms import Scope, Term, literal, shared
from geostreamz.messages import Error

_ARITHMETIC: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_ROLES = {"TRACK_ID": "track_id", "TIME_START": "time", "GEOMETRY": "geometry"}
_SPELLINGS = {"true": "True", "false": "False", "null": "None", "none": "None", "nan": "None"}


def meaning_of(name: str, definition: Definition) -> str | Coordinates | None:
    """Return what `name` stands for: the field of that name, else the one with that role, else with that tag."""
    if name in definition:
        return name
    role: str | Coordinates | None = getattr(definition, _ROLES[name]) if name in _ROLES else None
    if role:
        return role
    tagged = [candidate for candidate, field in definition.fields.items() if name in field.tags]
    if len(tagged) > 1:
        raise Error(f"the tag {name!r} is on several fields: {', '.join(tagged)}. Name one of them.")
    return tagged[0] if tagged else None


class Compiler:
    """The builder of the terms of one expression, which notes what they need."""

    def __init__(self, source: ExpressionText, needs: Requirements) -> None:
        self._source = source
        self._needs = needs
        self._definition = needs.definition

    def term(self, node: ast.expr) -> Term:
        """Return the term for `node`."""
        text = self._source.text_of(node)
        return replace(self._build(text, node), text=text)

    def _build(self, text: str, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value):
                return literal(text, value)
            case ast.Name(name):
                return self._field(text, self._source.name(name))
            case ast.Attribute(group, name):
                return self._member(text, group, self._source.name(name))
            case ast.Subscript(whole, index) if not isinstance(index, ast.Slice):
                return paths.item(text, self.term(whole), self.term(index))
            case ast.UnaryOp(ast.USub(), ast.Constant(value)) if type(value) is int:
                return literal(text, -value)  # the least long has no positive twin
            case ast.UnaryOp(ast.USub(), operand):
                return arithmetic.signed(text, "negate", self.term(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                arithmetic.require_number(text, number := self.term(operand))
                return number
            case ast.UnaryOp(ast.Not(), operand):
                return logic.negation(text, self.term(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return arithmetic.binary(text, _ARITHMETIC[type(sign)], self.term(left), self.term(right))
            case ast.BoolOp(word, sides):
                terms = [self.term(side) for side in sides]
                return logic.joined(text, "and" if isinstance(word, ast.And) else "or", terms)
            case ast.IfExp(condition, then, otherwise):
                return logic.conditional(text, self.term(condition), self.term(then), self.term(otherwise))
            case ast.Compare():
                return self._chain(text, node)
            case ast.Call(ast.Name(name), arguments, []):
                name = self._source.name(name)
                if name.lower() in ("not", "if"):
                    raise Error(f"in {quote(text)}, write `not a` or `a if condition else b`, in lower case.")
                return table.find(name).call(text, name, list(map(self.term, arguments)), self._needs)
            case ast.Call(ast.Attribute(owner, name)) if self._source.name(name) in table.FUNCTIONS:
                parts = ", ".join(map(self._source.text_of, [owner, *node.args]))
                call = f"{self._source.name(name)}({parts})"
                raise Error(f"{quote(text)} calls a method. Write {quote(call)}.")
            case ast.List() | ast.Tuple() | ast.Set():
                raise Error(f"{quote(text)} is a list, which can stand only after `in`. Decimals take a point.")
        raise Error(f"{quote(text)} is not part of the expression language.")

    def _field(self, text: str, name: str) -> Term:
        meaning = meaning_of(name, self._definition)
        if meaning is None:
            raise self._no_field(name)
        if isinstance(meaning, Coordinates):
            self._needs.reads.update(self._definition.geometry_fields)
            return event.position(text, self._definition)
        self._needs.reads.add(meaning)
        return Term(text, self._definition[meaning], lambda scope: scope.data.column(meaning))

    def _no_field(self, name: str) -> Error:
        advice = paths.nearest_name(name, self._definition.fields)
        if name in _ROLES:
            advice = f"No field has the role {_ROLES[name]} either."
        elif name.lower() in _SPELLINGS:
            advice = f"Write {_SPELLINGS[name.lower()]}."
        elif not advice.startswith("Did you mean"):
            advice += " Text goes in quotes."
        return Error(f"there is no field {name!r}. {advice}")

    def _member(self, text: str, group: ast.expr, name: str) -> Term:
        if text in self._definition:
            return self._field(text, text)
        return paths.member(text, self.term(group), name)

    def _chain(self, text: str, node: ast.Compare) -> Term:
        """Return ``a < b < c`` as ``a < b and b < c``, with `b` computed once."""
        links = []
        left = self.term(node.left)
        for sign, other in zip(node.ops, node.comparators, strict=True):
            last = other is node.comparators[-1]
            looks_in = isinstance(sign, ast.In | ast.NotIn)
            if looks_in and last and isinstance(other, ast.List | ast.Tuple | ast.Set):
                link = comparisons.among(text, left, [self.term(choice) for choice in other.elts])
            elif looks_in and last and self._source.is_bracketed(other) and isinstance(other, ast.Constant):
                # `kind in ('tug')` is a list of one, as in SQL. Python would look for a part of 'tug'.
                link = comparisons.among(text, left, [self.term(other)])
            else:
                right = self.term(other) if last else shared(self.term(other))
                if looks_in:
                    link = comparisons.within(text, left, right)
                elif isinstance(sign, ast.Is | ast.IsNot):
                    link = comparisons.is_null(text, left, right)
                else:
                    link = comparisons.compare(text, _COMPARISONS[type(sign)], left, right)
                left = right
            links.append(logic.negation(text, link) if isinstance(sign, ast.NotIn | ast.IsNot) else link)
        return logic.joined(text, "and", links)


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
    memories: tuple[TrackMemory | RollingMemory, ...]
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
