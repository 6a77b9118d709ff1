"""Searching, cutting and replacing text."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Flags, joined
from geostreamz.events.keys import offsets_and_text
from geostreamz.expressions.functions.conversions import to_text
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import (
    BOOLEAN,
    LONG,
    STRING,
    Scope,
    Term,
    Value,
    arrow,
    cast,
    checked,
    computed,
    constant,
)
from geostreamz.messages import Error

MOST_BYTES_ADDED = 10_000
_WIDEST = 1_000
_NO_TEXT = pa.scalar(None, pa.string())


def _in_numpy(scope: Scope, *values: Value) -> tuple[list[NDArray[Any]], Flags]:
    """Return texts as numpy's, and the rows where any is null.

    Arrow searches for one part in all rows; numpy can take another part in each.
    """
    texts = [scope.array(value) for value in values]
    missing = np.logical_or.reduce([scope.mask(part.is_null()) for part in texts])
    return [
        part.fill_null("").to_numpy(zero_copy_only=False).astype(np.dtypes.StringDType()) for part in texts
    ], missing


def _search(in_arrow: str, in_numpy: Callable[[Any, Any], Flags]) -> Callable[[str, Term, Term], Term]:
    def by_row(scope: Scope, *values: Value) -> Value:
        texts, missing = _in_numpy(scope, *values)
        return pa.array(in_numpy(*texts), mask=missing)

    def build(text: str, whole: Term, part: Term) -> Term:
        if part.known is None:
            return checked(text, BOOLEAN, by_row, whole, part)
        return computed(text, BOOLEAN, arrow(in_arrow, pc.MatchSubstringOptions(part.known)), whole)

    return build


contains = _search("match_substring", lambda whole, part: np.strings.find(whole, part) >= 0)
startswith = _search("starts_with", np.strings.startswith)
endswith = _search("ends_with", np.strings.endswith)


def replace(text: str, whole: Term, old: Term, new: Term) -> Term:
    """Return `whole` with each `old` replaced by `new`."""
    if old.known == "":
        raise Error(f"in {quote(text)}, the old text must not be empty.")
    if old.known is None or new.known is None:
        return _replace_by_row(text, whole, old, new)
    substitute = arrow("replace_substring", pc.ReplaceSubstringOptions(old.known, new.known))
    growth = len(new.known.encode()) - len(old.known.encode())
    if growth <= 0:
        return computed(text, STRING, substitute, whole)
    count = arrow("count_substring", pc.MatchSubstringOptions(old.known))
    most = pa.scalar(MOST_BYTES_ADDED // growth, pa.int32())
    reason = too_much_added(text)

    def kernel(scope: Scope, values: Value) -> Value:
        # Without a limit, each of several nested calls would multiply the length.
        too_many = pc.greater(count(values), most)
        wrong = scope.mask(too_many)
        scope.reject(wrong, reason)
        return substitute(pc.if_else(too_many, _NO_TEXT, values) if wrong.any() else values)

    return checked(text, STRING, kernel, whole)


def _replace_by_row(text: str, *terms: Term) -> Term:
    def kernel(scope: Scope, *values: Value) -> Value:
        (whole, old, new), missing = _in_numpy(scope, *values)
        old_bytes, new_bytes = (byte_lengths(scope.array(value)) for value in values[1:])
        counts = np.where(missing | (old_bytes == 0), 0, np.strings.count(whole, old))
        wrong = counts * (new_bytes - old_bytes) > MOST_BYTES_ADDED
        scope.reject(wrong, too_much_added(text))
        replaced = np.strings.replace(whole, old, new, np.where(wrong, 0, counts))
        return pa.array(replaced.astype(object), pa.string(), mask=missing | wrong)

    return checked(text, STRING, kernel, *terms)


def place(search: Callable[..., Integers]) -> Callable[..., Term]:
    """Return the builder of numpy's ``find`` or ``rfind``."""

    def kernel(scope: Scope, whole: Value, part: Value, *bounds: Value) -> Value:
        texts, missing = _in_numpy(scope, whole, part)
        numbers, unbounded = scope.numbers(*bounds)
        return pa.array(search(*texts, *numbers), pa.int64(), mask=missing | unbounded)

    return lambda text, whole, part, *bounds: checked(
        text, LONG, kernel, whole, part, *(cast(bound, LONG) for bound in bounds)
    )


def substring(text: str, whole: Term, start: Term, stop: Term | None = None) -> Term:
    """Return what Python's ``whole[start:stop]`` does."""

    def kernel(scope: Scope, values: Value, *bounds: Value) -> Value:
        values = scope.array(values)
        numbers, missing = scope.numbers(*bounds)
        offsets, data = offsets_and_text(values.fill_null(""))
        # In UTF-8, every byte begins a character unless it is 10xxxxxx.
        characters = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
        firsts = np.searchsorted(characters, offsets)
        lengths = np.diff(firsts)
        low, high = (np.where(number < 0, number + lengths, number).clip(0, lengths) for number in numbers)
        # Cut the bytes at each start and each stop, and take every other piece.
        cuts = characters[(firsts[:-1] + np.stack([low, np.maximum(low, high)])).T.ravel()]
        buffers = pa.py_buffer(np.append(cuts, len(data)).astype(np.int32)), pa.py_buffer(data)
        pieces = pa.StringArray.from_buffers(len(cuts), *buffers)
        return pieces.take(pa.array(np.arange(0, len(cuts), 2), mask=missing | scope.mask(values.is_null())))

    return checked(text, STRING, kernel, whole, cast(start, LONG), cast(stop or constant(text, LONG, 2**62), LONG))


def compare(text: str, first: Term, second: Term) -> Term:
    """Return -1, 0 or 1, as `first` sorts before, with or after `second`."""

    def kernel(one: Value, other: Value) -> Value:
        return pc.subtract(pc.greater(one, other).cast(pa.int64()), pc.less(one, other).cast(pa.int64()))

    return computed(text, LONG, kernel, first, second)


def concat(text: str, *terms: Term) -> Term:
    """Return values of any type as one text, leaving out those that are null."""
    return computed(
        text,
        STRING,
        lambda *texts: joined(*(pc.coalesce(part, "") for part in texts)),
        *(to_text(text, term) for term in terms),
    )


def padded(name: str) -> Callable[..., Term]:
    """Return the builder of Arrow's ``utf8_lpad`` or ``utf8_rpad``."""

    def build(text: str, whole: Term, width: Term, fill: Term | None = None) -> Term:
        if not 0 <= width.known <= _WIDEST or (fill and len(fill.known) != 1):
            raise Error(f"in {quote(text)}, give a width from 0 to {_WIDEST:,}, and one character to fill with.")
        return computed(text, STRING, arrow(name, pc.PadOptions(width.known, fill.known if fill else " ")), whole)

    return build


def byte_lengths(texts: pa.Array) -> Integers:
    """Return the length of each text in UTF-8, 0 for null."""
    lengths: Integers = pc.binary_length(texts).fill_null(0).to_numpy().astype(np.int64)
    return lengths


def too_much_added(text: str) -> str:
    """Return the reason for a row whose text would grow past the limit."""
    return f"{quote(text)} would add more than {MOST_BYTES_ADDED:,} bytes."
