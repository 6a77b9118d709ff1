"""Bringing terms to one type, so that they can be compared or stand in for each other."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from geostreamz.events.field import Field
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import DATE, DOUBLE, FLOAT, LONG, Term, cast, constant
from geostreamz.messages import Error

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FLOAT_RANGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def alike(text: str, terms: Sequence[Term], *, comparing: bool = False) -> list[Term]:
    """Return `terms` with one type, or raise `Error` with two that clash."""
    typed = [term for term in terms if not term.is_none] or list(terms)
    if all(term.is_number for term in typed):
        field = _number_type(typed, comparing)
        return [cast(term, field) for term in terms]
    if any(term.label == "date" for term in typed):
        terms = [as_date(term) if isinstance(term.known, str) else term for term in terms]
        typed = [term for term in terms if not term.is_none]
    first = typed[0]
    for other in typed[1:]:
        if not first.field.holds_same_as(other.field) and not (first.is_number and other.is_number):
            raise Error(f"in {quote(text)}, {first} and {other} do not match. {_remedy(first, other)}")
    return [cast(term, first.field) for term in terms]


def plain(field: Field) -> Field:
    """Return the type of `field` without what it says of a feed, such as null codes."""
    return Field(type=field.type, many=field.many, fields=field.fields, shape=field.shape, crs=field.crs)


def _number_type(terms: Sequence[Term], comparing: bool) -> Field:
    if all(term.is_whole for term in terms):
        return LONG
    # A float field that was given 0.1 holds 0.100000001, so constants are rounded as its values were.
    varying = {term.label for term in terms if term.constant is None}
    if varying == {"float"} and all(_fits_float(term.known or 0, comparing) for term in terms):
        return FLOAT
    return DOUBLE


def _fits_float(number: float, may_round: bool) -> bool:
    if number and not _FLOAT_RANGE[0] <= abs(number) <= _FLOAT_RANGE[1]:
        return False
    return may_round or float(str(np.float32(number))) == number


def as_date(term: Term) -> Term:
    """Return ISO 8601 text that is written out as a date."""
    try:
        moment = datetime.fromisoformat(term.known)
    except ValueError:
        raise Error(f"{quote(term.text)} is not a date. Write '2020-06-30' or '2020-06-30T14:05:00-04:00'.") from None
    since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return constant(term.text, DATE, since // timedelta(microseconds=1))


def _remedy(first: Term, other: Term) -> str:
    labels = {first.label, other.label}
    if first.field.many != other.field.many:
        return "Look in a list with `value in list`, or take an item with `list[0]`."
    if "date" in labels:
        return "A date goes with another date, or with text such as '2020-06-30T14:05'."
    if "boolean" in labels:
        return "A boolean goes with True or False; int() makes a number of it."
    if "string" in labels and (first.is_number or other.is_number):
        return "Text goes in quotes and numbers do not; str() and float() convert."
    return "They need the same type, members and CRS."
