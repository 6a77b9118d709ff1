"""The base of every declaration: a frozen model whose mistakes read as sentences."""

import re
from collections.abc import Generator, Mapping
from enum import Enum
from typing import Annotated, Any, ClassVar, NoReturn, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from geostreamz.messages import Error, suggest

_Value = TypeVar("_Value")
# pydantic puts the name of each member of a union in the place of its problem.
_UNION_MEMBER = re.compile(r".*\[.*|str|int|float|bool|callable|constrained-str|Coordinates|Tls")


class _FrozenDict(dict[str, Any]):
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
    """Tells a form what an option is, as in ``Annotated[str, Holds.FIELD]``."""

    EXPRESSION = "expression"
    FIELD = "field"
    """The name of an incoming field."""
    OBJECT = "object"
    """A value that only Python can make."""


class Options(BaseModel):
    """A frozen set of documented options. Unknown options are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, arbitrary_types_allowed=True)

    positional: ClassVar[str | None] = None
    """The one option that may be given without its keyword."""

    def __init__(self, /, *value: Any, **options: Any) -> None:
        model = type(self)
        if value:
            if model.positional is None or len(value) > 1 or model.positional in options:
                raise Error(f"{model.__name__} takes its options by keyword. {_known(model)}")
            options[model.positional] = value[0]
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise Error(_explain(error, model)) from None

    def __iter__(self) -> Generator[tuple[str, Any]]:
        # pydantic would also yield whatever a cached property has stored.
        yield from ((name, getattr(self, name)) for name in type(self).model_fields)

    def copy(self, **changes: Any) -> Self:
        """Return a checked copy with some options changed."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**{**given, **changes})


def chosen(options: Options) -> dict[str, Any]:
    """Return the options that differ from their defaults, and the `type` if there is one."""
    fields = type(options).model_fields
    return {name: value for name, value in options if name == "type" or value != fields[name].default}


def _known(model: type[Options]) -> str:
    return f"They are: {', '.join(name for name in model.model_fields if name != 'type')}."


def _explain(error: ValidationError, model: type[Options]) -> str:
    problems = error.errors()
    # A misspelt option also shows as a missing one, and a union fails once for each member.
    problem = min(problems, key=lambda each: (each["type"] != "extra_forbidden", each["type"] != "value_error"))
    place = ".".join(str(part) for part in problem["loc"] if not _UNION_MEMBER.fullmatch(str(part)))
    match problem["type"]:
        case "extra_forbidden":
            return f"there is no option {place!r}. {suggest(place, model.model_fields)}"
        case "missing":
            return f"the option {place!r} is missing."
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
