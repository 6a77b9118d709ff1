"""Long runs of sibling elements to columns, with no Python for each element.

A run is split into its values and its markup. Elements with the same markup have one *shape*. Each shape is parsed and
made a record in the usual way, with stand-ins for its values, which then show where each field's value is.
"""

import re
import secrets
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Integers
from geostreamz.events.columns import flags, matching, may_hold
from geostreamz.formats.decode.chunks import RawColumns, raw_values
from geostreamz.formats.decode.encodings import is_utf8
from geostreamz.formats.decode.parts import texts_between

_OPEN, _CLOSE, _QUOTE, _SLASH = b'<>"/'
_HIDDEN = {b"\x01": b'"', b"\x02": b">"}  # in a shape, the mark before a value
_STAND_IN = secrets.token_hex(8)
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&amp;": "&"}
_ELEMENTS_TO_A_SHAPE = 10  # at least, or nothing is gained


@dataclass(frozen=True)
class ElementRun:
    """A run of consecutive elements, and the text between them."""

    block: bytes
    starts: Integers
    ends: Integers
    shapes: list[bytes]
    shape_numbers: Integers
    values: pa.Array
    first_values: Integers

    @classmethod
    def at_start_of(cls, block: bytes) -> "ElementRun | None":
        """Return the whole elements that begin a block of UTF-8, up to any comment or the like, if they are plain."""
        for mark in b"!", b"?":
            block = block.partition(b"<" + mark)[0] if mark in block else block
        block = block[: block.rfind(b">") + 1]
        codes = np.frombuffer(block, np.uint8)
        marks = np.flatnonzero((codes | 2 == _CLOSE) | (codes == _QUOTE))
        angles = np.flatnonzero(is_angle := codes[marks] != _QUOTE)
        opens, closes = marks[angles[::2]], marks[angles[1::2]]
        if (codes[opens] != _OPEN).any() or (codes[closes] != _CLOSE).any() or not _has_only_characters(block):
            return None
        is_closing = codes[opens + 1] == _SLASH
        depths = np.where(is_closing, -1, codes[closes - 1] != _SLASH).cumsum()
        lasts = np.flatnonzero(depths == 0)
        if not len(lasts) or (depths < 0).any() or ((angles[1::2] - angles[::2]) % 2 == 0).any():
            return None
        starts, ends = opens[np.append(0, lasts[:-1] + 1)], closes[lasts] + 1

        is_cut = ~is_angle & np.logical_xor.accumulate(is_angle)  # the quotes within tags
        gaps = np.flatnonzero(opens[1:] > closes[:-1] + 1)
        gaps = gaps[~flags(pc.utf8_is_space(texts_between(block, closes[gaps] + 1, opens[gaps + 1])))]
        is_cut[angles[2 * gaps + 1]] = is_cut[angles[2 * gaps + 2]] = True
        cuts = marks[: angles[2 * lasts[-1] + 1]][is_cut[: angles[2 * lasts[-1] + 1]]]
        befores, afters = cuts[::2], cuts[1::2]
        is_text = codes[befores] == _CLOSE
        values = _as_parsed(texts_between(block, befores + 1, afters), is_text)

        (marked := codes.copy())[befores] = is_text + 1
        markup = texts_between(marked, np.append(starts[0], afters), np.append(befores + 1, ends[-1]))
        first_values = np.searchsorted(befores, bounds := np.append(starts, ends[-1]))
        offsets = (bounds - starts[0] - np.append(0, (afters - befores - 1).cumsum())[first_values]).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), markup.buffers()[2]]
        encoded = pa.Array.from_buffers(pa.binary(), len(starts), buffers).dictionary_encode()
        if values is None or len(encoded.dictionary) * _ELEMENTS_TO_A_SHAPE > len(starts):
            return None
        shapes = list(map(_with_stand_ins, encoded.dictionary.to_pylist()))
        if any(b"'" in shape or b"xmlns" in shape for shape in shapes):
            return None
        return cls(block[: ends[-1]], starts, ends, shapes, encoded.indices.to_numpy(), values, first_values[:-1])

    def filled(self, raw: RawColumns) -> RawColumns | None:
        """Return the run's records, given those of its shapes, if each value is a stand-in or is the same for all."""
        columns = {name: self._column(raw_values(column)) for name, column in raw.columns.items()}
        if raw.refused or any(column is None for column in columns.values()):
            return None
        return replace(raw, columns=columns, positions=np.arange(1, len(self.starts) + 1), record=self._text)

    def _text(self, row: int) -> str:
        return self.block[self.starts[row] : self.ends[row]].decode()

    def _column(self, cells: list[Any]) -> pa.Array | None:
        given = [cell for cell in cells if cell is not None]
        if not all(isinstance(cell, str | int) for cell in given):
            return None
        if not any(_STAND_IN in str(cell) for cell in given):
            return pa.array(cells).take(self.shape_numbers) if len(set(map(type, given))) < 2 else None
        if not all(re.fullmatch(f"{_STAND_IN}_[0-9]+", str(cell)) for cell in given):
            return None
        places = np.array([-1 if cell is None else int(cell.rpartition("_")[2]) for cell in cells])[self.shape_numbers]
        return self.values.take(pa.array(self.first_values + places, mask=places < 0))


def _has_only_characters(block: bytes) -> bool:
    """Tell whether a block has none of the characters that XML forbids."""
    codes = np.frombuffer(block, np.uint8)
    if codes[codes < 32].tobytes().translate(None, b"\t\n\r"):
        return False
    return block.isascii() or (is_utf8(block) and b"\xef\xbf\xbe" not in block and b"\xef\xbf\xbf" not in block)


def _as_parsed(values: pa.Array, is_text: Any) -> pa.Array | None:
    """Return values as a parser gives them, if that takes no more than trimming and the five usual entities."""
    if is_text.any():
        trimmed = pc.utf8_trim_whitespace(values)
        values = trimmed if is_text.all() else pc.if_else(is_text, trimmed, values)
    if not may_hold(values, b"&\t\n\r"):
        return values
    if matching(pc.replace_substring_regex(values, "|".join(_ENTITIES), ""), r"[&\t\n\r]").any():
        return None
    for entity, character in _ENTITIES.items():
        values = pc.replace_substring(values, entity, character)
    return values


def _with_stand_ins(shape: bytes) -> bytes:
    places = count()
    return re.sub(b"[\x01\x02]", lambda mark: _HIDDEN[mark[0]] + f"{_STAND_IN}_{next(places)}".encode(), shape)
