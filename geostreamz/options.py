"""The base of every declaration: a frozen model whose mistakes read as sentences."""

import ast
import inspect
import re
from collections.abc import Callable, Generator, Iterable, Mapping
from enum import Enum
from functools import cache, wraps
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, NoReturn, Self, TypeVar, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, GetJsonSchemaHandler, ValidationError

from geostreamz.messages import Error, about, suggest

_Value = TypeVar("_Value")
_Method = TypeVar("_Method", bound=Callable[..., Any])
# pydantic puts the name of each member of a union in the place of its problem.
_UNION_MEMBER = re.compile(r".*\[.*|str|int|float|bool|callable|constrained-str|Coordinates|Tls")


class _FrozenDict(dict[str, Any]):
    """A dict that refuses changes, and whose order counts when it is compared."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("This mapping is read-only. Make a changed copy of its owner with copy().")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __eq__(self, other: object) -> bool:
        return dict.__eq__(self, other) is True and (not isinstance(other, _FrozenDict) or list(self) == list(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


ByName = Annotated[Mapping[str, _Value], AfterValidator(_FrozenDict)]
"""A read-only mapping from names, in the order given. Two in different orders are not equal."""


class Holds(Enum):
    """A mark that tells a form what an option is, as in ``Annotated[str, Holds.FIELD]``."""

    EXPRESSION = "expression"
    FIELD = "field"
    """The name of an incoming field."""
    OBJECT = "object"
    """A value that only Python can make."""


class Options(BaseModel):
    """A frozen set of documented options. Unknown options are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    positional: ClassVar[str | None] = None
    """The one option that may be given without its keyword."""
    is_inline: ClassVar[bool] = False
    """Whether, as an option of an element, each of its own options has a place in the form, as ``network.path``."""

    def __init__(self, /, *value: Any, **options: Any) -> None:
        model = type(self)
        if value:
            if model.positional is None or len(value) > 1 or model.positional in options:
                raise Error(_by_keyword(model.__name__, model.model_fields))
            options[model.positional] = value[0]
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise Error(_explain(error, model)) from None

    def __iter__(self) -> Generator[tuple[str, Any]]:
        # pydantic would also yield whatever a cached property has stored.
        yield from ((name, getattr(self, name)) for name in type(self).model_fields)

    def __getstate__(self) -> dict[Any, Any]:
        """Return a copy for pickle to read, since another thread may fill in a cached property meanwhile."""
        return super().__getstate__() | {"__dict__": self.__dict__.copy()}

    def copy(self, **changes: Any) -> Self:
        """Return a checked copy with some options changed."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**{**given, **changes})

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler, /) -> dict[str, Any]:
        schema = handler(core_schema)
        for name, option in handler.resolve_ref_schema(schema).get("properties", {}).items():
            option.update({"description": text} if (text := descriptions_of(cls).get(name)) else {})
        return schema


@cache
def descriptions_of(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring of each option. pydantic would read them on import, which then takes a third longer."""
    found = {name: field.description for name, field in model.model_fields.items() if field.description}
    for owner in (owner for owner in model.__mro__ if issubclass(owner, Options)):
        found = _attribute_docstrings(owner) | found
    return found


@cache
def _attribute_docstrings(owner: type) -> dict[str, str]:
    try:
        classes = _classes_in(inspect.getfile(owner))
    except (OSError, TypeError):  # it was typed at a prompt
        return {}
    found = {}
    for statements in pairwise(classes.get(owner.__name__, ())):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found


@cache
def _classes_in(file: str) -> dict[str, list[ast.stmt]]:
    nodes = ast.walk(ast.parse(Path(file).read_bytes()))
    return {
        node.name: [line for line in node.body if not isinstance(line, ast.FunctionDef)]
        for node in nodes
        if isinstance(node, ast.ClassDef)
    }


def chosen(options: Options) -> dict[str, Any]:
    """Return the options that differ from their defaults, and the `type` if there is one."""
    fields = type(options).model_fields
    return {name: value for name, value in options if name == "type" or value != fields[name].default}


def explains_calls(method: _Method) -> _Method:
    """Have a method explain arguments that do not fit its signature as `Options` does, in place of a TypeError."""
    signature = inspect.signature(method)
    options = {name: p for name, p in list(signature.parameters.items())[1:] if p.kind is not p.VAR_POSITIONAL}

    @wraps(method)
    def checked(*values: Any, **keywords: Any) -> Any:
        with about(keywords.get("name") or method.__name__):
            for unknown in (name for name in keywords if name not in options):
                raise Error(_unknown(unknown, options))
            try:
                given = signature.bind_partial(*values, **keywords).arguments
            except TypeError:
                raise Error(_by_keyword("it", options)) from None
            for missing in (name for name, p in options.items() if p.default is p.empty and name not in given):
                raise Error(_missing(missing))
        return method(*values, **keywords)

    return cast(_Method, checked)


def _by_keyword(subject: str, options: Iterable[str]) -> str:
    return f"{subject} takes its options by keyword. They are: {', '.join(name for name in options if name != 'type')}."


def _unknown(name: str, options: Iterable[str]) -> str:
    return f"there is no option {name!r}. {suggest(name, options)}"


def _missing(name: str) -> str:
    return f"the option {name!r} is missing."


def _explain(error: ValidationError, model: type[Options]) -> str:
    problems = error.errors()
    # A misspelt option also shows as a missing one, and a union fails once for each member.
    problem = min(problems, key=lambda found: (found["type"] != "extra_forbidden", found["type"] != "value_error"))
    place = ".".join(str(part) for part in problem["loc"] if not _UNION_MEMBER.fullmatch(str(part)))
    match problem["type"]:
        case "extra_forbidden":
            return _unknown(place, model.model_fields)
        case "missing":
            return _missing(place)
        case "too_short" | "string_too_short" if problem["ctx"]["min_length"] == 1:
            reason = "it should not be empty."
        case "value_error":
            reason = str(problem["ctx"]["error"])
        case _:
            field = model.model_fields.get(place)
            secret = field is not None and "SecretStr" in str(field.annotation)
            given = f"of the type {type(problem['input']).__name__}" if secret else repr(problem["input"])
            reason = f"{problem['msg'].replace('Input should', 'it should')}, not {given[:80]}."
    return f"{place}: {reason}" if place else reason
