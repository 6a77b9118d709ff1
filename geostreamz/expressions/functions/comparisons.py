"""Comparisons, and the three meanings of ``in``."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.convert.values import item_of
from geostreamz.expressions.common_types import alike
from geostreamz.expressions.functions import strings
from geostreamz.expressions.functions.logic import joined
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import (
    BOOLEAN,
    Scope,
    Term,
    Value,
    arrow,
    checked,
    computed,
    derived,
    shared,
)
from geostreamz.messages import Error

_ARROW = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_NULL = pa.scalar(None, pa.bool_())


def compare(text: str, sign: str, left: Term, right: Term) -> Term:
    """Return ``left sign right``."""
    return computed(text, BOOLEAN, arrow(_ARROW[sign]), *comparable(text, [left, right]))


def comparable(text: str, terms: Sequence[Term], *, may_round: bool = True) -> list[Term]:
    """Return `terms` with one type that has an order."""
    if any(term.is_none for term in terms):
        raise Error(f"in {quote(text)}, nothing can be compared with None. Write `is None` or `is not None`.")
    matched = alike(text, terms, comparing=may_round)
    if matched[0].field.many or matched[0].label in ("group", "geometry"):
        raise Error(f"in {quote(text)}, {matched[0]} cannot be compared whole. Compare single values.")
    return matched


def is_null(text: str, left: Term, right: Term) -> Term:
    """Return ``left is None``."""
    if not right.is_none:
        raise Error(f"in {quote(text)}, `is` goes only with None. Write == or != to compare values.")
    return computed(text, BOOLEAN, arrow("is_null"), left)


def among(text: str, value: Term, choices: Sequence[Term]) -> Term:
    """Return ``value in [choices]``."""
    if any(choice.known is None for choice in choices):
        value = shared(value)
        return joined(text, "or", [compare(text, "==", value, choice) for choice in choices])
    value, *choices = comparable(text, [value, *choices])
    members = [choice.constant for choice in choices]
    if value.label in ("float", "double"):
        # Arrow's sets tell 0.0 from -0.0.
        members += [pc.negate(choice.constant) for choice in choices if choice.known == 0]
    is_in = arrow("is_in", pc.SetLookupOptions(pa.array(members, value.field.arrow_type)))

    def kernel(scope: Scope, values: Value) -> Value:
        values = scope.array(values)
        return pc.if_else(values.is_valid(), is_in(values), _NULL) if values.null_count else is_in(values)

    return checked(text, BOOLEAN, kernel, value)


def within(text: str, value: Term, whole: Term) -> Term:
    """Return ``value in whole``, for a list field or text."""
    if whole.field.many:
        return _in_list(text, value, whole)
    if value.label == whole.label == "string":
        return strings.contains(text, whole, value)
    raise Error(
        f"in {quote(text)}, cannot look for {value} in {whole}. "
        "`in` looks in a list, such as [1, 2], or for text in text."
    )


def _in_list(text: str, value: Term, whole: Term) -> Term:
    # The comparison runs in a scope of its own, with a row for each item of each list.
    item = Term(f"{whole.text}[0]", item_of(whole.field), lambda items: items.data["item"])
    wanted = Term(value.text, value.field, lambda items: items.data["wanted"])
    equal = compare(text, "==", wanted if value.constant is None else value, item)

    def run(scope: Scope) -> Value:
        values, lists = value.run(scope), scope.array(whole.run(scope))
        rows = np.repeat(np.arange(scope.count), pc.list_value_length(lists).fill_null(0).to_numpy())
        columns = {"item": lists.flatten()}
        if value.constant is None:
            columns["wanted"] = scope.array(values).take(rows)
        items = Scope(columns, len(rows))
        matches = equal.run(items)
        found = np.zeros(scope.count, np.bool_)
        found[rows[items.mask(matches)]] = True
        if not (lists.null_count or matches.null_count or value.known is None):
            return pa.array(found)
        unknown = scope.mask(lists.is_null()) | scope.mask(pc.is_null(values))
        unknown[rows[items.mask(matches.is_null())]] = True
        return pa.array(found, mask=unknown & ~found)

    return derived(text, BOOLEAN, run, [value, whole])
