"""The expression language as a generator speaks it: with its functions, its resources and its `init` values."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from geostreamz.connectors.generator.draws import Draws
from geostreamz.connectors.generator.functions import Hidden, functions_at, functions_of, holds
from geostreamz.connectors.generator.resources import Collection, load_resources
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.expressions.compiler import Compiler
from geostreamz.expressions.context import Requirements
from geostreamz.expressions.functions import logic
from geostreamz.expressions.functions.table import FUNCTIONS
from geostreamz.expressions.syntax import ExpressionText, quote
from geostreamz.expressions.terms import Term
from geostreamz.messages import Error, suggest

_NO_FIELDS = Definition(fields={"none": "string"})
_USES = "pick(list), item(list, index), len(list), lookup(map, key) or `value in set`"


@dataclass
class Names:
    """What an expression can name. It grows as `init` and `fields` are compiled."""

    seed: int
    resources: Mapping[str, Collection]
    init: dict[str, Term] = field(default_factory=dict)
    fields: dict[str, Field] = field(default_factory=dict)


class Dialect(Compiler):
    """Builds the terms of one expression of a generator."""

    def __init__(self, source: ExpressionText, names: Names, site: str, last: Field | None = None) -> None:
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
            case ast.Compare(left, [ast.In() | ast.NotIn() as sign], [right]) if whole := self._resource(right):
                found = holds(whole, text, self.term(left))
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

    def _resource(self, node: ast.expr) -> Collection | None:
        return self._names.resources.get(self._source.name(node.id)) if isinstance(node, ast.Name) else None

    def _written_out(self, node: ast.expr) -> Collection | None:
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
            return Term(text, self._last, lambda scope: scope.data[Hidden.LAST])
        if name in ("received_time", "previous") or (name in FUNCTIONS and FUNCTIONS[name].has_needs):
            raise Error(f"{quote(text)} works only in steps. A generator has now() and last().")
        draws, arguments = Draws(self._names.seed, f"{self._site} {self._calls[node]}"), node.args
        functions = functions_at(draws)
        takes_resource = arguments and name in ("pick", "item", "len", "lookup")
        if takes_resource and (whole := self._resource(arguments[0]) or self._written_out(arguments[0])):
            functions, arguments = functions_of(whole, draws), arguments[1:]
            if name not in functions or len(arguments) != bool(functions[name].parameters):
                raise Error(f"{quote(text)} does not fit a {whole.kind}. Write {_USES}.")
        elif name == "lookup":
            raise Error(f"{quote(text)} should begin with the name of a map among the resources: lookup(map, key).")
        if name in functions:
            return functions[name].call(text, name, list(map(self.term, arguments)), self._needs)
        if name not in FUNCTIONS and name.lower() not in ("not", "if"):
            raise Error(f"there is no function {name!r}. {suggest(name, [*functions, 'last', 'lookup', *FUNCTIONS])}")
        return None
