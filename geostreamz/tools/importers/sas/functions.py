"""SAS's functions as our expressions. SAS converts values unasked, so each part carries its kind."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from geostreamz.messages import Error

Kind = Literal["whole", "double", "text", "boolean"]


class SasValue(NamedTuple):
    """An expression that can stand anywhere without more brackets. A resource has the kind of its values."""

    text: str
    kind: Kind
    keys: Kind | None = None
    """For a resource, the kind of what is looked up in it."""


class SasFunction(NamedTuple):
    """A function of SAS's: how many arguments it takes, and what it makes of them."""

    least: int
    most: int | None
    build: Callable[..., SasValue]


def as_kind(part: SasValue, kind: Kind) -> str:
    """Return the text of `part`, converted if need be."""
    if part.kind == kind:
        return part.text
    if kind == "whole" and part.kind == "text":
        return rf"int(replace_all({part.text}, r'\.\d*\s*$', '.0'))"  # a double would round a long id
    return f"{ {'whole': 'int', 'double': 'float', 'text': 'str', 'boolean': 'bool'}[kind] }({part.text})"


def _common(parts: Sequence[SasValue], *, numbers: bool = False) -> Kind:
    kinds = {part.kind for part in parts}
    if len(kinds) == 1 and not (numbers and kinds & {"text", "boolean"}):
        return kinds.pop()
    if kinds <= {"whole", "boolean"}:
        return "whole"
    return "double" if numbers or "text" not in kinds else "text"


def _number(part: SasValue) -> str:
    return as_kind(part, _common([part], numbers=True))


def _cast(kind: Kind) -> SasFunction:
    return SasFunction(1, 1, lambda part: SasValue(as_kind(part, kind), kind))


def _arithmetic(sign: str, kind: Kind | None = None) -> SasFunction:
    def build(*parts: SasValue) -> SasValue:
        return SasValue(f"({f' {sign} '.join(map(_number, parts))})", kind or _common(parts, numbers=True))

    return SasFunction(1, None, build)


def _on_numbers(name: str, least: int, most: int | None, kind: Kind | None = None) -> SasFunction:
    def build(*parts: SasValue) -> SasValue:
        return SasValue(f"{name}({', '.join(map(_number, parts))})", kind or _common(parts, numbers=True))

    return SasFunction(least, most, build)


def _compared(sign: str, one: SasValue, other: SasValue) -> str:
    kind = _common([one, other], numbers=one.kind != other.kind and sign not in ("==", "!="))
    return f"({as_kind(one, kind)} {sign} {as_kind(other, kind)})"


def _comparison(sign: str) -> SasFunction:
    return SasFunction(2, 2, lambda one, other: SasValue(_compared(sign, one, other), "boolean"))


def _logic(word: str) -> SasFunction:
    return SasFunction(
        1, None, lambda *parts: SasValue(f"({word.join(as_kind(part, 'boolean') for part in parts)})", "boolean")
    )


def _template(text: str, kind: Kind, *takes: Kind) -> SasFunction:
    return SasFunction(len(takes), len(takes), lambda *parts: SasValue(text.format(*map(as_kind, parts, takes)), kind))


def _random(low: SasValue, high: SasValue) -> SasValue:
    if low.kind == high.kind == "whole":  # short of the upper end, so that it can choose from a list
        return SasValue(f"random_int({low.text}, {high.text} - 1)", "whole")
    return SasValue(f"random({_number(low)}, {_number(high)})", "double")


def _cases(conditions: Sequence[str], values: Sequence[SasValue]) -> SasValue:
    """A value past the last condition is the one for all other cases."""
    kind = _common(values)
    texts = [as_kind(value, kind) for value in values]
    chosen = "".join(f"{text} if {condition} else " for condition, text in zip(conditions, texts, strict=False))
    return SasValue(f"({chosen}{texts[-1] if len(texts) > len(conditions) else None})", kind)


def _switch(subject: SasValue, *rest: SasValue) -> SasValue:
    conditions = [_compared("==", subject, case) for case in rest[:-1:2]]
    return _cases(conditions, [*rest[1::2], *rest[-1:] * (len(rest) % 2)])


def _substring(text: SasValue, start: SasValue, length: SasValue | None = None) -> SasValue:
    first = as_kind(start, "whole")
    stop = f", {first} + {as_kind(length, 'whole')}" if length else ""
    return SasValue(f"substring({as_kind(text, 'text')}, {first}{stop})", "text")


def _on_resource(text: str, kind: Kind | None = None) -> Callable[..., SasValue]:
    def build(resource: SasValue, *keys: SasValue) -> SasValue:
        if resource.keys is None:
            raise Error("its first argument should be a resource, as in #name.")
        given = [as_kind(key, "whole" if text.startswith("item") else resource.keys) for key in keys]
        return SasValue(text.format(resource.text, *given), kind or resource.kind)

    return build


def _time_text(seconds: SasValue, format: SasValue | None = None) -> SasValue:
    spelling = format.text if format else "'%a %b %d %H:%M:%S %Y'"
    return SasValue(f"format_date(from_epoch({_number(seconds)}), {spelling})", "text")


def _concat(*parts: SasValue) -> SasValue:
    return SasValue(f"concat({', '.join(part.text for part in parts)})", "text")


FUNCTIONS = {
    **dict.fromkeys(("i32", "i64", "integer", "long"), _cast("whole")),
    **dict.fromkeys(("number", "double"), _cast("double")),
    "boolean": _cast("boolean"),
    **dict.fromkeys(("string", "text", "concat"), SasFunction(1, None, _concat)),
    "sum": _arithmetic("+"),
    "diff": _arithmetic("-"),
    "product": _arithmetic("*"),
    "quotient": _arithmetic("/", "double"),
    "mod": _arithmetic("%"),
    "abs": _on_numbers("abs", 1, 1),
    "min": _on_numbers("min", 2, None),
    "max": _on_numbers("max", 2, None),
    "floor": _on_numbers("floor", 1, 1, "whole"),
    "ceiling": _on_numbers("ceil", 1, 1, "whole"),
    "round": _template("floor({} + 0.5)", "whole", "double"),
    "precision": _template("round({}, {})", "double", "double", "whole"),
    "random": SasFunction(2, 2, _random),
    **{name: _comparison(sign) for name, sign in {"equals": "==", "neq": "!=", "gt": ">", "gte": ">="}.items()},
    "lt": _comparison("<"),
    "lte": _comparison("<="),
    "between": _template("({1} < {0} < {2})", "boolean", "double", "double", "double"),
    "and": _logic(" and "),
    "or": _logic(" or "),
    "not": _template("(not {})", "boolean", "boolean"),
    "true": _template("True", "boolean"),
    "false": _template("False", "boolean"),
    "isNull": SasFunction(1, 1, lambda part: SasValue(f"({part.text} is None)", "boolean")),
    "if": SasFunction(2, 3, lambda test, *values: _cases([as_kind(test, "boolean")], values)),
    "switch": SasFunction(3, None, _switch),
    "toUpper": _template("upper({})", "text", "text"),
    "toLower": _template("lower({})", "text", "text"),
    "length": _template("len({})", "whole", "text"),
    "substring": SasFunction(2, 3, _substring),
    "normalizeSpace": _template(r"replace_all(strip({}), r'\s+', ' ')", "text", "text"),
    "listItem": SasFunction(2, 2, _on_resource("item({}, {})")),
    "listSize": SasFunction(1, 1, _on_resource("len({})", "whole")),
    "mapValue": SasFunction(2, 2, _on_resource("lookup({}, {})")),
    "setContains": SasFunction(2, 2, _on_resource("({1} in {0})", "boolean")),
    "eventNumber": _template("(event_number() - 1)", "whole"),
    "eventCounter": _template("(event_number() - 1)", "whole"),
    "guid": _template("uuid()", "text"),
    "timeCurrent": _template("floor(epoch(now()))", "whole"),
    "systemMilli": _template("floor(epoch(now(), 'ms'))", "whole"),
    "timeParse": _template("floor(epoch(date({}, {})))", "whole", "text", "text"),
    "timeSecondOfDay": _template("({} % 86400)", "whole", "whole"),
    **dict.fromkeys(("timeString", "timeGmtString"), SasFunction(1, 2, _time_text)),
}
