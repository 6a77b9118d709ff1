"""Small operations on Arrow columns that every conversion needs."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.problems import NO_PROBLEMS, Problems

Flags = NDArray[np.bool_]
Converted = tuple[pa.Array, Problems]

MOST_NESTING = 64
"""How deep lists, objects and geometry collections may lie within one another."""
_LONGEST_QUOTE = 80
_UNCHECKED = pc.TakeOptions(boundscheck=False)
_STRINGS = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')


def is_too_deep(text: str) -> bool:
    """Tell whether the brackets of JSON or WKT are nested past the limit."""
    codes = np.frombuffer(_STRINGS.sub("", text).encode(errors="replace"), np.uint8)
    steps = np.isin(codes, list(b"([{")).astype(np.int8) - np.isin(codes, list(b")]}"))
    return bool(steps.cumsum().max(initial=0) > MOST_NESTING)


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the values in the one Arrow layout that we use for their kind. NaN becomes null."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    kind = values.type
    if kind == pa.string():
        return values
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return pa.array([uuid and str(uuid) for uuid in values.to_pylist()], pa.string())
        return plain(values.storage)
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary).take(values.indices)
    if kind in (pa.large_string(), pa.string_view()):
        return values.cast(pa.string())
    if kind in (pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return values.cast(pa.binary())
    if pa.types.is_floating(kind):
        values = values.cast(pa.float32()) if kind == pa.float16() else values
        return values if are_finite(values) else null_where(values, flags(pc.is_nan(values)))
    return values


def are_finite(numbers: pa.Array) -> bool:
    """Tell whether no number is NaN or infinite. Where there is no null, numpy looks faster than Arrow."""
    return not pc.is_finite(numbers).false_count if numbers.null_count else bool(np.isfinite(numbers.to_numpy()).all())


def is_list(kind: pa.DataType) -> bool:
    """Tell whether a type is any of Arrow's lists."""
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    ) and not pa.types.is_map(kind)


def flags(booleans: pa.Array) -> Flags:
    """Return Arrow booleans as numpy's, with false for null."""
    filled = booleans.fill_null(False) if booleans.null_count else booleans
    found: Flags = filled.to_numpy(zero_copy_only=False)
    return found


def matching(texts: pa.Array, pattern: str) -> Flags:
    """Mark the texts in which an RE2 pattern is found."""
    return flags(pc.match_substring_regex(texts, pattern))


def _bytes_of(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Return the bytes of a column of text, and the offsets between which each of its values lies."""
    _, offsets, data = texts.buffers()
    if not len(texts) or not data:
        return np.zeros(0, np.uint8), np.zeros(len(texts) + 1, np.int32)
    return np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)


def may_hold(texts: pa.Array, wanted: bytes) -> bool:
    """Return false if no text has any of these bytes. That is far quicker to learn than which texts do."""
    codes, offsets = _bytes_of(texts)
    data = codes[offsets[0] : offsets[-1]].tobytes()
    return any(code in data for code in wanted)


def may_start_with(texts: pa.Array, wanted: bytes) -> bool:
    """Return false if no text starts with any of these bytes."""
    codes, offsets = _bytes_of(texts)
    firsts = codes.take(offsets[:-1], mode="clip").tobytes() if len(codes) else b""
    return len(firsts.translate(None, wanted)) < len(firsts)


def may_be_padded(texts: pa.Array) -> bool:
    """Return false if no text starts or ends with a space."""
    codes, offsets = _bytes_of(texts)
    return len(codes) > 0 and b" " in codes.take(np.append(offsets[:-1], offsets[1:] - 1), mode="clip").tobytes()


def taken(values: Any, rows: pa.Array) -> Any:
    """Return these rows of a column or a batch. Nothing checks that they exist."""
    return pc.call_function("take", [values, rows], _UNCHECKED)


def marks_if_any(marks: Flags) -> Flags | None:
    """Return a mask for Arrow, which is much quicker with none than with one that marks nothing."""
    return marks if np.count_nonzero(marks) else None


def null_where(values: pa.Array, marked: Flags) -> pa.Array:
    """Return the values with null in the marked rows."""
    if not marked.any():
        return values
    return values.take(pa.array(np.arange(len(values)), mask=marked))


def empty_as_null(texts: pa.Array) -> pa.Array:
    """Return the texts with null for each empty one."""
    offsets = _bytes_of(texts)[1]
    empty = offsets[1:] == offsets[:-1]
    return null_where(texts, empty & flags(texts.is_valid()) if texts.null_count else empty)


def trimmed(texts: pa.Array) -> pa.Array:
    """Return the texts without surrounding spaces, and null where nothing is left."""
    return empty_as_null(pc.utf8_trim_whitespace(texts))


def joined(*parts: pa.Array | str) -> pa.Array:
    """Join columns of text and fixed texts, row by row. A null part makes the row null."""
    return pc.binary_join_element_wise(*parts, "")


def lists_of(items: pa.Array, lengths: NDArray[np.integer], missing: Flags) -> pa.Array:
    """Cut `items` into consecutive lists of these lengths."""
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32))
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array(missing, pa.bool_()))


def list_lengths(lists: pa.Array) -> NDArray[np.integer]:
    """Return the length of each list, 0 for null."""
    lengths: NDArray[np.integer] = pc.list_value_length(lists).fill_null(0).to_numpy()
    return lengths


def quoted(value: Any) -> str:
    """Return a value as a message shows it."""
    try:
        text = repr(value) if isinstance(value, str | bytes) else str(value)
    except (RecursionError, ValueError):
        return f"a very large {type(value).__name__}"
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def lost(source: pa.Array, result: pa.Array, why: Callable[[Any], str]) -> Problems:
    """Return a problem for each row that has a value in `source` and none in `result`."""
    if source.null_count == result.null_count:
        return NO_PROBLEMS
    rows = np.flatnonzero(flags(pc.and_(source.is_valid(), result.is_null())))
    try:
        values = source.take(rows).to_pylist()
    except (OverflowError, ValueError):  # a date that Python cannot hold
        values = [scalar.value for scalar in source.take(rows)]
    return Problems(rows, [f"{quoted(value)} {why(value)}" for value in values])


def merged(parts: Sequence[tuple[NDArray[np.int64], Converted]], count: int, kind: pa.DataType) -> Converted:
    """Put separately converted rows back in their places. Rows in no part are null."""
    if not parts:
        return pa.nulls(count, kind), NO_PROBLEMS
    places = np.full(count, -1)
    rows = np.concatenate([rows for rows, _ in parts])
    places[rows] = np.arange(len(rows))
    values = pa.concat_arrays([values for _, (values, _) in parts]).take(pa.array(places, mask=places < 0))
    return values, Problems.first_of(Problems(rows[found.rows], found.reasons) for rows, (_, found) in parts)


def without(values: pa.Array, problems: Problems) -> Converted:
    """Return the values with null in each row that has a problem, and the problems."""
    wrong = np.zeros(len(values), bool)
    wrong[problems.rows] = True
    return null_where(values, wrong), problems


def as_lists(items: Converted, lengths: NDArray[np.integer], missing: Flags) -> Converted:
    """Gather converted items into lists. A bad item is a problem of its list."""
    values, found = items
    owners = np.searchsorted(np.cumsum(lengths), found.rows, side="right")
    rows, first = np.unique(owners, return_index=True)
    return without(lists_of(values, lengths, missing), Problems(rows, [found.reasons[at] for at in first]))


def as_groups(members: dict[str, Converted], missing: Flags) -> Converted:
    """Gather converted members into groups. A bad member is a problem of its group."""
    groups = pa.StructArray.from_arrays(
        [values for values, _ in members.values()], list(members), mask=pa.array(missing, pa.bool_())
    )
    return without(groups, Problems.first_of(found.prefixed(f"{name}: ") for name, (_, found) in members.items()))
