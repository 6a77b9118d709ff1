"""Conditions on where an event is, against fences."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Batch, Integers
from geostreamz.events.columns import Flags, flags, joined, list_lengths, lists_of
from geostreamz.events.keys import stable_hash
from geostreamz.expressions.context import Requirements, SelectedFences, TrackMemory
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import BOOLEAN, Scope, Term, Value, shared

APART = ("outside", "disjoint")
CROSSINGS = ("enter", "exit")
RELATIONS = (
    "inside",
    *APART,
    *CROSSINGS,
    "contains",
    "crosses",
    "equals",
    "intersects",
    "overlaps",
    "touches",
    "within",
)


def condition(relation: str, *, of_all: bool) -> Callable[..., Term]:
    """Return the builder of a test that the event has `relation` to any, or to all, of some fences."""
    located = "intersects" if relation in APART else "inside" if relation in CROSSINGS else relation

    def build(needs: Requirements, text: str, which: Term | None = None) -> Term:
        pattern = which.known if which else None
        name = which if which and pattern is None else None
        needs.fences(text, pattern)
        memory = needs.memory(text, TrackMemory(pa.list_(pa.int64()))) if relation in CROSSINGS else None
        needs.crossings |= relation in CROSSINGS

        def run(scope: Scope) -> Value:
            selected, known = scope.context.select(pattern), scope.events.has_geometry()
            names = scope.array(name.run(scope)) if name else None
            if names is not None:
                known = known & flags(names.is_valid())
                _tell_of_unknown(scope, text, selected, names)
            undecided = selected.undecided(scope.events)
            if memory:
                known = known & ~undecided
                rows, identities = _met(selected, scope.events, located, names)
                rows, identities = _crossed(scope, memory, known, rows, identities, relation)
                if of_all and not name:
                    rows = _still_selected(scope, selected, rows, identities)
                hits = np.bincount(rows, minlength=scope.count)
            else:
                hits = _count_met(selected, scope.events, located, names)
            # An event is apart from all when it meets none, and from any when it does not meet all.
            if of_all == (relation in APART):
                holds, undecided = (hits == 0) if of_all else (hits > 0), undecided & (hits == 0)
            else:
                total = 1 if name else selected.count(scope.events)
                holds = (hits >= total) & (hits > 0) if of_all else hits < total
            known = known & ~undecided
            return pa.array(holds, mask=None if known.all() else ~known)

        return shared(Term(text, BOOLEAN, run))

    return build


def _met(selected: SelectedFences, events: Batch, relation: str, names: pa.Array | None) -> tuple[Integers, Integers]:
    """Return the (row, identity) pairs of the fences that events have `relation` to; with `names`, each row's own."""
    rows, fences = selected.related(events, relation)
    if names is None:
        return rows, selected.identities[fences]
    wanted, short = names.take(rows), selected.fences.names.take(fences)
    full = joined(selected.fences.categories.take(fences), "/", short)
    named = flags(pc.or_(pc.equal(wanted, short), pc.equal(wanted, full)))
    # Fences of one name in several categories count as one.
    rows, first = np.unique(rows[named], return_index=True)
    return rows, stable_hash(short.filter(named).take(first)).view(np.int64)


def _count_met(selected: SelectedFences, events: Batch, relation: str, names: pa.Array | None) -> Integers:
    hits, start = np.zeros(len(events), np.int64), 0
    for part in events.in_parts(selected.rows_at_once(len(events))):
        rows, _ = _met(selected, part, relation, None if names is None else names.slice(start, len(part)))
        hits[start : start + len(part)] = np.bincount(rows, minlength=len(part))
        start += len(part)
    return hits


def _tell_of_unknown(scope: Scope, text: str, selected: SelectedFences, names: pa.Array) -> None:
    if scope.context.has_told(text):
        return
    names = names.drop_null()
    if len(unknown := names.filter(~selected.has_named(names))):
        scope.context.notify(
            text,
            f"{quote(text)} names {unknown[0].as_py()!r:.80}, which is no fence, so that event is in none. "
            "A name that is worked out for each event is a fence's name or its category/name, and never a pattern.",
        )


def _still_selected(scope: Scope, selected: SelectedFences, rows: Integers, identities: Integers) -> Integers:
    """Return the rows of the pairs whose fence has not been removed, and is active."""
    fences = pc.index_in(pa.array(identities), pa.array(selected.identities))
    rows = rows[flags(fences.is_valid())]
    return rows[selected.admits(fences.drop_null().to_numpy(), scope.events.time[rows])]


def _crossed(
    scope: Scope, memory: TrackMemory, known: Flags, rows: Integers, identities: Integers, relation: str
) -> tuple[Integers, Integers]:
    """Return the (row, identity) pairs of fences entered or left, given those of the fences each row is in."""
    now = lists_of(pa.array(identities), np.bincount(rows, minlength=scope.count), ~known)
    before = scope.context.previous(memory, now, known)
    old_rows, old_identities = np.repeat(np.arange(scope.count), list_lengths(before)), before.flatten().to_numpy()
    numbers = pa.array(np.concatenate([identities, old_identities])).dictionary_encode().indices.to_numpy()
    new, old = rows << 32 | numbers[: len(rows)], old_rows << 32 | numbers[len(rows) :]
    if relation == "enter":
        entered = ~np.isin(new, old, assume_unique=True)
        return rows[entered], identities[entered]
    left = ~np.isin(old, new, assume_unique=True)
    return old_rows[left], old_identities[left]
