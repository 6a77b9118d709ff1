"""Reads one file of a watched folder, from where an earlier reading of it ended."""

import hashlib
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.files import BLOCK_SIZE, suffixes_of
from geostreamz.formats.format import Format
from geostreamz.formats.lots import Lot
from geostreamz.formats.raw import Raw, convert_raw
from geostreamz.formats.registry import format_for
from geostreamz.formats.sample import Sample
from geostreamz.formats.spelling import settle
from geostreamz.formats.text_format import TextFormat
from geostreamz.inputs.bookmark import Bookmark
from geostreamz.inputs.folder.listing import Stamp, stamp_of
from geostreamz.inputs.picking import held, picked
from geostreamz.messages import Error, describe


@dataclass
class Progress:
    """How far one file has been read."""

    stamp: Stamp
    digest: str
    """Of the bytes that the file had, to tell one that has grown from one that was replaced."""
    records: int = 0
    """How many have been handed over."""
    doubtful: bool = False
    """The last of them may have been cut short."""
    state: str = "begun"
    """``begun``, ``unfinished`` while its end is held back, ``bad`` or ``done``."""


def progress_in(path: Path, stamp: Stamp, before: Progress | None) -> Progress:
    """Return where to begin: after the records that were handed over, if the file still begins as it did."""
    digest, progress = hashlib.sha256(), Progress(stamp, "")
    grown = before if before and before.stamp.size <= stamp.size else None
    with path.open("rb") as file:

        def digest_up_to(size: int) -> str:
            while block := file.read(min(BLOCK_SIZE, size - file.tell())):
                digest.update(block)
            return digest.hexdigest()[:24]

        if grown and digest_up_to(grown.stamp.size) == grown.digest:
            was_cut = grown.doubtful and file.peek(1)[:1] not in (b"", b"\r", b"\n")
            progress.records, progress.doubtful = grown.records - was_cut, grown.doubtful and not was_cut
        progress.digest = digest_up_to(stamp.size)
    return progress


async def read_on(
    path: Path,
    declared: Format | None,
    definition: Definition | None,
    progress: Progress,
    bookmark: Bookmark,
    *,
    last: bool,
) -> None:
    """Hand over the rest of a file. Unless this is the `last` try, an end that looks cut short is held back."""
    count, tail = 0, None

    async def hand_over(lot: Lot, start: int) -> None:
        if (skipped := max(progress.records - start, 0)) < len(lot):
            await bookmark.take(lot[skipped : len(lot)])
            progress.records, progress.doubtful = start + len(lot), False

    failure: str | None = None
    try:
        file_format = format_for(path, declared)
        open_ended = isinstance(file_format, TextFormat) and _ends_within_a_line(path)
        with closing(_lots(path, file_format, definition)) as lots:
            for lot in lots:
                if stamp_of(path) != progress.stamp:
                    return
                if tail:
                    await hand_over(tail, count - 1)
                await hand_over(lot[0 : len(lot) - 1], count)
                count, tail = count + len(lot), lot[len(lot) - 1 : len(lot)]
    except Exception as error:  # noqa: BLE001 - one file never costs its input
        failure, open_ended = describe(error), False
    if stamp_of(path) != progress.stamp:
        return
    doubtful = bool(tail and not failure and (open_ended or tail.raw(definition).refused))
    if tail and (last or not doubtful):
        await hand_over(tail, count - 1)
        progress.doubtful = doubtful and open_ended
    if not last and (doubtful or (failure and count)):
        progress.state = "unfinished"
    elif failure:
        await bookmark.take(Lot.refusing(str(path), failure if path.name in failure else f"{path.name}: {failure}"))
        progress.state = "bad"
    else:
        progress.state = "done"


def _lots(path: Path, file_format: Format, definition: Definition | None) -> Generator[Lot, None, None]:
    read = definition and definition.as_read

    def readable_parts() -> Generator[Raw, None, None]:
        with suppress(Error):  # the reading proper meets it too, after the records before it
            yield from file_format.scan(path, read)

    spelt = {}
    if read:
        with closing(readable_parts()) as start:
            spelt = {name: field for name, field in settle(read, Sample(start)).fields.items() if field != read[name]}
    with closing(file_format.scan(path, read)) as parts:
        yield from (lot for raw in parts if len(lot := held(_respelt(raw, spelt), definition)))


def _respelt(raw: Raw, spelt: dict[str, Field]) -> Raw:
    """Convert the dates and numbers that this file spells in a way of its own, such as ``1,5``."""
    refusals: dict[int, str] = {}
    for name in [name for name in spelt if name in raw.columns]:
        values, problems = convert_raw(raw.columns[name], spelt[name])
        raw = replace(raw, columns={**raw.columns, name: values})
        for row, reason in zip(problems.rows, problems.reasons, strict=True):
            refusals.setdefault(int(raw.positions[row]), f"{name}: {reason}")
    if not refusals:
        return raw
    return picked(raw, sorted([*raw.positions.tolist(), *(each.position for each in raw.refused)]), refusals)


def _ends_within_a_line(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        end = file.read(4).rstrip(b"\0")  # as UTF-16 has
    return not suffixes_of(path)[1] and not end.endswith((b"\n", b"\r", b"}", b"]", b">"))
