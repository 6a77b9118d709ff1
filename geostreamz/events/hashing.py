"""Hashes of text, over Arrow's buffers."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Slots = NDArray[np.int64]

# The shifts and multipliers of the SplitMix64 generator.
_SHIFTS = [np.array(bits, np.uint64) for bits in (30, 27, 31)]
_MULTIPLIERS = [np.array(odd, np.uint64) for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_GOLDEN = np.array(0x9E3779B97F4A7C15, np.uint64)

_HEAD_WORDS = 5  # 40 bytes, enough for a UUID
_HEAD_STARTS = 8 * np.arange(_HEAD_WORDS)[:, None]
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)


SHORT = 15
"""A key of up to this many bytes fits, with its length, in two words."""
_HEAD_MASKS = (
    (255 * (np.arange(16) < np.minimum(np.arange(SHORT + 2), SHORT)[:, None])).astype(np.uint8).view(np.uint64)
)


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


class TextHash:
    """One of a family of hashes of text, chosen by a seed.

    A key is cut into little-endian words of eight bytes, the last padded with zeros. Its hash is
    ``mix((length + 1) * GOLDEN + sum(mix(word * weight)))``, with an odd weight for each place. A zero
    word adds nothing, so the heads of all keys can be read as one block, whatever their lengths.
    """

    def __init__(self, seed: int) -> None:
        self._seed = np.uint64(seed)
        self._head_weights = self._weights(np.arange(_HEAD_WORDS))[:, None]

    def _weights(self, places: Slots) -> Hashes:
        return mix((places + 1).view(np.uint64) * _GOLDEN + self._seed) | np.uint64(1)

    def __call__(self, keys: pa.Array) -> Hashes:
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
        words *= self._head_weights[:most_words]
        sums: Hashes = mix(words).sum(axis=0)

        if most_words > _HEAD_WORDS:
            rows = np.flatnonzero(lengths > 8 * _HEAD_WORDS)
            counts = (lengths[rows] + 7) // 8 - _HEAD_WORDS
            firsts = counts.cumsum() - counts
            places = np.arange(counts.sum()) - (firsts - _HEAD_WORDS).repeat(counts)
            words = word_at[starts[rows].repeat(counts) + 8 * places]
            words[firsts + counts - 1] &= _FIRST_BYTES[(lengths[rows] - 1) % 8 + 1]
            sums[rows] += np.add.reduceat(mix(words * self._weights(places)), firsts)

        sums += (lengths + 1).view(np.uint64) * _GOLDEN
        return mix(sums)


_STABLE = TextHash(0)


def stable_hash(keys: pa.Array) -> Hashes:
    """Return a hash of each key, the same on every machine and in every run. No key may be null."""
    return _STABLE(keys)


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
