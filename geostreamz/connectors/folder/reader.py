"""Reads one file of a watched folder, from where an earlier reading of it ended."""

import hashlib
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.base.picking import held, picked
from geostreamz.connectors.folder.listing import FileStamp, stamp_of
from geostreamz.connectors.folder.new_records import FileProgress, NewRecords
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, convert_raw
from geostreamz.formats.decode.files import BLOCK_SIZE, suffixes_of
from geostreamz.formats.format import Format, TextFormat
from geostreamz.formats.infer.format_detection import settle
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.formats.registry import format_for
from geostreamz.messages import Error, describe


def starting_progress(path: Path, stamp: FileStamp, before: FileProgress | None) -> FileProgress:
    """Return where to begin: after the records that were handed over, if the file still begins as it did."""
    digest, progress = hashlib.sha256(), FileProgress(stamp, "")
    grown = before if before and before.stamp.size <= stamp.size else None
    with path.open("rb") as file:

        def digest_up_to(size: int) -> str:
            while block := file.read(min(BLOCK_SIZE, size - file.tell())):
                digest.update(block)
            return digest.hexdigest()[:24]

        if grown and digest_up_to(grown.stamp.size) == grown.digest:
            was_cut = grown.doubtful and file.peek(1)[:1] not in (b"", b"\r", b"\n")
            progress.records, progress.doubtful = grown.records - was_cut, grown.doubtful and not was_cut
            progress.sorting = None if was_cut else grown.sorting
        progress.digest = digest_up_to(stamp.size)
    return progress


async def read_rest(path: Path, format: Format | None, new: NewRecords, *, last: bool) -> None:
    """Hand over the rest of a file. Unless this is the `last` try, an end that looks cut short is held back."""
    definition, progress, count, tail = new.definition, new.progress, 0, None
    failure: str | None = None
    with new:
        try:
            file_format = format_for(path, format)
            open_ended = isinstance(file_format, TextFormat) and _ends_within_a_line(path)
            with closing(_chunks(path, file_format, definition)) as chunks:
                for chunk in chunks:
                    if stamp_of(path) != progress.stamp:
                        break
                    if tail:
                        await new.add(tail, count - 1)
                    await new.add(chunk[0 : len(chunk) - 1], count)
                    count, tail = count + len(chunk), chunk[len(chunk) - 1 : len(chunk)]
        except Exception as error:
            if isinstance(error, OSError) and path.exists():
                raise  # such as no room to sort in. All else is the file's fault, and never costs its input.
            failure, open_ended = describe(error), False
        if (has_changed := stamp_of(path) != progress.stamp) and new.is_resumed:
            return
        doubtful = bool(tail and not failure and (open_ended or tail.raw(definition).refused))
        takes_tail = not has_changed and (last or not doubtful or new.is_resumed)
        if tail and takes_tail:
            await new.add(tail, count - 1)
        elif tail and not has_changed and new.are_later_than(tail):  # the end must go first, so all wait for it
            progress.state = "unfinished"
            return
        if not await new.hand_over() or has_changed or (new.is_resumed and progress.records < count):
            return
    if tail and takes_tail:
        progress.doubtful = doubtful and open_ended
    if not last and (doubtful or (failure and count)):
        progress.state = "unfinished"
    elif failure:
        await new.bookmark.take(
            RawChunk.refusing(str(path), failure if path.name in failure else f"{path.name}: {failure}")
        )
        progress.state = "bad"
    else:
        progress.state = "done"


def _chunks(path: Path, file_format: Format, definition: Definition | None) -> Generator[RawChunk, None, None]:
    read = definition and definition.as_read

    def readable_parts() -> Generator[RawColumns, None, None]:
        with suppress(Error):  # the reading proper meets it too, after the records before it
            yield from file_format.scan(path, read)

    detected = {}
    if read:
        with closing(readable_parts()) as start:
            detected = {
                name: field for name, field in settle(read, RecordSample(start)).fields.items() if field != read[name]
            }
    with closing(file_format.scan(path, read)) as parts:
        yield from (chunk for raw in parts if len(chunk := held(_converted(raw, detected), definition)))


def _converted(raw: RawColumns, detected: dict[str, Field]) -> RawColumns:
    """Convert the dates and numbers that this file writes in a way of its own, such as ``1,5``."""
    refusals: dict[int, str] = {}
    for name in [name for name in detected if name in raw.columns]:
        values, problems = convert_raw(raw.columns[name], detected[name])
        if problems and detected[name].timezone:  # a time at a change of the clocks stays local, to be settled later
            local, problems = convert_raw(raw.columns[name], detected[name].copy(timezone=None))
            values = pc.coalesce(as_text(values), local.cast(pa.timestamp("us")).cast(pa.string()))
        raw = replace(raw, columns={**raw.columns, name: values})
        for row, reason in zip(problems.rows, problems.reasons, strict=True):
            refusals.setdefault(int(raw.positions[row]), f"{name}: {reason}")
    if not refusals:
        return raw
    return picked(raw, sorted([*raw.positions.tolist(), *(reject.position for reject in raw.refused)]), refusals)


def _ends_within_a_line(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        end = file.read(4).rstrip(b"\0")  # as UTF-16 has
    return not suffixes_of(path)[1] and not end.endswith((b"\n", b"\r", b"}", b"]", b">"))
