"""What a function takes, and the check of a call against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from geostreamz.events.field import NUMBER_TYPES
from geostreamz.expressions.common_types import as_date
from geostreamz.expressions.context import Requirements
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import Term
from geostreamz.messages import Error

_MOST_DIGITS = 18


def _written_out(term: Term) -> bool:
    return isinstance(term.known, str)


_KINDS: dict[str, tuple[Callable[[Term], bool], str]] = {
    "number": (lambda term: term.is_number, "Text needs float()."),
    "whole number": (lambda term: term.is_whole, "Convert it with int()."),
    "digits": (
        lambda term: term.is_whole and term.known is not None and abs(term.known) <= _MOST_DIGITS,
        f"Write out a whole number from -{_MOST_DIGITS} to {_MOST_DIGITS}.",
    ),
    **dict.fromkeys(
        ("group", "width", "count", "level"),
        (lambda term: term.is_whole and term.known is not None, "Write out a whole number."),
    ),
    "text": (lambda term: term.label == "string", "Convert it with str()."),
    "fences": (lambda term: term.label == "string", "Give a pattern in quotes, or a text field with a fence's name."),
    **dict.fromkeys(
        ("pattern", "new", "separator", "fill", "format", "unit"), (_written_out, "Write it out, in quotes.")
    ),
    **dict.fromkeys(("zone", "hours", "cell"), (lambda term: term.label == "string", "Give text, or a text field.")),
    "number or condition": (lambda term: term.is_number or term.label == "boolean", "Text needs float()."),
    **{
        kind: (lambda term: _written_out(term) or (term.is_whole and term.known is not None), f"Write out {example}.")
        for kind, example in {"time or count": "'10min', or 5 for events", "size": "'500m'"}.items()
    },
    "format or None": (lambda term: term.is_none or _written_out(term), "Write it out, in quotes."),
    "crs": (lambda term: term.known is not None and (term.is_whole or _written_out(term)), "Write out its code."),
    "date": (lambda term: term.label == "date", "Convert it with date()."),
    "geometry": (lambda term: term.label == "geometry", "Use GEOMETRY or point(); len() counts text and lists."),
    "list": (lambda term: term.field.many, ""),
    "list of numbers": (lambda term: term.field.many and term.field.type in NUMBER_TYPES, ""),
    "text or list": (lambda term: term.label == "string" or term.field.many, ""),
    "number or text": (lambda term: term.is_number or term.label in ("string", "boolean"), ""),
    "date or text or number": (lambda term: term.is_number or term.label in ("string", "date"), ""),
    "value": (lambda term: True, ""),
}


@dataclass(frozen=True)
class Builtin:
    """A function of the expression language: what it takes, and how its term is built."""

    parameters: str
    """Kinds of argument, between commas. A ``?`` marks one as optional, and a last ``...`` allows more."""
    build: Callable[..., Term]
    """Takes the text of the call, then a term for each argument."""
    has_needs: bool = False
    """Whether `build` first takes the expression's `Requirements`."""

    def call(self, text: str, name: str, arguments: Sequence[Term], needs: Requirements) -> Term:
        """Return ``name(*arguments)``."""
        usage = f"{name}({self.parameters})"
        kinds = self.parameters.split(", ") if self.parameters else []
        if kinds[-1:] == ["..."]:
            kinds[-1:] = [kinds[-2]] * (len(arguments) - len(kinds) + 1)
        if not sum(not kind.endswith("?") for kind in kinds) <= len(arguments) <= len(kinds):
            raise Error(f"{quote(text)} has the wrong number of arguments for {usage}.")
        fitted = []
        for kind, argument in zip((kind.rstrip("?") for kind in kinds), arguments, strict=False):
            fitted.append(as_date(argument) if kind == "date" and _written_out(argument) else argument)
            fits, remedy = _KINDS[kind]
            if not fits(fitted[-1]):
                raise Error(f"in {quote(text)}, {argument} does not fit {usage}. {remedy}".strip())
        return self.build(needs, text, *fitted) if self.has_needs else self.build(text, *fitted)
