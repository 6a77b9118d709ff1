"""What can be told from the bytes of JSON Lines, several times as fast as by parsing them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from geostreamz.events.batch import Integers
from geostreamz.formats.decode.files import LONGEST_RECORD, is_utf8, shown

_LONGEST_VALUE = 40  # bytes, with room for a time in nanoseconds and its zone
_LINE_END, _OPEN, _CLOSE, _QUOTE, _COLON, _COMMA, _SPACE = b'\n{}":, '


@dataclass(frozen=True)
class ObjectLines:
    """A block of lines, each of which is an object if it is JSON at all."""

    block: bytes
    starts: Integers

    @classmethod
    def of(cls, block: bytes) -> "ObjectLines | None":
        """Return the lines of a block, if every one is text between braces."""
        if b"\r" in block and b"\r" in (block := block.replace(b"\r\n", b"\n")):
            return None
        if not block.startswith(b"{") or len(block) > LONGEST_RECORD or not is_utf8(block):
            return None
        codes = np.frombuffer(block, np.uint8, len(block) - block.endswith(b"\n"))
        breaks = np.flatnonzero(codes[:-1] == _LINE_END)
        # Within one JSON value, "{" never follows "}". So these line breaks all lie between records.
        if codes[-1] != _CLOSE or (codes[breaks - 1] != _CLOSE).any() or (codes[breaks + 1] != _OPEN).any():
            return None
        return cls(block, np.append(0, breaks + 1))

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.block.splitlines()

    def record(self, row: int) -> str:
        """Return a line as a reject shows it."""
        return shown(self._lines[row])

    def member(self, key: str) -> pa.Array | None:
        """Return each object's value for a key, if all are short texts or all are numbers, and nothing is in doubt.

        The rest of a line is not checked, so one that is not JSON may have a value too.

        Examples
        --------
        >>> ObjectLines.of(b'{"a":1,"t":"x"}\\n{"t": "yz"}').member("t").to_pylist()
        ['x', 'yz']
        """
        quoted = f'"{key}"'.encode()
        # With no escapes, a key has one spelling, and a text ends at the next quote.
        if b"\\" in self.block or not key.isidentifier():
            return None
        codes = np.frombuffer(self.block + bytes(len(quoted) + _LONGEST_VALUE + 3), np.uint8)
        keys = np.flatnonzero((codes[:-1] == _QUOTE) & (codes[1:] == quoted[1]))
        for offset in range(2, len(quoted)):
            keys = keys[codes[offset:][keys] == quoted[offset]]
        if len(keys) != len(self) or (codes[keys + len(quoted)] != _COLON).any():
            return None
        # Each key must come before the next brace in its line, or it may be of an inner object.
        inner = codes == _OPEN
        inner[self.starts] = False
        braces = np.flatnonzero(inner)
        if (keys < self.starts).any() or (keys[:-1] > self.starts[1:]).any():
            return None
        if (braces < keys[np.searchsorted(self.starts, braces) - 1]).any():
            return None
        values = keys + len(quoted) + 1
        values += codes[values] == _SPACE
        if (codes[values] == _QUOTE).all():
            return _texts(codes, values + 1, lambda following: following == _QUOTE)
        numbers = _texts(codes, values, lambda following: (following == _COMMA) | (following == _CLOSE))
        try:
            return numbers and numbers.cast(pa.float64())
        except pa.ArrowInvalid:
            return None


def _texts(codes: np.ndarray, starts: Integers, is_end: Callable[[np.ndarray], np.ndarray]) -> pa.Array | None:
    """Return the text from each start up to the first byte that ends it, if that is near and before the next."""
    ends = starts + is_end(sliding_window_view(codes, _LONGEST_VALUE)[starts]).argmax(axis=1)
    if not is_end(codes[ends]).all() or (ends[:-1] > starts[1:]).any():
        return None
    offsets = np.stack([starts, ends], axis=1, dtype=np.int32)
    with_gaps = pa.StringArray.from_buffers(offsets.size - 1, pa.py_buffer(offsets), pa.py_buffer(codes))
    return with_gaps.take(np.arange(0, offsets.size, 2))
