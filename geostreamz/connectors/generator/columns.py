"""The fields of a generator: their expressions are compiled, and computed for many events at once."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.connectors.generator.draws import RandomStream
from geostreamz.connectors.generator.functions import HiddenColumn, functions_at, functions_of, membership
from geostreamz.connectors.generator.resources import LoadedResource, load_resources
from geostreamz.events.columns import without
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.expressions.common_types import alike, plain
from geostreamz.expressions.compiler import Compiler
from geostreamz.expressions.context import Requirements
from geostreamz.expressions.functions import logic
from geostreamz.expressions.functions.table import FUNCTIONS
from geostreamz.expressions.syntax import ExpressionText, quote
from geostreamz.expressions.terms import Scope, Term, cast, constant
from geostreamz.messages import Error, suggest

Columns = dict[Any, Any]
"""The fields so far by name, and the `HiddenColumn` columns."""

MOST_INIT_BYTES = 10_000
_SAFE_SUM = 2.0**62
_NO_FIELDS = Definition(fields={"none": "string"})
_USES = "pick(list), item(list, index), len(list), lookup(map, key) or `value in set`"


@dataclass
class GeneratorNamespace:
    """The names that an expression can use. They grow as `init` and `fields` are compiled."""

    seed: int
    resources: Mapping[str, LoadedResource]
    init: dict[str, Term] = field(default_factory=dict)
    fields: dict[str, Field] = field(default_factory=dict)


class GeneratorCompiler(Compiler):
    """The compiler of one expression of a generator, which knows its functions, resources and `init` values."""

    def __init__(self, source: ExpressionText, names: GeneratorNamespace, site: str, last: Field | None = None) -> None:
        """`site` sets this expression's random numbers apart, and `last` is the type of ``last()``."""
        super().__init__(source, Requirements(_NO_FIELDS, None))
        self._names, self._site, self._last = names, site, last
        calls = (node for node in ast.walk(source.tree) if isinstance(node, ast.Call))
        self._calls = {node: place for place, node in enumerate(calls)}

    def term(self, node: ast.expr) -> Term:
        text = self._source.text_of(node)
        match node:
            case ast.Name(name):
                return self._named(text, self._source.name(name))
            case ast.Call(ast.Name(name), _, []) if found := self._call(text, self._source.name(name), node):
                return replace(found, text=text)
            case ast.Compare(left, [ast.In() | ast.NotIn() as sign], [right]) if resource := self._resource(right):
                found = membership(resource, text, self.term(left))
                return logic.negation(text, found) if isinstance(sign, ast.NotIn) else found
        return super().term(node)

    def _named(self, text: str, name: str) -> Term:
        names = self._names
        if name in names.fields:
            return Term(text, names.fields[name], lambda scope: scope.data[name])
        if name in names.init:
            return replace(names.init[name], text=text)
        if name in names.resources:
            raise Error(f"{name!r} is a resource. Use it in {_USES}.")
        advice = suggest(name, [*names.fields, *names.init, *names.resources])
        raise Error(f"{name!r} is no earlier field, init value or resource. Text goes in quotes. {advice}".strip())

    def _resource(self, node: ast.expr) -> LoadedResource | None:
        return self._names.resources.get(self._source.name(node.id)) if isinstance(node, ast.Name) else None

    def _written_out(self, node: ast.expr) -> LoadedResource | None:
        if not isinstance(node, ast.List | ast.Tuple):
            return None
        items, text = [self.term(item) for item in node.elts], quote(self._source.text_of(node))
        if any(item.constant is None for item in items):
            raise Error(f"the items of {text} should be the same for every event. Choose with `a if condition else b`.")
        return load_resources({text: [item.known for item in items]})[text]

    def _call(self, text: str, name: str, node: ast.Call) -> Term | None:
        if name == "last":
            if self._last is None:
                raise Error(f"{quote(text)} is a field's own last value, so it cannot give a first value.")
            return Term(text, self._last, lambda scope: scope.data[HiddenColumn.LAST])
        if name in ("received_time", "previous") or (name in FUNCTIONS and FUNCTIONS[name].has_needs):
            raise Error(f"{quote(text)} works only in steps. A generator has now() and last().")
        draws, arguments = RandomStream(self._names.seed, f"{self._site} {self._calls[node]}"), node.args
        functions = functions_at(draws)
        takes_resource = arguments and name in ("pick", "item", "len", "lookup")
        if takes_resource and (resource := self._resource(arguments[0]) or self._written_out(arguments[0])):
            functions, arguments = functions_of(resource, draws), arguments[1:]
            if name not in functions or len(arguments) != bool(functions[name].parameters):
                raise Error(f"{quote(text)} does not fit a {resource.kind}. Write {_USES}.")
        elif name == "lookup":
            raise Error(f"{quote(text)} should begin with the name of a map among the resources: lookup(map, key).")
        if name in functions:
            return functions[name].call(text, name, list(map(self.term, arguments)), self._needs)
        if name not in FUNCTIONS and name.lower() not in ("not", "if"):
            raise Error(f"there is no function {name!r}. {suggest(name, [*functions, 'last', 'lookup', *FUNCTIONS])}")
        return None


def evaluate(term: Term, columns: Columns) -> tuple[pa.Array, Problems]:
    """Return a value for each event, and the events for which there is none."""
    scope = Scope(columns, len(columns[HiddenColumn.NUMBER]))
    values = scope.array(term.run(scope))
    return without(values, Problems.first_of(scope.problems))


def evaluated_once(term: Term, start: int) -> Term:
    """Return the value of `term` before the first event, as a constant."""
    values, problems = evaluate(
        term, {HiddenColumn.NUMBER: np.zeros(1, np.int64), HiddenColumn.TIME: np.array([start])}
    )
    if problems:
        raise Error(problems.reasons[0])
    if values.nbytes > MOST_INIT_BYTES:
        raise Error(f"its value takes more than {MOST_INIT_BYTES:,} bytes. Make it a resource.")
    return replace(constant(term.text, term.field, values[0]), is_none=term.is_none)


class GeneratedField:
    """A field's expression. If it `recurs`, it must be given every event, in order."""

    def __init__(self, name: str, text: str, names: GeneratorNamespace, start: int) -> None:
        source, site = ExpressionText(text), f"field {name}"
        calls = [
            node
            for node in ast.walk(source.tree)
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and source.name(node.func.id) == "last"
        ]
        self.recurs = bool(calls)
        if name in names.init and name not in names.fields and not isinstance(source.tree, ast.Name):
            _refuse_own_name(name, source)
        self.last: pa.Scalar = pa.scalar(None)
        self._step: tuple[int, Term] | None = None
        if calls:
            self._recur(source, names, site, calls, _first_value(name, source, names, calls, start))
        else:
            self._term = GeneratorCompiler(source, names, site).term(source.tree)
        self.field = plain(self._term.field)

    def _recur(
        self, source: ExpressionText, names: GeneratorNamespace, site: str, calls: list[ast.Call], first: Term
    ) -> None:
        # `last(100) + normal(0, 1)` is a double, so its last value is one too.
        guess = GeneratorCompiler(source, names, site, first.field).term(source.tree)
        first = alike(guess.text, [first, guess])[0]
        compiler = GeneratorCompiler(source, names, site, first.field)
        self._term, self.last = cast(compiler.term(source.tree), first.field), first.constant
        if len(calls) == 1 and first.label in ("long", "double"):
            match source.tree:
                case ast.BinOp(left, ast.Add() | ast.Sub() as sign, step) if left is calls[0]:
                    self._step = (-1 if isinstance(sign, ast.Sub) else 1, cast(compiler.term(step), first.field))
                case ast.BinOp(step, ast.Add(), right) if right is calls[0]:
                    self._step = (1, cast(compiler.term(step), first.field))

    def values(self, columns: Columns) -> tuple[pa.Array, Problems]:
        """Return the field for these events, and those for which it cannot be computed."""
        if not self.recurs:
            return evaluate(self._term, columns)
        sums = self._summed(columns)
        return self._one_by_one(columns) if sums is None else (sums, NO_PROBLEMS)

    def _summed(self, columns: Columns) -> pa.Array | None:
        """Return a running sum, unless a null or an overflow is in the way."""
        if self._step is None or not self.last.is_valid:
            return None
        sign, step = self._step
        steps, _ = evaluate(step, columns)
        if steps.null_count:
            return None
        # The last value goes first, so that doubles are added in the same order wherever a chunk begins.
        terms = np.append(self.last.as_py(), sign * steps.to_numpy())
        with np.errstate(over="ignore"):
            if not np.abs(terms.astype(np.float64)).sum() < (_SAFE_SUM if step.is_whole else np.inf):
                return None
        sums = pa.array(terms.cumsum()[1:])
        self.last = sums[-1]
        return sums

    def _one_by_one(self, columns: Columns) -> tuple[pa.Array, Problems]:
        """An event that cannot be computed leaves the last value as it was."""
        values, wrong, reasons = [], [], []
        for row in range(len(columns[HiddenColumn.NUMBER])):
            event = {name: column[row : row + 1] for name, column in columns.items()}
            value, problems = evaluate(self._term, event | {HiddenColumn.LAST: pa.repeat(self.last, 1)})
            values.append(value)
            if problems:
                wrong.append(row)
                reasons.append(problems.reasons[0])
            elif value.nbytes > MOST_INIT_BYTES:
                raise Error(f"the value of {quote(self._term.text)} has grown past {MOST_INIT_BYTES:,} bytes.")
            else:
                self.last = value[0]
        return pa.concat_arrays(values), Problems(np.array(wrong, np.int64), reasons)


def _refuse_own_name(name: str, source: ExpressionText) -> None:
    """In `n + 1`, the init value `n` looks like the field's last value, and would give a constant."""
    nodes = list(ast.walk(source.tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    if any(isinstance(node, ast.Name) and node not in called and source.name(node.id) == name for node in nodes):
        raise Error(f"{name!r} is both this field and an init value. Write last() for its last value, or rename one.")


def _first_value(
    name: str, source: ExpressionText, names: GeneratorNamespace, calls: list[ast.Call], start: int
) -> Term:
    given = {source.text_of(argument): argument for call in calls for argument in call.args}
    if len(given) > 1 or any(len(call.args) > 1 for call in calls):
        raise Error(f"last() takes one first value, and here it has: {', '.join(map(quote, given))}.")
    if name in names.init:
        return names.init[name]
    if not given:
        raise Error(f"last() needs a first value. Write it as in last(0), or give 'init' a value named {name!r}.")
    (argument,) = given.values()
    return evaluated_once(GeneratorCompiler(source, replace(names, fields={}), f"first {name}").term(argument), start)
