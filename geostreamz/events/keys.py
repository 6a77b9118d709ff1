"""Text keys: their hashes, and an index from key to slot."""

import secrets
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.compiled import compiled
from geostreamz.events.convert.texts import as_text

_EMPTY, _REMOVED = -1, -2
_ROOMY_CELLS = 1 << 18
_KEYS_IN_A_BLOCK = 512
_MOST_LONE_KEYS = 50_000
_OFFSET_TYPES: dict[type, np.dtype[Any]] = {pa.StringArray: np.dtype(np.int32), pa.LargeStringArray: np.dtype(np.int64)}
Hashes = NDArray[np.uint64]
Slots = NDArray[np.int64]

# The shifts and multipliers of the SplitMix64 generator.
_SHIFTS = [np.array(bits, np.uint64) for bits in (30, 27, 31)]
_MULTIPLIERS = [np.array(odd, np.uint64) for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_GOLDEN = np.array(0x9E3779B97F4A7C15, np.uint64)

_HEAD_WORDS = 5  # 40 bytes, enough for a UUID
_HEAD_STARTS = 8 * np.arange(_HEAD_WORDS)[:, None]
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)

# A secret weight keeps a feed from choosing keys that collide. Slots do not depend on it.
SECRET_WEIGHT = np.uint64(secrets.randbits(64) | 1)
_SHORT = 15  # a key of up to this many bytes fits, with its length, in two words


def with_one_zero(values: pa.Array) -> pa.Array:
    """Return the values with 0 for -0, which equals it but is written differently."""
    return pc.add(values, pa.scalar(0, values.type)) if pa.types.is_floating(values.type) else values


def as_key(values: pa.Array) -> pa.Array:
    """Return texts that are equal where the values are.

    >>> as_key(pa.array([-0.0, 0.0, 1.5])).to_pylist()
    ['0', '0', '1.5']
    """
    return values if type(values) is pa.StringArray else as_text(with_one_zero(values))


def joined_keys(columns: Sequence[pa.Array]) -> pa.Array:
    """Return one text for each row, which is equal where all the columns are, and null where any is."""
    texts = list(map(as_key, columns))
    if len(texts) == 1:
        return texts[0]
    lengths = [pc.binary_length(text).cast(pa.string()) for text in texts[:-1]]
    return pc.binary_join_element_wise(*lengths, *texts, "/")


def mix(values: Hashes) -> Hashes:
    """Scramble each value, so that every bit depends on all the others. Zero stays zero.

    To combine two hashes, use ``mix(mix(first) + second)``.
    """
    mixed = values >> _SHIFTS[0]
    mixed ^= values
    mixed *= _MULTIPLIERS[0]
    mixed ^= mixed >> _SHIFTS[1]
    mixed *= _MULTIPLIERS[1]
    mixed ^= mixed >> _SHIFTS[2]
    return mixed


def stable_hash(keys: pa.Array, seed: int = 0) -> Hashes:
    """Return a hash of each key, the same for one seed on every machine and in every run. No key may be null.

    A key is cut into little-endian words of eight bytes, the last padded with zeros. Its hash is
    ``mix((length + 1) * GOLDEN + sum(mix(word * weight)))``, with an odd weight for each place. A zero
    word adds nothing, so the heads of all keys can be read as one block, whatever their lengths.
    """
    if not len(keys):
        return np.empty(0, np.uint64)
    offsets, text = offsets_and_text(keys)
    starts = offsets[:-1]
    lengths = offsets[1:] - starts
    padded = np.zeros(len(text) + 8 * _HEAD_WORDS, np.uint8)
    padded[: len(text)] = text
    word_at = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))

    most_words = (int(lengths.max()) + 7) // 8
    head = _HEAD_STARTS[:most_words]
    words = word_at[starts + head]
    words &= _FIRST_BYTES.take(lengths - head, mode="clip")
    words *= _head_weights(seed)[:most_words]
    sums: Hashes = mix(words).sum(axis=0)

    if most_words > _HEAD_WORDS:
        rows = np.flatnonzero(lengths > 8 * _HEAD_WORDS)
        counts = (lengths[rows] + 7) // 8 - _HEAD_WORDS
        firsts = counts.cumsum() - counts
        places = np.arange(counts.sum()) - (firsts - _HEAD_WORDS).repeat(counts)
        words = word_at[starts[rows].repeat(counts) + 8 * places]
        words[firsts + counts - 1] &= _FIRST_BYTES[(lengths[rows] - 1) % 8 + 1]
        sums[rows] += np.add.reduceat(mix(words * _weights(places, seed)), firsts)

    sums += (lengths + 1).view(np.uint64) * _GOLDEN
    return mix(sums)


def _weights(places: Slots, seed: int) -> Hashes:
    return mix((places + 1).view(np.uint64) * _GOLDEN + np.uint64(seed)) | np.uint64(1)


@cache
def _head_weights(seed: int) -> Hashes:
    return _weights(np.arange(_HEAD_WORDS), seed)[:, None]


def offsets_and_text(keys: pa.Array) -> tuple[Slots, NDArray[np.uint8]]:
    """Return the bytes of these keys alone, and the offsets at which they are cut."""
    width = _OFFSET_TYPES.get(type(keys))
    if keys.null_count or width is None:
        raise TypeError(f"keys are text without nulls, not {keys.type} with {keys.null_count} nulls")
    _, cuts, text = keys.buffers()
    offsets = np.frombuffer(cuts, width, len(keys) + 1, keys.offset * width.itemsize).astype(np.int64)
    first, last = offsets.item(0), offsets.item(-1)
    return offsets - first if first else offsets, np.frombuffer(text or b"", np.uint8)[first:last]


def look_up(
    offsets: Slots,
    words: Hashes,
    weight: np.uint64,
    table: NDArray[np.int32],
    heads: Hashes,
    entries: NDArray[np.int32],
    stored_offsets: Slots,
    stored_text: NDArray[np.uint8],
) -> tuple[Slots, Hashes]:
    """Return the slot of each key or -1, and for each that has none, its hash and its head.

    A head is two words: the key's first `_SHORT` bytes, padded with zeros, and its length, or `_SHORT` + 1. `words` has
    the keys' text, and three words more. The rest is of a `KeyIndex`.
    """

    def word_at(start: int, count: int) -> np.uint64:  # eight bytes, of which all but `count` are zeroed
        at, shift = np.uint64(start >> 3), np.uint64((start & 7) << 3)
        word = words[at] >> shift | words[at + np.uint64(1)] << np.uint64(1) << (np.uint64(63) - shift)
        return np.uint64(word if count >= 8 else word & (np.uint64(1) << np.uint64(8 * max(count, 0))) - np.uint64(1))

    def stirred(value: np.uint64) -> np.uint64:
        value *= weight
        return value ^ value >> np.uint64(32)

    text, last_cell, missing = words.view(np.uint8), len(table) - 1, 0
    slots, digests = np.empty(len(offsets) - 1, np.int64), np.empty((len(offsets) - 1, 3), np.uint64)
    block = np.empty((_KEYS_IN_A_BLOCK, 3), np.uint64)
    for begin in range(0, len(slots), _KEYS_IN_A_BLOCK):
        rows = range(np.uint64(begin), np.uint64(min(begin + _KEYS_IN_A_BLOCK, len(slots))))
        for at, row in enumerate(rows):
            start, length = offsets[row], offsets[row + np.uint64(1)] - offsets[row]
            first = word_at(start, length)
            second = word_at(start + 8, min(length, _SHORT) - 8) | np.uint64(min(length, _SHORT + 1)) << np.uint64(56)
            code = stirred(stirred(first) + second)
            if length > _SHORT:
                code += np.uint64(length)
                for place in range(_SHORT, length, 8):
                    code = stirred(code + word_at(start + place, length - place))
            block[at, 0], block[at, 1], block[at, 2] = stirred(code), first, second
        # With no branch on what they get, the fetches of several keys from memory overlap.
        for at, row in enumerate(rows):
            slots[row] = table[block[at, 0] & np.uint64(last_cell)]
        for at, row in enumerate(rows):
            code, first, second, slot = block[at, 0], block[at, 1], block[at, 2], slots[row]
            cell, stride = np.int64(code) & last_cell, np.int64(code) >> 32 | 1
            while slot != _EMPTY:
                if slot >= 0 and heads[slot, 0] == first and heads[slot, 1] == second:
                    if second >> np.uint64(56) <= _SHORT:
                        break
                    start, length = offsets[row], offsets[row + np.uint64(1)] - offsets[row]
                    own, same = stored_offsets[entries[slot]], _SHORT
                    if stored_offsets[entries[slot] + 1] - own == length:
                        while same < length and stored_text[own + same] == text[start + same]:
                            same += 1
                        if same == length:
                            break
                cell = (cell + stride) & last_cell
                slots[row] = slot = table[cell]
            if slot == _EMPTY:
                digests[missing, 0], digests[missing, 1], digests[missing, 2] = code, first, second
                missing += 1
    return slots, digests[:missing]


def compiled_lookup() -> Callable[..., tuple[Slots, Hashes]]:
    """Return `look_up` as machine code, ready to run."""
    return compiled(look_up, "(i8[::1], u8[::1], u8, i4[::1], u8[:, ::1], i4[::1], i8[::1], u1[::1])")


class KeyIndex:
    """An index that gives each text key a small integer, its slot, so that state can be kept in arrays.

    Examples
    --------
    >>> index = KeyIndex()
    >>> index.add(pa.array(["tug", "ferry", "tug"])).tolist()
    [0, 1, 0]
    >>> index.find(pa.array(["ferry", "barge"])).tolist()
    [1, -1]
    """

    def __init__(self) -> None:
        self.capacity = 0
        """One more than the highest slot ever given."""

        # A hash table of slots, probed by double hashing, and never more than a third full.
        self._table = np.full(64, _EMPTY, np.int32)
        self._cells_used = 0

        # By slot. `_entries` is the key's place in `_stored`, or -1 for a free slot.
        self._hashes = np.zeros(16, np.uint64)
        self._heads = np.zeros((16, 2), np.uint64)
        self._cells = np.zeros(16, np.int32)
        self._entries = np.zeros(16, np.int32)

        self._free = np.zeros(16, np.int32)
        self._free_count = 0
        self._lone: dict[str, int] = {}  # the slots of keys that have come alone, until any key loses its slot

        # `_stored` views the filled part of the other two. Removed keys stay until they are full.
        self._offsets = np.zeros(1, np.int64)
        self._text = np.zeros(0, np.uint8)
        self._stored = pa.array([], pa.large_string())

    def __reduce__(self) -> NoReturn:
        raise TypeError("a KeyIndex holds hashes that mean nothing in another process.")

    def __len__(self) -> int:
        return self.capacity - self._free_count

    def slots(self) -> Slots:
        """Return the slots in use, in rising order."""
        return np.flatnonzero(self._entries[: self.capacity] >= 0)

    def keys(self, slots: Slots) -> pa.StringArray:
        """Return the key in each of these slots, which must be in use."""
        return self._keys(slots).cast(pa.string())

    def find(self, keys: pa.Array) -> Slots:
        """Return the slot of each key, or -1 where it has none."""
        return self._look_up(keys)[0]

    def add(self, keys: pa.Array) -> Slots:
        """Return the slot of each key. New keys take freed slots, then new ones, as they first appear."""
        if len(keys) == 1:
            return self._add_lone(keys)
        return self._add(keys)

    def _add_lone(self, key: pa.Array) -> Slots:
        """Do as `add` for one key. Handing it to the compiled loop costs ten times as much as a dict does."""
        if (slot := self._lone.get(text := key[0].as_py())) is None:
            if len(self._lone) >= _MOST_LONE_KEYS:
                self._lone.clear()
            slot = self._lone[text] = self._add(key).item()
        return np.array([slot])

    def _add(self, keys: pa.Array) -> Slots:
        slots, digests = self._look_up(keys)
        if len(digests):
            (rows,) = (slots < 0).nonzero()
            new = (keys if len(rows) == len(keys) else keys.take(pa.array(rows))).dictionary_encode()
            which = new.indices.to_numpy()
            if len(new.dictionary) < len(rows):
                one_row = np.empty(len(new.dictionary), np.int64)
                one_row[which] = np.arange(len(rows))
                digests = digests.take(one_row, axis=0)
            slots[rows] = self._insert(new.dictionary, digests[:, 0], digests[:, 1:])[which]
        return slots

    def renew(self, slots: Slots) -> Slots:
        """Give the key in each slot another, and return those. A key that stands here again keeps the last.

        The slots that it leaves still answer `keys`. Remove them before a key is next added.
        """
        self._lone.clear()
        new = self._take_slots(len(slots))
        for values in (self._hashes, self._heads, self._cells, self._entries):
            values[new] = values.take(slots, axis=0)
        self._table[self._cells[new]] = new
        return new

    def remove(self, slots: Slots) -> None:
        """Forget the keys in these slots. Repeats, free slots and -1 are passed over."""
        self._lone.clear()
        slots = np.sort(np.asarray(slots, np.int64))
        slots = slots[np.diff(slots, prepend=-1) > 0]
        slots = slots[self._entries[: self.capacity][slots] >= 0]
        cells = self._cells[slots]
        self._table[cells[self._table[cells] == slots]] = _REMOVED
        self._entries[slots] = -1
        self._free = _with_room(self._free, self._free_count + len(slots))
        self._free[self._free_count : self._free_count + len(slots)] = slots[::-1]
        self._free_count += len(slots)

    def _keys(self, slots: Slots) -> pa.Array:
        return self._stored.take(pa.array(self._entries[: self.capacity].take(slots)))

    def _first_cells(self, hashes: Hashes) -> Slots:
        return hashes.view(np.int64) & (len(self._table) - 1)

    def _next_cells(self, cells: Slots, hashes: Hashes) -> Slots:
        # An odd stride visits every cell of a table whose size is a power of two.
        return (cells + (hashes.view(np.int64) >> 32 | 1)) & (len(self._table) - 1)

    def _look_up(self, keys: pa.Array) -> tuple[Slots, Hashes]:
        offsets, text = offsets_and_text(keys)
        words = np.empty(len(text) // 8 + 3, np.uint64)
        words.view(np.uint8)[: len(text)] = text
        own = self._table, self._heads, self._entries, self._offsets, self._text
        return compiled_lookup()(offsets, words, SECRET_WEIGHT, *own)

    def _insert(self, keys: pa.Array, hashes: Hashes, heads: Hashes) -> Slots:
        """Give slots to distinct keys that have none."""
        first_entry = self._store(keys)
        if (3 if len(self._table) >= _ROOMY_CELLS else 10) * (self._cells_used + len(keys)) > len(self._table):
            self._rebuild_table(len(keys))
        slots = self._take_slots(len(keys))
        self._hashes[slots], self._heads[slots] = hashes, heads
        self._entries[slots] = np.arange(first_entry, first_entry + len(keys))
        self._place(slots)
        return slots

    def _take_slots(self, count: int) -> Slots:
        reused = min(count, self._free_count)
        self._free_count -= reused
        freed = self._free[self._free_count : self._free_count + reused][::-1]
        fresh = np.arange(self.capacity, self.capacity + count - reused)
        self.capacity += len(fresh)
        self._hashes = _with_room(self._hashes, self.capacity)
        self._heads = _with_room(self._heads, self.capacity)
        self._cells = _with_room(self._cells, self.capacity)
        self._entries = _with_room(self._entries, self.capacity)
        return np.concatenate([freed, fresh])

    def _rebuild_table(self, coming: int) -> None:
        # At most a quarter full, so that many keys can come before the next rebuild.
        # While that costs little memory it is emptier still, and then few keys need a second probe.
        count = len(self) + coming
        least = max(4 * count, min(16 * count, _ROOMY_CELLS), self.capacity, 64)
        self._table = np.full(1 << (least - 1).bit_length(), _EMPTY, np.int32)
        self._cells_used = 0
        self._place(self.slots())

    def _place(self, slots: Slots) -> None:
        self._cells_used += len(slots)
        cells = self._first_cells(self._hashes[slots])
        while True:
            # Of the slots that want one vacant cell, one is written last and keeps it.
            vacant = self._table[cells] < 0
            self._table[cells[vacant]] = slots[vacant]
            self._cells[slots] = cells
            (lost,) = (self._table[cells] != slots).nonzero()
            if not len(lost):
                return
            slots = slots[lost]
            cells = self._next_cells(cells[lost], self._hashes[slots])

    def _store(self, keys: pa.Array) -> int:
        """Keep the text of these keys, and return the entry of the first."""
        offsets, text = offsets_and_text(keys)
        count = len(self._stored)
        if count + len(keys) >= len(self._offsets) or self._offsets[count] + len(text) > len(self._text):
            self._repack(len(keys), len(text))
        return self._append(offsets, text)

    def _append(self, offsets: Slots, text: NDArray[np.uint8]) -> int:
        first = len(self._stored)
        start = int(self._offsets[first])
        self._offsets[first : first + len(offsets)] = offsets + start
        self._text[start : start + len(text)] = text
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._text)]
        self._stored = pa.Array.from_buffers(pa.large_string(), first + len(offsets) - 1, buffers)
        return first

    def _repack(self, coming: int, coming_bytes: int) -> None:
        """Move the keys in use to new buffers, with spare room in proportion to the cost of moving."""
        slots = self.slots()
        offsets, text = offsets_and_text(self._keys(slots))
        spare_bytes = (len(text) + coming_bytes + 8 * self.capacity) // 4 + 1024
        self._offsets = np.zeros(len(offsets) + coming + spare_bytes // 16, np.int64)
        self._text = np.empty(len(text) + coming_bytes + spare_bytes, np.uint8)
        self._stored = self._stored[:0]
        self._append(offsets, text)
        self._entries[slots] = np.arange(len(slots))


def _with_room(values: NDArray[np.generic], count: int) -> NDArray[Any]:
    if count <= len(values):
        return values
    grown = np.zeros((count + count // 8, *values.shape[1:]), values.dtype)
    grown[: len(values)] = values
    return grown
