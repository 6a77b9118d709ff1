"""Finds the AIS messages of a block that are sound and whose parts stand together, as nearly all do."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.compiled import compiled
from geostreamz.events.batch import Integers
from geostreamz.events.columns import empty_as_null, flags
from geostreamz.events.field import DATE
from geostreamz.formats.decode.parts import texts_between
from geostreamz.formats.nmea.ais import MESSAGES
from geostreamz.formats.nmea.sentences import LONGEST_LINE, stamp_time

# What is noted of each line. A span takes two places, and marks are hashes.
_KIND, _LINE, _PAYLOAD, _STAMP, _SOURCE = 0, 1, 3, 5, 7
_TOTAL, _NUMBER, _FILL, _TIME, _HEADER_MARK, _SOURCE_MARK, _GROUP_MARK, _NOTES = range(9, 17)
_VDM, _VDO, _PGHP = 1, 2, 3
_LINE_FEED, _RETURN, _SPACE, _BANG, _DOLLAR, _STAR, _COMMA, _DASH, _ZERO, _COLON, _SEMICOLON, _SLASH = (
    b"\n\r !$*,-0:;\\"
)
_C, _G, _S, _P = b"cgsP"
_IS_LOGGED = np.isin(np.arange(256), list(b"-+0123456789T:.Z "))
_HEX = np.array([int(chr(code), 16) if chr(code) in "0123456789abcdefABCDEF" else 256 for code in range(256)])
_NAMES = tuple(int.from_bytes(name) for name in (b"VDM", b"VDO", b"PGHP,1"))
_DAYS_BEFORE = np.arange("1970-01", "2200-02", dtype="M8[M]").astype("M8[D]").astype(np.int64)


@dataclass(frozen=True)
class PlainMessages:
    """The plain messages of one block. What lies between them is for `read_sentence`."""

    rows: pa.RecordBatch
    starts: Integers
    """Where each begins in the block, with any ``$PGHP`` line that gives its time."""
    ends: Integers
    stops: Integers
    """The messages, by number, before which other lines stand, and lastly their count."""
    in_parts: Integers
    """The messages, by number, that have several parts, and lastly their count."""


def plain_messages(block: bytes) -> PlainMessages | None:
    """Return the plain messages in a block of whole lines, if it has any."""
    if b"VDM," not in block and b"VDO," not in block:
        return None
    notes = compiled(_note_lines)(np.frombuffer(block, np.uint8)).T
    lines = np.flatnonzero((notes[_KIND] == _VDM) | (notes[_KIND] == _VDO))
    if not len(lines):
        return None
    is_announced = (lines > 0) & (notes[_KIND][lines - 1] == _PGHP)
    firsts, parts = lines - is_announced, notes.T[lines].T
    follows = (firsts[1:] == lines[:-1] + 1) & (np.diff(parts[_HEADER_MARK]) == 0) & (np.diff(parts[_NUMBER]) == 1)
    heads = np.flatnonzero(np.append(True, ~follows))
    sizes = np.diff(heads, append=len(lines))
    times = pa.array(notes[_TIME][firsts], DATE, mask=~is_announced)
    if (stamps := empty_as_null(texts_between(block, parts[_STAMP], parts[_STAMP + 1])).dictionary_encode()).dictionary:
        stated = pa.array([stamp_time(stamp.strip()) for stamp in stamps.dictionary.to_pylist()], DATE)
        times = pc.coalesce(stated.take(stamps.indices), times)
    # Only what the first part says is used, so a later one must add nothing.
    head, is_timed = np.repeat(heads, sizes), flags(times.is_valid())
    fits = is_timed[head] | ~is_timed
    for mark in parts[_SOURCE_MARK], parts[_GROUP_MARK]:
        fits &= (mark == 0) | (mark == mark[head])
    is_whole = (parts[_NUMBER][heads] == 1) & (parts[_TOTAL][heads] == sizes) & np.logical_and.reduceat(fits, heads)
    payloads = texts_between(block, *parts[_PAYLOAD : _PAYLOAD + 2, np.repeat(is_whole, sizes)])
    heads, sizes = heads[is_whole], sizes[is_whole]
    if not len(heads):
        return None

    first, last = parts.T[heads].T, heads + sizes - 1
    columns = [
        pc.binary_join(pa.ListArray.from_arrays(np.append(0, sizes.cumsum()), payloads), ""),
        pa.array(parts[_FILL][last]),
        times.take(heads),
        pa.array(["VDM", "VDO"]).take(first[_KIND] - _VDM),
        empty_as_null(texts_between(block, first[_SOURCE], first[_SOURCE + 1])),
        texts_between(block, first[_LINE], parts[_LINE + 1][last]),
    ]
    stops = np.flatnonzero(firsts[heads][1:] > lines[last][:-1] + 1) + 1
    return PlainMessages(
        pa.RecordBatch.from_arrays(columns, schema=MESSAGES),
        notes[_LINE][firsts[heads]],
        parts[_LINE + 1][last],
        np.append(stops, len(heads)),
        np.append(np.flatnonzero(sizes > 1), len(heads)),
    )


def _note_lines(codes: Any) -> Any:
    """Return a row of notes for each line that is not blank. Its kind is 0 unless it is plain AIS or a ``$PGHP``."""
    notes, commas = np.zeros((len(codes) // 32 + 1, _NOTES), np.int64), np.zeros(LONGEST_LINE + 2, np.int64)
    count = following = 0
    while following < len(codes):
        at = end = following
        highest = 0
        while end < len(codes) and codes[end] != _LINE_FEED and codes[end] != _RETURN:
            highest |= codes[end]
            end += 1
        following = end + 1
        while end > at and codes[end - 1] == _SPACE:
            end -= 1
        if at == end:
            continue
        if count == len(notes):  # lines so short are seldom AIS
            break
        note, count = notes[count], count + 1
        note[_LINE : _SOURCE + 2] = at
        note[_LINE + 1], stamps = end, 0
        if end - at > LONGEST_LINE or highest > 127 or codes[at] == _SPACE:
            continue
        while at < end and _IS_LOGGED[codes[at]]:
            at += 1
        if at > note[_LINE]:
            note[_STAMP], note[_STAMP + 1], stamps = note[_LINE], at, 1
        while at < end and (codes[at] == _COMMA or codes[at] == _SEMICOLON or codes[at] == _SPACE):
            at += 1

        # Each tag block and then the sentence is an opening mark, fields, a star and a checksum.
        is_sound, is_tags, fields = True, True, 0
        while is_sound and is_tags:
            is_sound = at < end and (codes[at] == _SLASH or codes[at] == _BANG or codes[at] == _DOLLAR)
            if not is_sound:
                break
            is_tags, commas[0], fields, checksum = codes[at] == _SLASH, at, 1, 0
            at += 1
            while at < end and codes[at] != _STAR:
                code = codes[at]
                checksum ^= code
                commas[fields] = at
                fields += code == _COMMA
                is_sound &= (code != _SLASH) & (code != _BANG) & (code != _DOLLAR)
                at += 1
            commas[fields], at = at, at + 3 + is_tags
            star = commas[fields]
            is_sound = is_sound and at <= end and _HEX[codes[star + 1]] * 16 + _HEX[codes[star + 2]] == checksum
            is_sound = is_sound and (not is_tags or codes[at - 1] == _SLASH)
            for tag in range(fields if is_sound and is_tags else 0):
                key, start, stop, mark = codes[commas[tag] + 1], commas[tag] + 3, commas[tag + 1], 1
                is_sound = is_sound and start < stop and codes[start - 1] == _COLON
                for place in range(start, stop):
                    mark = 1 if key == _G and codes[place] == _DASH else mark * 1_000_003 + codes[place]
                if key == _C:
                    note[_STAMP], note[_STAMP + 1], stamps = start, stop, stamps + 1
                elif key == _S:
                    note[_SOURCE], note[_SOURCE + 1], note[_SOURCE_MARK] = start, stop, mark
                elif key == _G:
                    note[_GROUP_MARK] = mark
        if is_sound and at < end:
            is_sound, stamps, note[_STAMP + 1] = codes[at] == _COMMA, stamps + 1, end
            for place in range(at, end):
                is_sound &= (codes[place] != _BANG) & (codes[place] != _DOLLAR)
                if codes[place] == _COMMA:
                    note[_STAMP] = place + 1
        if not is_sound or stamps > 1 or fields < 7:
            continue

        name, opening = 0, commas[0] + 1
        for place in range(opening, opening + 6):
            name = name << 8 | codes[place]
        if name == _NAMES[2] and fields > 8 and commas[2] == opening + 6 and codes[note[_LINE]] == _DOLLAR:
            for field in range(2, 9):  # their numbers take the places of the commas that have been passed
                value, is_sound = 0, is_sound and 1 < commas[field + 1] - commas[field] < 6
                for place in range(commas[field] + 1, commas[field + 1]):
                    value, is_sound = value * 10 + codes[place] - _ZERO, is_sound & (_HEX[codes[place]] < 10)
                commas[field] = value
            month = (commas[2] - 1970) * 12 + commas[3] - 1
            if is_sound and 0 < commas[3] < 13 and 0 <= month < len(_DAYS_BEFORE) - 1:
                day = _DAYS_BEFORE[month] + commas[4] - 1
                if commas[4] and day < _DAYS_BEFORE[month + 1] and commas[5] < 24 and commas[6] < 60:
                    seconds = ((day * 24 + commas[5]) * 60 + commas[6]) * 60 + commas[7]
                    note[_KIND], note[_TIME] = _PGHP, seconds * 1_000_000 + commas[8] * 1000
        elif commas[1] == opening + 5 and commas[2] == opening + 7 and commas[3] == opening + 9:
            total, number, fill = _HEX[codes[opening + 6]], _HEX[codes[opening + 8]], _HEX[codes[commas[fields] - 1]]
            has_fill = fill < 6 and commas[fields - 1] == commas[fields] - 2
            if total < 10 and number < 10 and has_fill and codes[opening] != _P:
                kind = name >> 8 & 0xFFFFFF
                note[_KIND] = _VDM if kind == _NAMES[0] else _VDO if kind == _NAMES[1] else 0
                note[_TOTAL], note[_NUMBER], note[_FILL] = total, number, fill
                note[_PAYLOAD], note[_PAYLOAD + 1] = commas[5] + 1, commas[6]
                for place in range(opening, commas[5] if total > 1 else opening):
                    note[_HEADER_MARK] = note[_HEADER_MARK] * 1_000_003 + (place != opening + 8) * codes[place]
    return notes[:count]
