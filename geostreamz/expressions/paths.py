"""Paths into groups and lists."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.convert.values import item_of
from geostreamz.expressions.syntax import quote, spell
from geostreamz.expressions.terms import LONG, Scope, Term, Value, arrow, cast, checked, computed
from geostreamz.messages import Error, suggest


def nearest_name(name: str, names: Iterable[str]) -> str:
    """Return a sentence with the nearest of `names`, in backticks if it needs them."""
    return suggest(name, map(spell, names))


def member(text: str, group: Term, name: str) -> Term:
    """Return ``group.name``."""
    members = group.field.fields
    if not members:
        raise Error(f"in {quote(text)}, {group} is not a group, so it has no {name!r}.")
    if group.field.many:
        raise Error(f"in {quote(text)}, {group} is a list. Pick an item: `{group.text}[0].{spell(name)}`.")
    if name not in members:
        raise Error(f"{quote(group.text)} has no member {name!r}. {nearest_name(name, members)}")
    options = pc.StructFieldOptions([list(members).index(name)])
    return computed(text, members[name], arrow("struct_field", options), group)


def item(text: str, whole: Term, index: Term) -> Term:
    """Return ``whole[index]``, or null where the list is too short. Negative numbers count from the end."""
    if not whole.field.many:
        remedy = " Reach a member with a dot." if whole.field.fields else ""
        raise Error(f"in {quote(text)}, {whole} is not a list.{remedy}")
    if not index.is_whole:
        raise Error(f"in {quote(text)}, {index} is not a whole number. Convert it with int().")

    def kernel(scope: Scope, lists: Value, indices: Value) -> Value:
        lists = scope.array(lists)
        (places,), missing = scope.numbers(indices)
        offsets = lists.offsets.to_numpy()
        starts, stops = offsets[:-1], offsets[1:]
        missing |= (places >= stops - starts) | (places < starts - stops)
        if lists.null_count:
            missing |= scope.mask(lists.is_null())
        return lists.values.take(pa.array(np.where(places < 0, stops, starts) + places, mask=missing))

    return checked(text, item_of(whole.field), kernel, whole, cast(index, LONG))
