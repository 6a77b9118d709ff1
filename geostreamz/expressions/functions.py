"""The table of functions. Nothing outside it can be called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.expressions import arithmetic, conversions, logic, strings
from geostreamz.expressions.comparisons import comparable
from geostreamz.expressions.matching import plain
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import LONG, STRING, Term, arrow, cast, computed, raw_numbers
from geostreamz.messages import Error, suggest

_MOST_DIGITS = 18
_KINDS: dict[str, Callable[[Term], bool]] = {
    "number": lambda term: term.is_number,
    "digits": lambda term: term.is_whole and term.known is not None and abs(term.known) <= _MOST_DIGITS,
    "text": lambda term: term.label == "string",
    "text or list": lambda term: term.label == "string" or term.field.many,
    "number or text": lambda term: term.is_number or term.label in ("string", "boolean"),
    "value": lambda term: True,
}
_REMEDIES = {
    "number": "Text needs float().",
    "digits": f"Write out a whole number from -{_MOST_DIGITS} to {_MOST_DIGITS}.",
    "text": "Convert it with str().",
}


@dataclass(frozen=True)
class Function:
    """What a function takes, and how its term is built."""

    parameters: str
    """Kinds of argument, between commas. A ``?`` marks one as optional, and a last ``...`` allows more."""
    build: Callable[..., Term]
    """Takes the text of the call, then a term for each argument."""


def _numpy(function: Callable[..., NDArray[np.float64]], parameters: str = "number") -> Function:
    return Function(parameters, lambda text, *terms: arithmetic.on_doubles(text, function, *terms))


def _maths(name: str, parameters: str = "number") -> Function:
    # Arrow calls the C library, as Python does. numpy's last digit depends on the processor.
    function = arrow(name)
    return _numpy(lambda *numbers: raw_numbers(function(*map(pa.array, numbers))), parameters)


def _rounding(function: np.ufunc) -> Function:
    return Function("number", lambda text, term: arithmetic.to_long(text, function, term))


def _text(name: str) -> Function:
    return Function("text", lambda text, term: computed(text, STRING, arrow(name), term))


def _extreme(name: str) -> Function:
    def build(text: str, *terms: Term) -> Term:
        matched = comparable(text, terms, may_round=False)
        if matched[0].label == "boolean":
            raise Error(f"in {quote(text)}, the values are booleans. Join them with `and` or `or`.")
        kernel = arrow(name, pc.ElementWiseAggregateOptions(skip_nulls=False))
        field = plain(matched[0].field)
        if field.type == "date":  # Arrow has no such kernel for dates with a zone
            return cast(computed(text, LONG, kernel, *(cast(term, LONG) for term in matched)), field)
        return computed(text, field, kernel, *matched)

    return Function("value, value, ...", build)


def _round(text: str, term: Term, digits: Term | None = None) -> Term:
    return arithmetic.rounded(text, term, digits.known) if digits else arithmetic.to_long(text, np.rint, term)


def _length(text: str, term: Term) -> Term:
    count = arrow("list_value_length" if term.field.many else "utf8_length")
    return computed(text, LONG, lambda values: count(values).cast(LONG.arrow_type), term)


FUNCTIONS = {
    "abs": Function("number", lambda text, term: arithmetic.signed(text, "abs", term)),
    "round": Function("number, digits?", _round),
    "floor": _rounding(np.floor),
    "ceil": _rounding(np.ceil),
    "sqrt": _maths("sqrt"),
    "exp": _maths("exp"),
    "log": _maths("ln"),
    "log10": _maths("log10"),
    "sin": _maths("sin"),
    "cos": _maths("cos"),
    "tan": _maths("tan"),
    "atan2": _maths("atan2", "number, number"),
    "radians": _numpy(np.radians),
    "degrees": _numpy(np.degrees),
    "min": _extreme("min_element_wise"),
    "max": _extreme("max_element_wise"),
    "coalesce": Function("value, value, ...", logic.coalesce),
    "len": Function("text or list", _length),
    "lower": _text("utf8_lower"),
    "upper": _text("utf8_upper"),
    "strip": _text("utf8_trim_whitespace"),
    "startswith": Function("text, text", strings.startswith),
    "endswith": Function("text, text", strings.endswith),
    "replace": Function("text, text, text", strings.replace),
    "str": Function("value", conversions.to_text),
    "int": Function("number or text", conversions.to_long),
    "float": Function("number or text", conversions.to_double),
}


def find(name: str) -> Function:
    """Return the function called `name`."""
    if name not in FUNCTIONS:
        raise Error(f"there is no function {name!r}. {suggest(name, FUNCTIONS)}")
    return FUNCTIONS[name]


def call(text: str, name: str, arguments: Sequence[Term]) -> Term:
    """Return ``name(*arguments)``."""
    function = find(name)
    usage = f"{name}({function.parameters})"
    kinds = function.parameters.split(", ")
    if kinds[-1] == "...":
        kinds[-1:] = [kinds[-2]] * (len(arguments) - len(kinds) + 1)
    if not sum(not kind.endswith("?") for kind in kinds) <= len(arguments) <= len(kinds):
        raise Error(f"{quote(text)} has the wrong number of arguments for {usage}.")
    for kind, argument in zip((kind.rstrip("?") for kind in kinds), arguments, strict=False):
        if not _KINDS[kind](argument):
            raise Error(f"in {quote(text)}, {argument} does not fit {usage}. {_REMEDIES.get(kind, '')}".strip())
    return function.build(text, *arguments)
