"""One value from all the items of a list. As in SQL, null items are passed over."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Integers
from geostreamz.events.columns import flags, list_lengths, lists_of, null_where
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import item_of
from geostreamz.events.field import WHOLE_TYPES, Field
from geostreamz.expressions.common_types import plain
from geostreamz.expressions.functions import arithmetic
from geostreamz.expressions.functions.strings import MOST_BYTES_ADDED, too_much_added
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import DOUBLE, LONG, STRING, Scope, Term, Value, arrow, checked, computed
from geostreamz.messages import Error


def total(text: str, whole: Term) -> Term:
    """Return the sum of a list, which is 0 if it is empty."""
    exact = whole.field.type in WHOLE_TYPES

    def kernel(scope: Scope, values: Value) -> Value:
        lists, rows, items = _items(scope, values)
        sums, missing = np.bincount(rows, items.to_numpy(), scope.count).astype(np.float64), flags(lists.is_null())
        if not exact:
            return arithmetic.finite(scope, text, sums, missing)
        longs = np.zeros(scope.count, np.int64)
        np.add.at(longs, rows, items.to_numpy())
        return arithmetic.unwrapped(scope, text, longs, sums, missing)

    return checked(text, LONG if exact else DOUBLE, kernel, whole)


def mean(text: str, whole: Term) -> Term:
    """Return the mean of a list, which is null if it is empty."""

    def kernel(scope: Scope, values: Value) -> Value:
        _, rows, items = _items(scope, values)
        counts = np.bincount(rows, minlength=scope.count)
        return arithmetic.finite(
            scope, text, np.bincount(rows, items.to_numpy(), scope.count) / counts.clip(1), counts == 0
        )

    return checked(text, DOUBLE, kernel, whole)


def extreme(text: str, name: str, whole: Term) -> Term:
    """Return the ``min`` or ``max`` of a list, which is null if it is empty."""
    if whole.field.type in ("group", "geometry", "boolean"):
        raise Error(f"in {quote(text)}, the items of {whole} have no order.")

    def kernel(scope: Scope, values: Value) -> Value:
        _, rows, items = _items(scope, values)
        found = pa.table({"row": rows, "item": items}).group_by("row", use_threads=False).aggregate([("item", name)])
        places = np.full(scope.count, -1)
        places[found["row"].to_numpy()] = np.arange(found.num_rows)
        return found[f"item_{name}"].combine_chunks().take(pa.array(places, mask=places < 0))

    return checked(text, plain(item_of(whole.field)), kernel, whole)


def join(text: str, whole: Term, separator: Term) -> Term:
    """Return the items as one text."""
    item, size = item_of(whole.field), len(separator.known.encode())

    def kernel(scope: Scope, values: Value) -> Value:
        lists, rows, items = _items(scope, values)
        counts = np.bincount(rows, minlength=scope.count)
        wrong = (counts - 1) * size > MOST_BYTES_ADDED
        scope.reject(wrong, too_much_added(text))
        texts = lists_of(as_text(items, item), counts, flags(lists.is_null()))
        return pc.binary_join(null_where(texts, wrong), separator.known)

    return checked(text, STRING, kernel, whole)


def split(text: str, whole: Term, separator: Term) -> Term:
    """Return the parts of a text."""
    if not separator.known:
        raise Error(f"in {quote(text)}, the separator is empty.")
    cut = arrow("split_pattern", pc.SplitPatternOptions(separator.known))
    return computed(text, Field("string", many=True), cut, whole)


def _items(scope: Scope, values: Value) -> tuple[pa.Array, Integers, pa.Array]:
    """Return the lists, and the row and the value of each item that is not null."""
    lists = scope.array(values)
    rows, items = np.repeat(np.arange(scope.count), list_lengths(lists)), lists.flatten()
    return lists, rows[flags(items.is_valid())], items.drop_null()
