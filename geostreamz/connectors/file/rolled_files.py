"""The names of a rolling output's files, and which of them retention removes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from geostreamz.connectors.file.names import numbered
from geostreamz.contracts.durations import microseconds

SECOND = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Rolled(NamedTuple):
    """One file. They sort as their names do."""

    start: int
    number: int
    path: Path

    @property
    def is_partial(self) -> bool:
        """Whether it is still being written, or was left unfinished."""
        return self.path.name.endswith(".partial")


def rolled_name(path: Path, start: int, number: int) -> Path:
    """Return the name of a file of the output `path`.

    >>> rolled_name(Path("log.csv.gz"), 86_400_000_000, 1).name
    'log-19700102T000000Z-000001.csv.gz'
    """
    time = _EPOCH + timedelta(microseconds=start)
    return numbered(path, f"{time.year:04}{time:%m%dT%H%M%S}Z-{number:06}")


def rolled_files(path: Path) -> list[Rolled]:
    """Return the files that have just such names as `rolled_name` gives, oldest first."""
    before, _, after = map(re.escape, numbered(path, "\0").name.partition("\0"))
    pattern, found = re.compile(rf"{before}(\d{{8}}T\d{{6}}Z)-(\d{{6,}}){after}(\.partial)?", re.ASCII), []
    for each in path.parent.iterdir() if path.parent.is_dir() else ():
        if (match := pattern.fullmatch(each.name)) and each.is_file():
            try:
                found.append(Rolled(microseconds(datetime.fromisoformat(match[1]) - _EPOCH), int(match[2]), each))
            except ValueError:  # no date, so no name of ours
                continue
    return sorted(found)


@dataclass(frozen=True)
class Policy:
    """When to begin another file, and how many to keep. Times are in microseconds."""

    every: int | None
    size: int | None
    keep: int | None
    keep_for: int | None

    def expired(self, files: list[Rolled], current: Collection[Path], clock: int, *, live: bool) -> list[Path]:
        """Return the finished files that are too many or too old. A file is as old as its newest row can be."""
        files = [each for each in files if each.path in current or not each.is_partial]
        finished = [each for each in files if each.path not in current]
        gone = finished[: max(len(files) - self.keep, 0)] if self.keep else []
        for file, following in zip(files, [*files[1:], None], strict=False) if self.keep_for else ():
            end = file.start + self.every if self.every else following.start + SECOND if following else clock
            # An earlier run may have rolled less often. A live run's clock is the disk's too.
            if clock - end >= (self.keep_for or 0) and file.path not in current:
                written = file.path.stat().st_mtime_ns // 1_000 if live else end
                gone += [file] if clock - written >= (self.keep_for or 0) else []
        return list(dict.fromkeys(each.path for each in gone))
