"""The payloads of AIS messages to columns, by the layouts of ITU-R M.1371."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.compiled import compiled
from geostreamz.events.problems import Problems

_Layout = Mapping[str, tuple[int, ...]]
"""For each value, its first bit and its width. A number may add its divisor, and its least and greatest known codes."""

_NUMBERS = ("lon", "lat", "speed", "course", "heading", "turn", "altitude", "status", "imo", "ship_type", "draught")
_NUMBERS += ("length", "to_stern", "width", "to_starboard")  # type: ignore[assignment]
_TEXTS = ("name", "more_name", "callsign", "destination")
_LEAST_BITS = {**dict.fromkeys([1, 2, 3, 4, 9, 11, 18], 148), 5: 420, 19: 301, 21: 270, 24: 160, 27: 94}
_LAST_TYPE = 28
_PART_B, _PART_B_OF_A_TENDER = 64, 65  # the layouts of type 24 other than its part A
_LONGEST_TEXT = 20


def _position(bit: int) -> _Layout:
    return {"lon": (bit, 28, 600_000, -(2**27), 2**27), "lat": (bit + 28, 27, 600_000, -(2**26), 2**26)}


def _motion(bit: int) -> _Layout:
    course = {"course": (bit + 66, 12, 10, 0, 3599), "heading": (bit + 78, 9, 1, 0, 359)}
    return {"speed": (bit, 10, 10, 0, 1022), **_position(bit + 11), **course}


def _size(bit: int) -> _Layout:
    return {"length": (bit, 9), "to_stern": (bit + 9, 9), "width": (bit + 18, 6), "to_starboard": (bit + 24, 6)}


def _ship_type(bit: int) -> _Layout:
    return {"ship_type": (bit, 8, 1, 1, 255)}


# The position in a binary message may be that of a port or a weather station, so it is not read.
_LAYOUTS: dict[int, _Layout] = {
    **dict.fromkeys([1, 2, 3], {"status": (38, 4, 1, 0, 14), "turn": (42, 8, 1, -126, 126), **_motion(50)}),  # noqa: RUF024
    **dict.fromkeys([4, 11], _position(79)),
    5: {"imo": (40, 30, 1, 1, 2**30), "callsign": (70, 42), "name": (112, 120), **_ship_type(232), **_size(240)}
    | {"draught": (294, 8, 10, 1, 255), "destination": (302, 120)},
    9: {"altitude": (38, 12, 1, 0, 4094), "speed": (50, 10, 1, 0, 1022), **_position(61)}
    | {"course": (116, 12, 10, 0, 3599)},
    18: _motion(46),
    19: {**_motion(46), "name": (143, 120), **_ship_type(263), **_size(271)},
    21: {"name": (43, 120), **_position(164), **_size(219), "more_name": (272, 88)},
    24: {"name": (40, 120)},
    27: {"status": (40, 4, 1, 0, 14), "lon": (44, 18, 600, -(2**17), 2**17), "lat": (62, 17, 600, -(2**16), 2**16)}
    | {"speed": (79, 6, 1, 0, 62), "course": (85, 9, 1, 0, 359)},
    _PART_B: {**_ship_type(40), "callsign": (90, 42), **_size(132)},
    _PART_B_OF_A_TENDER: {**_ship_type(40), "callsign": (90, 42)},
}
_TABLE = np.zeros((_PART_B_OF_A_TENDER + 1, len(_NUMBERS) + len(_TEXTS), 5), np.int64)
for _number, _layout in _LAYOUTS.items():
    for _name, _place in _layout.items():
        _TABLE[_number, (*_NUMBERS, *_TEXTS).index(_name)] = (*_place, 1, 0, 2**30)[:5]
_LEAST = np.array([_LEAST_BITS.get(kind, 38) if 0 < kind <= _LAST_TYPE else 2**30 for kind in range(64)])


def decode_payloads(payloads: pa.Array, fill_bits: Any) -> tuple[dict[str, pa.Array], Problems]:
    """Return what each message says of its sender, and those that cannot be decoded. An absent column is all null.

    >>> columns, _ = decode_payloads(pa.array(["15M67FC000G?ufbE`FepT@3n00Sa"]), np.zeros(1, np.int64))
    >>> [columns[name][0].as_py() for name in ("id", "lon", "lat")]
    ['366053209', -122.341618, 37.802118]
    """
    count = len(payloads)
    offsets = np.frombuffer(payloads.buffers()[1], np.int32, count + 1, 4 * payloads.offset).astype(np.int64)
    codes, bits = np.frombuffer(payloads.buffers()[2].to_pybytes(), np.uint8), 6 * np.diff(offsets)
    heads, numbers = np.zeros((3, count), np.int64), np.full((len(_NUMBERS), count), np.nan)
    letters, ends = (
        np.empty((len(_TEXTS), count * _LONGEST_TEXT), np.uint8),
        np.zeros((len(_TEXTS), count + 1), np.int32),
    )
    compiled(_read_payloads)(codes, offsets, bits - fill_bits, _TABLE, heads, numbers, letters, ends)

    kinds, ids, parts = heads
    values = dict(zip(_NUMBERS, numbers, strict=True))
    numbers[:2] = np.where((values["lon"] == 181) | (values["lat"] == 91), np.nan, numbers[:2])
    values["turn"] = np.copysign(np.round((values["turn"] / 4.733) ** 2), values["turn"])
    for name, other in (("length", "to_stern"), ("width", "to_starboard")):
        total = values[name] + np.nan_to_num(values.pop(other))
        values[name] = np.where(total > 0, total, np.nan)
    columns = {name: pa.array(own, from_pandas=True) for name, own in values.items() if not np.isnan(own).all()}
    for name, own, text_ends in zip(_TEXTS, letters, ends, strict=True):
        if text_ends[-1]:
            valid = pa.array(text_ends[1:] > text_ends[:-1]).buffers()[1]
            text = pa.py_buffer(own[: text_ends[-1]].copy())
            columns[name] = pa.StringArray.from_buffers(count, pa.py_buffer(text_ends), text, valid)
    if (more := columns.pop("more_name", None)) and "name" in columns:
        columns["name"] = pc.binary_join_element_wise(columns["name"], more.fill_null(""), "")
    columns |= {"id": pc.ascii_lpad(pa.array(ids).cast(pa.string()), 9, "0"), "message_type": pa.array(kinds)}

    unsound = np.flatnonzero((bits < _LEAST[kinds]) | ((kinds == 24) & (parts > 1)))
    return columns, Problems(unsound, [_why(kinds[row], bits[row]) for row in unsound])


def _why(kind: int, bits: int) -> str:
    if kind > _LAST_TYPE:
        return f"the AIS message cannot be decoded: there is no type {kind}."
    if bits >= _LEAST[kind]:
        return "the AIS message cannot be decoded: type 24 has only the parts A and B."
    return f"the AIS message has the type {kind} and {bits} bits, which do not make a whole message."


def _read_payloads(
    codes: Any, offsets: Any, lengths: Any, table: Any, heads: Any, numbers: Any, letters: Any, ends: Any
) -> None:
    """Fill in each message's type, sender and part, and the numbers and texts that its layout in `table` has."""

    def bits(row: int, first: int, width: int) -> int:
        value: Any = 0
        stop = min(first + width, lengths[row])
        if stop <= first:
            return 0
        for at in range(first // 6, (stop + 5) // 6):
            code = np.int64(codes[offsets[row] + at])
            value = value << 6 | (0 if code < 48 or code > 119 else code - (56 if code > 88 else 48))
        return int(value >> (-stop % 6) & (1 << stop - first) - 1)

    for row in range(len(lengths)):
        head = bits(row, 0, 40) << max(0, 40 - lengths[row])
        layout, sender, part = head >> 34, head >> 2 & 2**30 - 1, head & 3
        heads[0, row], heads[1, row], heads[2, row] = layout, sender, part
        if layout == 24 and part:
            layout = _PART_B_OF_A_TENDER if sender // 10**7 == 98 else _PART_B
        for field in range(len(numbers)):
            first, width = table[layout, field, 0], table[layout, field, 1]
            if width and first < lengths[row]:
                value, divisor, least = bits(row, first, width), table[layout, field, 2], table[layout, field, 3]
                if least < 0 and value >> width - 1:
                    value -= 1 << width
                if least <= value <= table[layout, field, 4]:  # to six decimals, which is a tenth of a metre
                    numbers[field, row] = (2_000_000 * value + divisor) // (2 * divisor) / 1e6
        for text in range(len(letters)):
            first, width = table[layout, len(numbers) + text, 0], table[layout, len(numbers) + text, 1]
            start = end = np.int64(ends[text, row])
            for bit in range(first, min(first + width, lengths[row]), 6):
                value = bits(row, bit, 6)
                if end > start or value != 32:
                    letters[text, end] = value + 64 if value < 32 else value
                    end += 1
            for padding in (64, 32):  # "@", and then spaces
                while end > start and letters[text, end - 1] == padding:
                    end -= 1
            ends[text, row + 1] = end
