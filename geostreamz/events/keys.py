"""Text keys: their hashes, and an index from key to slot."""

import secrets
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.convert.texts import as_text

_EMPTY, _REMOVED = -1, -2
_ROOMY_CELLS = 1 << 18
_MOST_KEPT = 100_000
Hashes = NDArray[np.uint64]
Slots = NDArray[np.int64]

# The shifts and multipliers of the SplitMix64 generator.
_SHIFTS = [np.array(bits, np.uint64) for bits in (30, 27, 31)]
_MULTIPLIERS = [np.array(odd, np.uint64) for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_GOLDEN = np.array(0x9E3779B97F4A7C15, np.uint64)

_HEAD_WORDS = 5  # 40 bytes, enough for a UUID
_HEAD_STARTS = 8 * np.arange(_HEAD_WORDS)[:, None]
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)

# A secret seed keeps a feed from choosing keys that collide. Slots do not depend on it.
_SECRET_SEED = secrets.randbits(64)
_SECRET_WEIGHTS = (np.uint64(secrets.randbits(64) | 1), np.uint64(secrets.randbits(64) | 1))
_last_lookup = threading.local()


SHORT = 15
"""A key of up to this many bytes fits, with its length, in two words."""
_HEAD_MASKS = (
    (255 * (np.arange(16) < np.minimum(np.arange(SHORT + 2), SHORT)[:, None])).astype(np.uint8).view(np.uint64)
)


def with_one_zero(values: pa.Array) -> pa.Array:
    """Return the values with 0 for -0, which equals it but is written differently."""
    return pc.add(values, pa.scalar(0, values.type)) if pa.types.is_floating(values.type) else values


def as_key(values: pa.Array) -> pa.Array:
    """Return texts that are equal where the values are.

    >>> as_key(pa.array([-0.0, 0.0, 1.5])).to_pylist()
    ['0', '0', '1.5']
    """
    return as_text(with_one_zero(values))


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
    if keys.null_count or keys.type not in (pa.string(), pa.large_string()):
        raise TypeError(f"keys are text without nulls, not {keys.type} with {keys.null_count} nulls")
    _, cuts, text = keys.buffers()
    width = np.dtype(np.int32 if keys.type == pa.string() else np.int64)
    offsets = np.frombuffer(cuts, width, len(keys) + 1, keys.offset * width.itemsize).astype(np.int64)
    first, last = int(offsets[0]), int(offsets[-1])
    return offsets - first if first else offsets, np.frombuffer(text or b"", np.uint8)[first:last]


def heads_of(keys: pa.Array) -> tuple[Hashes, Slots]:
    """Return two words for each key, and the rows of the keys that are too long for those to be all of them.

    The words are the key's first `SHORT` bytes, padded with zeros, and then its length, or `SHORT` + 1.
    """
    offsets, text = offsets_and_text(keys)
    starts = offsets[:-1]
    lengths = np.minimum(offsets[1:] - starts, SHORT + 1)
    padded = np.zeros(len(text) + 16, np.uint8)
    padded[: len(text)] = text
    # Of numpy's types of 16 bytes, it copies complex numbers the fastest.
    heads = np.ndarray(len(text) + 1, np.complex128, padded, strides=(1,))[starts].view(np.uint64).reshape(-1, 2)
    heads &= _HEAD_MASKS.take(lengths, axis=0)
    heads.view(np.uint8)[:, SHORT] = lengths
    return heads, np.flatnonzero(lengths > SHORT)


class _Digest(NamedTuple):
    """A column of keys as numbers. Two short keys are equal if their heads are."""

    hashes: Hashes
    heads: Hashes
    long_rows: Slots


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
        return self._find(keys, self._digest(keys))

    def add(self, keys: pa.Array) -> Slots:
        """Return the slot of each key. New keys take freed slots, then new ones, as they first appear."""
        digest = self._digest(keys)
        slots = self._find(keys, digest)
        (rows,) = (slots < 0).nonzero()
        if len(rows):
            new = keys.take(pa.array(rows)).dictionary_encode()
            which = new.indices.to_numpy()
            one_row = np.empty(len(new.dictionary), np.int64)
            one_row[which] = rows
            slots[rows] = self._insert(new.dictionary, digest.hashes[one_row], digest.heads[one_row])[which]
        return slots

    def renew(self, slots: Slots) -> Slots:
        """Give the key in each slot another, and return those. A key that stands here again keeps the last.

        The slots that it leaves still answer `keys`. Remove them before a key is next added.
        """
        new = self._take_slots(len(slots))
        for values in (self._hashes, self._heads, self._cells, self._entries):
            values[new] = values[slots]
        self._table[self._cells[new]] = new
        return new

    def remove(self, slots: Slots) -> None:
        """Forget the keys in these slots. Repeats, free slots and -1 are passed over."""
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

    def _digest(self, keys: pa.Array) -> _Digest:
        """Steps in a row often look up the same ids, so each thread keeps the digest of the last."""
        # The array is kept with its digest, so no other can come to lie at its place in memory.
        place = [buffer.address for buffer in keys.buffers() if buffer is not None], keys.offset, len(keys)
        last: tuple[object, pa.Array, _Digest] | None = getattr(_last_lookup, "kept", None)
        if last and last[0] == place:
            return last[2]
        heads, long_rows = heads_of(keys)
        second = heads[:, 1] * _SECRET_WEIGHTS[1]
        hashes = mix(heads[:, 0] * _SECRET_WEIGHTS[0] + (second ^ second >> np.uint64(32)))
        if len(long_rows):
            hashes[long_rows] = stable_hash(keys if len(long_rows) == len(keys) else keys.take(long_rows), _SECRET_SEED)
        digest = _Digest(hashes, heads, long_rows)
        _last_lookup.kept = (place, keys, digest) if len(keys) <= _MOST_KEPT else None
        return digest

    def _find(self, keys: pa.Array, digest: _Digest) -> Slots:
        hashes = digest.hashes
        slots = self._probe(self._first_cells(hashes), hashes)
        while len(rows := self._mistaken(keys, digest, slots)):
            # Another key has the same hash: go on from its cell.
            onward = self._next_cells(self._cells[slots[rows]].astype(np.int64), hashes[rows])
            slots[rows] = self._probe(onward, hashes[rows])
        return slots

    def _mistaken(self, keys: pa.Array, digest: _Digest, slots: Slots) -> Slots:
        """Return the rows whose slot holds another key."""
        differ = self._heads.take(slots, axis=0) != digest.heads
        if not differ.any() and not len(digest.long_rows):
            return digest.long_rows
        wrong = differ[:, 0] | differ[:, 1]
        if len(rows := digest.long_rows[slots[digest.long_rows] >= 0]):
            asked = keys if len(rows) == len(keys) else keys.take(rows)
            wrong[rows] = pc.not_equal(self.keys(slots[rows]), asked).to_numpy(zero_copy_only=False)
        return np.flatnonzero(wrong & (slots >= 0))

    def _probe(self, cells: Slots, hashes: Hashes) -> Slots:
        """Return the first slot with each hash, from these cells on, or -1."""
        slots = held = self._table.take(cells).astype(np.int64)
        rows = None
        while True:
            other = self._hashes.take(held) != hashes
            (going,) = ((other & (held >= 0)) | (held == _REMOVED)).nonzero()
            if not len(going):
                return slots
            rows = going if rows is None else rows[going]
            hashes = hashes[going]
            cells = self._next_cells(cells[going], hashes)
            slots[rows] = held = self._table.take(cells).astype(np.int64)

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
