"""AIS messages as records, from sentences that may come in parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from geostreamz.extras import needed
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.nmea.sentences import Sentence
from geostreamz.messages import Error

_LINES_TO_WAIT = 1000  # for the rest of a message. It also bounds how many are held.
_LEAST_BITS = {**dict.fromkeys([1, 2, 3, 4, 9, 11, 18], 148), 5: 420, 19: 301, 21: 270, 24: 160, 27: 94}
_POSITIONS = {1, 2, 3, 4, 9, 11, 18, 19, 21, 27}
"""The types whose position is the sender's own. A binary message may hold that of a port or a weather station."""
_VALUES: dict[str, tuple[str, set[int], tuple[float, ...]]] = {
    "speed": ("speed", {1, 2, 3, 9, 18, 19, 27}, (102.3,)),
    "course": ("course", {1, 2, 3, 9, 18, 19, 27}, ()),
    "heading": ("heading", {1, 2, 3, 18, 19}, ()),
    "turn": ("turn", {1, 2, 3}, (-128, -127, 127)),
    "status": ("status", {1, 2, 3, 27}, (15,)),
    "altitude": ("alt", {9}, (4095,)),
    "callsign": ("callsign", {5, 24}, ()),
    "imo": ("imo", {5}, (0,)),
    "draught": ("draught", {5}, (0,)),
    "destination": ("destination", {5}, ()),
}
"""For each field, its name in pyais, the types of message that define it, and the codes for "not available"."""
_NAMES = {5: "shipname", 19: "shipname", 21: "full_name", 24: "shipname"}
"""The types that give the sender's name and size, with the name's name in pyais."""
_SHIP_TYPE_AT = {5: 232, 19: 263, 24: 40}  # bits. pyais turns a code that it does not list into another.
_NO_SPEED = {9: 1023, 27: 63}
_MISSING_PART = "the other parts of this AIS message did not come."


class _MessageKey(NamedTuple):
    """The marks that tell the parts of one message from those of others."""

    header: tuple[str, ...]
    """The talker, the count of parts, the sequence number and the channel."""
    group: str
    source: str

    def may_follow(self, first: "_MessageKey") -> bool:
        """Tell whether this can be a later part of that message. Only the first part need have a tag block."""
        has_source = self.source in ("", first.source) or bool(self.group and not first.source)
        return self.header == first.header and self.group in ("", first.group) and has_source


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
        self._waiting: dict[_MessageKey, _PartialMessage] = {}
        self._count = 0

    def take(self, sentence: Sentence, line: str) -> Iterator[Record]:
        """Yield the message that this sentence completes, after refusing any that will never be whole."""
        self._count += 1
        if self._waiting and self._count - next(iter(self._waiting.values())).since > _LINES_TO_WAIT:
            yield self._given_up(next(iter(self._waiting)))
        if len(sentence.fields) < 7 or not all(len(digit) == 1 and digit.isdigit() for digit in sentence.fields[1:3]):
            yield Error("an AIS sentence should have 7 fields, with its count of parts and its part's number."), line
            return
        talker, total, number, sequence, channel = sentence.fields[:5]
        if total == number == "1":
            yield self._record([sentence]), line
            return
        key = _MessageKey((talker, total, sequence, channel), sentence.group, sentence.tags.get("s", ""))
        if number == "1" and key in self._waiting:
            yield self._given_up(key)
        elif number != "1" and key not in self._waiting:
            key = next(filter(key.may_follow, reversed(self._waiting)), key)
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

    def _given_up(self, key: _MessageKey) -> Record:
        return Error(_MISSING_PART), "\n".join(self._waiting.pop(key).lines)

    def _record(self, parts: Sequence[Sentence]) -> dict[str, Any] | Error:
        payload, last = "".join(part.fields[5] for part in parts), parts[-1].fields
        # Some receivers add a field of their own, before the count of fill bits or after it.
        fill = last[-1] if last[-1] in tuple("012345") else last[6]
        try:
            message = self._pyais.decode(f"!AIVDM,1,1,,A,{payload},{fill}*00".encode())
            kind, bits = int(message.msg_type), 6 * len(payload)
        except Exception as error:  # noqa: BLE001 - besides its own errors, pyais lets through whatever a bad payload causes
            return Error(f"the AIS message cannot be decoded: {str(error).rstrip('.')}.")
        if bits < _LEAST_BITS.get(kind, 38) or not kind:
            return Error(f"the AIS message has the type {kind} and {bits} bits, which do not make a whole message.")
        return _values(message, kind, payload) | {
            "id": f"{message.mmsi:09}",
            "time": next((part.time for part in parts if part.time), None),
            "sentence": parts[0].kind,
            "message_type": kind,
            "source": next((part.tags["s"] for part in parts if "s" in part.tags), None),
        }


def _values(message: Any, kind: int, payload: str) -> dict[str, Any]:
    """Return what a message of this type says of its sender."""
    record = {
        name: _available(getattr(message, key, None), codes)
        for name, (key, kinds, codes) in _VALUES.items()
        if kind in kinds
    }
    if record.get("speed") == _NO_SPEED.get(kind):
        record["speed"] = None
    for name in ("course", "heading"):
        if (record.get(name) or 0) >= 360:
            record[name] = None
    if kind in _POSITIONS and message.lon != 181 and message.lat != 91:
        record |= {"lon": message.lon, "lat": message.lat}
    if kind in _NAMES:
        record["name"] = getattr(message, _NAMES[kind], None) or getattr(message, "name", None) or None
        for name, ends in (("length", ("to_bow", "to_stern")), ("width", ("to_port", "to_starboard"))):
            record[name] = sum(getattr(message, end, None) or 0 for end in ends) or None
    if kind in _SHIP_TYPE_AT and hasattr(message, "ship_type"):  # the first half of a type 24 has none
        record["ship_type"] = _byte_at(payload, _SHIP_TYPE_AT[kind]) or None
    return record


def _byte_at(payload: str, bit: int) -> int:
    """Return the eight bits that begin there, in a payload with six to a character."""
    first, skipped = divmod(bit, 6)
    bits = "".join(f"{code - (56 if code > 87 else 48) & 63:06b}" for code in payload[first : first + 3].encode())
    return int(bits[skipped : skipped + 8], 2)


def _available(value: Any, codes: tuple[float, ...]) -> Any:
    value = getattr(value, "value", value)
    return None if value == "" or value in codes else value
