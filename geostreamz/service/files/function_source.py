"""The source of a function that was written in a notebook or a script, and the names that it takes from outside."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from geostreamz.messages import Error

_Function = ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef
_CHANGING = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}


def source_of(function: FunctionType, code_for: Callable[[Any], str]) -> str:
    """Return a function's ``def`` or ``lambda``, with no annotations, and with its defaults as the values they are.

    A decorator is left out, since a function that one has made is written with what it wraps.
    """
    try:
        text = "".join(inspect.findsource(function)[0])
        node = _node_of(function.__code__, ast.parse(text))
    except (OSError, SyntaxError, ValueError):
        raise Error(
            f"the source of {function.__name__} cannot be found. Move it to a .py file, and import it."
        ) from None
    as_written, arguments, keywords = ast.dump(node), node.args, function.__kwdefaults__ or {}

    def default(value: Any) -> ast.expr:
        return ast.parse(code_for(value), mode="eval").body

    arguments.defaults = list(map(default, function.__defaults__ or ()))
    arguments.kw_defaults = [
        default(keywords[own.arg]) if own.arg in keywords else None for own in arguments.kwonlyargs
    ]
    for argument in (found for found in ast.walk(arguments) if isinstance(found, ast.arg)):
        argument.annotation = None
    if not isinstance(node, ast.Lambda):
        node.returns, node.decorator_list = None, []
        if ast.dump(node) == as_written and not node.col_offset:  # so its comments can stay
            return textwrap.dedent(ast.get_source_segment(text, node) or "")
    return ast.unparse(node)


def _node_of(code: CodeType, tree: ast.Module) -> _Function:
    """Return the innermost function that begins on the code's first line, and holds all of its instructions."""
    spans = [span for span in code.co_positions() if None not in span and span[2:] != (0, 0)]

    def is_it(node: _Function) -> bool:
        lines = [node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))]
        if getattr(node, "name", "<lambda>") != code.co_name or code.co_firstlineno not in lines:
            return False
        if not isinstance(body := node.body, ast.expr):
            return True
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return all(start <= (span[0], span[2]) and (span[1], span[3]) <= end for span in spans)

    found = (node for node in ast.walk(tree) if isinstance(node, _Function) and is_it(node))
    return max(found, key=lambda node: node.col_offset)


def globals_used(function: FunctionType) -> dict[str, Any]:
    """Return what a function takes from its module, by name."""
    return {
        name: function.__globals__[name]
        for name in sorted(set(_loaded(function.__code__)) & function.__globals__.keys())
    }


def enclosed(function: FunctionType) -> dict[str, Any]:
    """Return what a function takes from those that it was defined in, by name."""
    return {
        name: cell.cell_contents
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    }


def _loaded(code: CodeType) -> Iterator[str]:
    yield from (instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _loaded(inner)


def submodules_used(function: FunctionType, module: ModuleType) -> Iterator[str]:
    """Yield the modules within a package that a function may reach with dots. Each needs an import of its own."""
    for name in sorted(set(_named(function.__code__)) & vars(module).keys()):
        if isinstance(inner := vars(module)[name], ModuleType) and inner.__name__ == f"{module.__name__}.{name}":
            yield inner.__name__
            yield from submodules_used(function, inner)


def _named(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _named(inner)


def changed_names(source: str) -> Iterator[str]:
    """Yield the names whose values a function plainly changes, or binds anew outside itself."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                yield from names
            case ast.Subscript(value=changed, ctx=ast.Store() | ast.Del()):
                yield _base_name(changed)
            case ast.Attribute(value=changed, attr=method) if method in _CHANGING:
                yield _base_name(changed)


def _base_name(node: ast.expr) -> str:
    return _base_name(node.value) if isinstance(node, ast.Subscript) else getattr(node, "id", "")
