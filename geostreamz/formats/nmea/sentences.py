"""One line of NMEA 0183: its tag block, its sentence and its checksums."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from operator import xor

from geostreamz.events.convert.dates import FIRST_MILLISECONDS
from geostreamz.messages import Error

LONGEST_LINE = 1000
_LINE = re.compile(
    r"(?P<logged>[-+0-9T:.Z ]*+)[,;\s]*+(?P<tags>(?:\\[^\\*]*\*[0-9A-Fa-f]{2}\\)*)"
    r"(?P<sentence>[!$](?P<body>[^*!$]*)\*(?P<sum>[0-9A-Fa-f]{2}))(?P<after>,[^!$]*)?"
)
_TAG_BLOCK = re.compile(r"\\([^\\*]*)\*(..)\\")
_OLD_GROUP = re.compile(r"[0-9]+G[0-9]+")  # as in 1G2:77, which later editions write as g:1-2-77
_EPOCH = re.compile(r"[0-9]{9,13}(?:\.[0-9]+)?")


@dataclass(frozen=True)
class Sentence:
    """A sentence whose checksums are right."""

    text: str
    """From its ``$`` or ``!`` to its checksum."""
    fields: list[str]
    """The first is its talker and kind, such as ``GPRMC``."""
    tags: dict[str, str]
    time: datetime | None
    """When it was received, if its tag block or its logger says."""

    @property
    def kind(self) -> str:
        """Its kind whatever the talker, such as ``RMC``. A maker's own sentence keeps its whole name."""
        return self.fields[0] if self.fields[0].startswith("P") else self.fields[0][2:]

    @property
    def group(self) -> str:
        """The number that its tag block gives to the sentences which belong together, if it gives one."""
        if "g" in self.tags:
            return self.tags["g"].rpartition("-")[2]
        return next((value for key, value in self.tags.items() if _OLD_GROUP.fullmatch(key)), "")


def read_sentence(line: bytes) -> Sentence:
    """Check a line, and split it."""
    found = _LINE.fullmatch(line.decode()) if len(line) <= LONGEST_LINE and line.isascii() else None
    if not found:
        raise Error("the line is not one whole NMEA sentence, from its '$' or '!' to its checksum.")
    blocks = _TAG_BLOCK.findall(found["tags"])
    for text, stated in (*blocks, (found["body"], found["sum"])):
        if (checksum := reduce(xor, text.encode(), 0)) != int(stated, 16):
            raise Error(f"the checksum is {stated}, but the text before it gives {checksum:02X}.")
    tags = {key: value for key, _, value in (tag.partition(":") for text, _ in blocks for tag in text.split(","))}
    stamps = tags.get("c", ""), found["logged"].strip(), (found["after"] or "").rpartition(",")[2]
    time = next(filter(None, map(stamp_time, filter(None, stamps))), None)
    return Sentence(found["sentence"], found["body"].split(","), tags, time)


def stamp_time(text: str) -> datetime | None:
    """Return the time that a tag block or a logger states, if the text is one."""
    with suppress(ValueError, OverflowError):
        if _EPOCH.fullmatch(text):
            return datetime.fromtimestamp(float(text) / (1000 if float(text) >= FIRST_MILLISECONDS else 1), UTC)
        if text[4:5] == "-":
            time = datetime.fromisoformat(text)
            return time if time.tzinfo else time.replace(tzinfo=UTC)
    return None
