"""Random numbers that depend only on a seed, the place that asks, and the event's number."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.batch import Floats
from geostreamz.events.keys import Hashes, mix

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_UUID_LENGTH = 36
_UUID_DIGITS = np.delete(np.arange(_UUID_LENGTH), [8, 13, 18, 23])


class RandomStream:
    """A stream of random numbers, in which the value for any number can be had without those before it."""

    def __init__(self, seed: int, site: str) -> None:
        digest = hashlib.blake2b(f"{seed} {site}".encode(errors="backslashreplace"), digest_size=16).digest()
        self._keys = np.frombuffer(digest, "<u8")

    def bits(self, numbers: NDArray[Any], part: int = 0) -> Hashes:
        """Return 64 bits for each number. Each `part` gives others."""
        return mix(mix(numbers.view(np.uint64) * _GOLDEN + self._keys[0]) + (self._keys[1:] + np.uint64(part)))

    def uniform(self, numbers: NDArray[Any], part: int = 0) -> Floats:
        """Return doubles from 0 up to, but not including, 1."""
        return np.asarray((self.bits(numbers, part) >> np.uint64(11)).view(np.int64) * 2.0**-53, np.float64)

    def normal(self, numbers: NDArray[Any], part: int = 0) -> Floats:
        """Return standard normal doubles, by Box and Muller's method."""
        # Arrow calls the C library. numpy's last digit depends on the processor.
        radius = np.sqrt(-2 * pc.ln(1 - self.uniform(numbers, 2 * part)).to_numpy())
        values: Floats = radius * pc.cos(2 * np.pi * self.uniform(numbers, 2 * part + 1)).to_numpy()
        return values

    def uuids(self, numbers: NDArray[Any]) -> pa.Array:
        """Return UUIDs of version 4, as text."""
        octets = np.stack([self.bits(numbers), self.bits(numbers, 1)], axis=1).astype("<u8").view(np.uint8)
        octets[:, 6] = octets[:, 6] & 0x0F | 0x40
        octets[:, 8] = octets[:, 8] & 0x3F | 0x80
        text = np.full((len(numbers), _UUID_LENGTH), ord("-"), np.uint8)
        text[:, _UUID_DIGITS[::2]], text[:, _UUID_DIGITS[1::2]] = _HEX[octets >> 4], _HEX[octets & 15]
        offsets = np.arange(len(numbers) + 1, dtype=np.int32) * _UUID_LENGTH
        return pa.StringArray.from_buffers(len(numbers), pa.py_buffer(offsets), pa.py_buffer(text))
