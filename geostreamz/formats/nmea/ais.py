"""AIS messages from sentences that may come in parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from geostreamz.events.field import DATE
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.nmea.sentences import Sentence
from geostreamz.messages import Error

MESSAGES = pa.schema(
    {"payload": pa.string(), "fill_bits": pa.int64(), "time": DATE}
    | dict.fromkeys(["sentence", "source", "text"], pa.string())
)
"""The columns of many an `AisMessage`, and of their lines."""
LINES_TO_WAIT = 1000  # for the rest of a message. It also bounds how many are held.
_FILL_BITS = tuple("012345")
_MISSING_PART = "the other parts of this AIS message did not come."


class AisMessage(NamedTuple):
    """A whole message, whose payload is yet to be decoded."""

    payload: str
    fill_bits: int
    time: datetime | None
    sentence: str
    source: str | None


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
        self._waiting: dict[_MessageKey, _PartialMessage] = {}
        self._count = 0

    def take(self, sentence: Sentence, line: str) -> Iterator[Record]:
        """Yield the message that this sentence completes, after refusing any that will never be whole."""
        self._count += 1
        if self._waiting and self._count - next(iter(self._waiting.values())).since > LINES_TO_WAIT:
            yield self._given_up(next(iter(self._waiting)))
        if len(sentence.fields) < 7 or not all(len(digit) == 1 and digit.isdigit() for digit in sentence.fields[1:3]):
            yield Error("an AIS sentence should have 7 fields, with its count of parts and its part's number."), line
            return
        talker, total, number, sequence, channel = sentence.fields[:5]
        if total == number == "1":
            yield _message([sentence]), line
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
            yield _message(waiting.parts), "\n".join(waiting.lines)

    def sentences_to_wait(self) -> int | None:
        """Return how many more sentences may come before a message is given up, or None if none waits."""
        return next(iter(self._waiting.values())).since + LINES_TO_WAIT - self._count if self._waiting else None

    def passed_by(self, count: int) -> None:
        """Count sentences that were read elsewhere."""
        self._count += count

    def end(self) -> list[Record]:
        """Refuse the messages that still lack parts."""
        return [self._given_up(key) for key in list(self._waiting)]

    def _given_up(self, key: _MessageKey) -> Record:
        return Error(_MISSING_PART), "\n".join(self._waiting.pop(key).lines)


def _message(parts: Sequence[Sentence]) -> AisMessage | Error:
    last = parts[-1].fields
    # Some receivers add a field of their own, before the count of fill bits or after it.
    fill = last[-1] if last[-1] in _FILL_BITS else last[6] or "0"
    if fill not in _FILL_BITS:
        return Error(f"the AIS message cannot be decoded: {fill!r} is not a count of fill bits.")
    return AisMessage(
        "".join(part.fields[5] for part in parts),
        int(fill),
        next((part.time for part in parts if part.time), None),
        parts[0].kind,
        next((part.tags["s"] for part in parts if "s" in part.tags), None),
    )
