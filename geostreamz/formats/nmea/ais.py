"""AIS messages as records, from sentences that may come in parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from geostreamz.extras import needed
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.nmea.sentences import Sentence
from geostreamz.messages import Error

_LINES_TO_WAIT = 1000  # for the rest of a message. It also bounds how many are held.
_LEAST_BITS = {**dict.fromkeys([1, 2, 3, 4, 9, 11, 18], 148), 5: 420, 19: 301, 21: 270, 24: 160, 27: 94}
_VALUES: dict[str, tuple[str, tuple[float, ...]]] = {
    "speed": ("speed", (102.3,)),
    "course": ("course", ()),
    "heading": ("heading", ()),
    "turn": ("turn", (-128, -127, 127)),
    "status": ("status", (15,)),
    "altitude": ("alt", (4095,)),
    "callsign": ("callsign", ()),
    **{name: (name, (0,)) for name in ("imo", "ship_type", "draught")},
    "destination": ("destination", ()),
}
"""For each field, its name in pyais, and the codes for "not available"."""
_NO_SPEED = {9: 1023, 27: 63}
_CORRECTIONS = 17  # its position is that of a reference station, and in other units
_MISSING_PART = "the other parts of this AIS message did not come."


@dataclass
class _PartialMessage:
    """An AIS message that still lacks parts."""

    since: int
    parts: list[Sentence]
    lines: list[str]


class AisReader:
    """A reader that puts the parts of each AIS message together, though others come between them."""

    def __init__(self) -> None:
        self._pyais = needed("pyais", "feeds")
        self._waiting: dict[tuple[str, ...], _PartialMessage] = {}
        self._count = 0

    def take(self, sentence: Sentence, line: str) -> Iterator[Record]:
        """Yield the message that this sentence completes, after refusing any that will never be whole."""
        self._count += 1
        if self._waiting and self._count - next(iter(self._waiting.values())).since > _LINES_TO_WAIT:
            yield self._given_up(next(iter(self._waiting)))
        if len(sentence.fields) != 7 or not all(len(digit) == 1 and digit.isdigit() for digit in sentence.fields[1:3]):
            yield Error("an AIS sentence should have 7 fields, with its count of parts and its part's number."), line
            return
        talker, total, number, sequence, channel = sentence.fields[:5]
        if total == number == "1":
            yield self._record([sentence]), line
            return
        # In a group, only the first tag block need name the source.
        source = "g" + group.rpartition("-")[2] if (group := sentence.tags.get("g")) else sentence.tags.get("s", "")
        key = talker, total, sequence, channel, source
        if number == "1" and key in self._waiting:
            yield self._given_up(key)
        if int(number) != 1 + len(self._waiting[key].parts if key in self._waiting else ()):
            yield Error(_MISSING_PART), line
            return
        waiting = self._waiting.setdefault(key, _PartialMessage(self._count, [], []))
        waiting.parts.append(sentence)
        waiting.lines.append(line)
        if number == total:
            del self._waiting[key]
            yield self._record(waiting.parts), "\n".join(waiting.lines)

    def end(self) -> list[Record]:
        """Refuse the messages that still lack parts."""
        return [self._given_up(key) for key in list(self._waiting)]

    def _given_up(self, key: tuple[str, ...]) -> Record:
        return Error(_MISSING_PART), "\n".join(self._waiting.pop(key).lines)

    def _record(self, parts: Sequence[Sentence]) -> dict[str, Any] | Error:
        try:
            message = self._pyais.decode(*(part.text.encode() for part in parts))
            kind, bits = int(message.msg_type), 6 * sum(len(part.fields[5]) for part in parts)
        except Exception as error:  # noqa: BLE001 - besides its own errors, pyais lets through whatever a bad payload causes
            return Error(f"the AIS message cannot be decoded: {str(error).rstrip('.')}.")
        if bits < _LEAST_BITS.get(kind, 38) or not kind:
            return Error(f"the AIS message has the type {kind} and {bits} bits, which do not make a whole message.")
        record = {name: _available(getattr(message, key, None), codes) for name, (key, codes) in _VALUES.items()}
        if record["speed"] == _NO_SPEED.get(kind):
            record["speed"] = None
        for name in ("course", "heading"):
            record[name] = record[name] if (record[name] or 0) < 360 else None
        lon, lat = getattr(message, "lon", 181), getattr(message, "lat", 91)
        if kind != _CORRECTIONS and lon != 181 and lat != 91:
            record |= {"lon": lon, "lat": lat}
        for name, ends in (("length", ("to_bow", "to_stern")), ("width", ("to_port", "to_starboard"))):
            record[name] = sum(getattr(message, end, None) or 0 for end in ends) or None
        name = getattr(message, "shipname", None) or getattr(message, "full_name", None) or getattr(message, "name", "")
        return record | {
            "id": f"{message.mmsi:09}",
            "time": next((part.time for part in parts if part.time), None),
            "sentence": parts[0].kind,
            "message_type": kind,
            "name": name or None,
            "source": next((part.tags["s"] for part in parts if "s" in part.tags), None),
        }


def _available(value: Any, codes: tuple[float, ...]) -> Any:
    value = getattr(value, "value", value)
    return None if value == "" or value in codes else value
