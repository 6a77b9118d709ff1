"""The functions that only a generator has.

Its scopes hold a dict of columns, and in it also the keys of `HiddenColumn`.
"""

from enum import Enum, auto
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.generator.draws import RandomStream
from geostreamz.connectors.generator.resources import LoadedResource
from geostreamz.events.batch import as_dates
from geostreamz.events.convert.values import field_for
from geostreamz.expressions import paths
from geostreamz.expressions.functions import arithmetic, comparisons
from geostreamz.expressions.functions.table import FUNCTIONS
from geostreamz.expressions.signatures import Builtin
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import (
    BOOLEAN,
    DATE,
    DOUBLE,
    LONG,
    STRING,
    Scope,
    Term,
    Value,
    cast,
    checked,
    computed,
    constant,
    shared,
)
from geostreamz.messages import Error


class HiddenColumn(Enum):
    """The keys under which a scope holds what it knows of its events besides their fields."""

    NUMBER = auto()
    TIME = auto()
    LAST = auto()


def _event_number(text: str) -> Term:
    return Term(text, LONG, lambda scope: pa.array(scope.data[HiddenColumn.NUMBER]))


def _now(text: str) -> Term:
    return Term(text, DATE, lambda scope: as_dates(scope.data[HiddenColumn.TIME]))


def _counter(text: str, first: Term | None = None, step: Term | None = None, length: Term | None = None) -> Term:
    one, work = constant("1", LONG, 1), partial(arithmetic.binary, text)
    steps = work("-", _event_number(text), one)
    return work("+", first or one, work("*", step or one, work("%", steps, length) if length else steps))


def _random(draws: RandomStream, text: str, *ends: Term) -> Term:
    share = Term(text, DOUBLE, lambda scope: pa.array(draws.uniform(scope.data[HiddenColumn.NUMBER])))
    if len(ends) == 1:
        raise Error(f"{quote(text)} has one end of a range. Write random(low, high), or random() for 0 to 1.")
    return (
        arithmetic.on_doubles(text, lambda part, low, high: low + part * (high - low), share, *ends) if ends else share
    )


def _random_int(draws: RandomStream, text: str, low: Term, high: Term) -> Term:
    low, high = cast(low, LONG), cast(high, LONG)
    backwards = f"in {quote(text)}, the low end is above the high end."
    if low.known is not None and high.known is not None and low.known > high.known:
        raise Error(backwards)

    def run(scope: Scope) -> Value:
        (lows, highs), missing = scope.numbers(low.run(scope), high.run(scope))
        scope.reject((lows > highs) & ~missing, backwards)
        bits, span = draws.bits(scope.data[HiddenColumn.NUMBER]), (highs - lows + 1).view(np.uint64)
        np.remainder(bits, span, out=bits, where=span != 0)  # the span of all longs wraps round to 0
        return pa.array(lows + bits.view(np.int64), mask=missing)

    return Term(text, LONG, run)


def _normal(draws: RandomStream, text: str, mean: Term, deviation: Term) -> Term:
    standard = Term(text, DOUBLE, lambda scope: pa.array(draws.normal(scope.data[HiddenColumn.NUMBER])))
    return arithmetic.on_doubles(text, lambda drawn, middle, spread: middle + drawn * spread, standard, mean, deviation)


def _chance(draws: RandomStream, text: str, share: Term) -> Term:
    if share.known is not None and not 0 <= share.known <= 1:
        raise Error(f"in {quote(text)}, a chance is from 0 to 1. Write 0.05 for 5%.")
    return comparisons.compare(text, "<", _random(draws, text), share)


def _uuid(draws: RandomStream, text: str) -> Term:
    return Term(text, STRING, lambda scope: draws.uuids(scope.data[HiddenColumn.NUMBER]))


def _pick(draws: RandomStream, text: str, whole: Term) -> Term:
    share = arithmetic.binary(text, "*", _random(draws, text), FUNCTIONS["len"].build(text, whole))
    return paths.item(text, whole, FUNCTIONS["floor"].build(text, share))


def functions_at(draws: RandomStream) -> dict[str, Builtin]:
    """Return the functions, as they are at a call site that has these draws."""
    return {
        "event_number": Builtin("", _event_number),
        "now": Builtin("", _now),
        "counter": Builtin("number?, number?, whole number?", _counter),
        "random": Builtin("number?, number?", partial(_random, draws)),
        "random_int": Builtin("whole number, whole number", partial(_random_int, draws)),
        "normal": Builtin("number, number", partial(_normal, draws)),
        "chance": Builtin("number", partial(_chance, draws)),
        "uuid": Builtin("", partial(_uuid, draws)),
        "pick": Builtin("list", partial(_pick, draws)),
        "item": Builtin("list, whole number", paths.item),
    }


def functions_of(whole: LoadedResource, draws: RandomStream) -> dict[str, Builtin]:
    """Return the functions that take a resource first, as functions of their other arguments."""
    count = len(whole.values)
    length = Builtin("", lambda text: constant(text, LONG, count))
    if whole.kind == "map":
        return {"len": length, "lookup": Builtin("value", partial(_lookup, whole))}

    def pick(text: str) -> Term:
        return _item(whole, text, _random_int(draws, text, constant("0", LONG, 0), constant(text, LONG, count - 1)))

    return {"len": length, "pick": Builtin("", pick), "item": Builtin("whole number", partial(_item, whole))}


def _item(whole: LoadedResource, text: str, index: Term) -> Term:
    count = len(whole.values)

    def kernel(scope: Scope, indices: Value) -> Value:
        (places,), missing = scope.numbers(indices)
        return whole.values.take(pa.array(places % count, mask=missing | (places >= count) | (places < -count)))

    return checked(text, field_for(whole.values.type), kernel, cast(index, LONG))


def _place(text: str, value: Term, among: pa.Array) -> Term:
    """Return where each value stands in `among`, or null."""
    item = Term("an item of the resource", field_for(among.type), lambda scope: among)
    value, item = comparisons.comparable(text, [value, item])
    options = pc.SetLookupOptions(among.cast(item.field.arrow_type, safe=False), skip_nulls=True)
    return checked(
        text, LONG, lambda scope, values: pc.index_in(scope.array(values), options=options).cast("int64"), value
    )


def _place_in(whole: LoadedResource, text: str, value: Term) -> Term:
    if whole.keys is None:
        return _place(text, value, whole.values)
    return _place(text, FUNCTIONS["str"].build(text, value), whole.keys)


def _lookup(whole: LoadedResource, text: str, key: Term) -> Term:
    return _item(whole, text, _place_in(whole, text, key))


def membership(whole: LoadedResource, text: str, value: Term) -> Term:
    """Return ``value in whole``. A map holds its keys."""

    def kernel(values: Value, places: Value) -> Value:
        return pc.if_else(pc.is_valid(values), pc.is_valid(places), pa.scalar(None, pa.bool_()))

    value = shared(value) if value.constant is None else value
    return computed(text, BOOLEAN, kernel, value, _place_in(whole, text, value))
