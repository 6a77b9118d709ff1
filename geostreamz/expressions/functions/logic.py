"""Conditions and choices, with SQL's nulls. A side that does not apply to a row cannot reject it."""

from collections.abc import Sequence
from functools import partial

import pyarrow.compute as pc

from geostreamz.events.columns import Flags
from geostreamz.expressions.common_types import alike, plain
from geostreamz.expressions.terms import BOOLEAN, Scope, Term, Value, arrow, computed, derived
from geostreamz.messages import Error

_AND, _OR, _NOT, _IF_ELSE, _COALESCE = map(arrow, ("and_kleene", "or_kleene", "invert", "if_else", "coalesce"))


def require_condition(term: Term) -> None:
    """Raise `Error` unless `term` is a boolean."""
    if term.label == "boolean":
        return
    name = term.text if len(term.text) < 40 and term.constant is None else "field"
    example = f"{name} > 0" if term.is_number else f"{name} is not None"
    if term.field.many:
        example = f"len({name}) > 0"
    raise Error(f"{term} is not true or false. Write a comparison, such as `{example}`.")


def negation(text: str, term: Term) -> Term:
    """Return ``not term``."""
    require_condition(term)
    return computed(text, BOOLEAN, _NOT, term)


def joined(text: str, word: str, terms: Sequence[Term]) -> Term:
    """Return conditions joined by ``and`` or ``or``."""
    for term in terms:
        require_condition(term)
    join = _AND if word == "and" else _OR
    first, *others = terms

    def undecided(scope: Scope, so_far: Value) -> Flags:
        return ~scope.mask(_NOT(so_far) if word == "and" else so_far)

    def run(scope: Scope) -> Value:
        so_far = first.run(scope)
        for term in others:
            so_far = join(so_far, scope.run_where(term, partial(undecided, scope, so_far)))
        return so_far

    return derived(text, BOOLEAN, run, terms) if others else first


def conditional(text: str, condition: Term, then: Term, otherwise: Term) -> Term:
    """Return ``then if condition else otherwise``. A null condition gives `otherwise`."""
    require_condition(condition)
    then, otherwise = alike(text, [then, otherwise])

    def run(scope: Scope) -> Value:
        holds = scope.array(condition.run(scope))
        holds = holds.fill_null(False) if holds.null_count else holds
        return _IF_ELSE(
            holds,
            scope.run_where(then, lambda: scope.mask(holds)),
            scope.run_where(otherwise, lambda: ~scope.mask(holds)),
        )

    return derived(text, plain(then.field), run, [condition, then, otherwise])


def coalesce(text: str, *terms: Term) -> Term:
    """Return the first of `terms` that is not null."""
    first, *others = alike(text, terms)

    def still_null(scope: Scope, so_far: Value) -> Flags:
        return scope.mask(pc.is_null(so_far))

    def run(scope: Scope) -> Value:
        so_far = scope.array(first.run(scope))
        for term in others:
            so_far = _COALESCE(so_far, scope.run_where(term, partial(still_null, scope, so_far)))
        return so_far

    return derived(text, plain(first.field), run, terms)
