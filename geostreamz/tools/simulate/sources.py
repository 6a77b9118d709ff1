"""What a source file is, and what its records hold."""

import re
from pathlib import Path

from geostreamz.events.definition import Definition
from geostreamz.formats import Csv, JsonLines, Nmea
from geostreamz.formats.csv.layout import CsvLayout, find_layout
from geostreamz.formats.decode.files import opened, suffixes_of
from geostreamz.formats.format import Format
from geostreamz.formats.registry import FORMATS, format_for
from geostreamz.inputs import File, Generator
from geostreamz.locations import Location, relative_to
from geostreamz.messages import Error, about, suggest
from geostreamz.service.files.yaml_file import read_yaml
from geostreamz.tools.importers.sas import read_sas

_XML_PROLOG_BYTES = 2**16
_MEASURED = re.compile(r"-?\d+\.\d+(, ?-?[\d.]+)*|\d.*\d:\d\d.*")  # a decimal, a point or a time


def read_generator(path: Path) -> Generator | None:
    """Return the generator that a file declares, or None if it holds records."""
    path = Location.of(path).existing_file()
    with about(path.name):
        if path.suffix.lower() in (".yaml", ".yml"):
            options = read_yaml(path)
            if not isinstance(options, dict) or "inputs" in options:
                raise Error("it should hold a generator's options, such as 'fields'. A service is for 'run'.")
            with relative_to(path.parent):
                return Generator(**options)
        if path.suffix.lower() == ".xml":
            with path.open("rb") as file:
                if b"<event-generator" in file.read(_XML_PROLOG_BYTES).replace(b"\0", b""):  # in UTF-16 too
                    return read_sas(path.read_bytes(), path.parent).generator
    return None


def line_format(file: File) -> Format | None:
    """Return the format of a file that has a record to a line. An unknown suffix is taken for delimited text."""
    path = file.path.path
    known = file.format or any(suffixes_of(path)[0] in model.suffixes for model in FORMATS.values())
    format = format_for(path, file.format) if known else Csv()
    if not isinstance(format, Csv):
        return format if isinstance(format, JsonLines | Nmea) else None
    with opened(path, format.encoding) as source:
        head = next(source.lines(), b"")
    if not known and b"\0" in head:
        raise Error(f"{path.name} is not text. Give --source-format, one of: {', '.join(FORMATS)}.")
    if not head.strip():
        raise Error(f"{path.name} is empty.")
    if head.lstrip().startswith(b'{"') and not file.format:
        return JsonLines()
    if format.header is None and not format.columns and not _has_header(format, head):
        format = format.copy(header=False)
    with about(path.name):
        return format.copy(delimiter=layout_of(format, head).delimiter)


def _has_header(format: Csv, head: bytes) -> bool:
    """The Simulator's files have none, though their first row may be mostly words, after a definition's name."""
    try:
        layout = layout_of(format, head)
    except Error:
        return False
    lead = (layout.names[0] + layout.delimiter).encode()
    above = head[: layout.start].splitlines()
    recurs = any(line.startswith(lead) and line not in above for line in head[layout.start :].splitlines())
    return not recurs and not any(map(_MEASURED.fullmatch, layout.names))


def layout_of(format: Csv, head: bytes) -> CsvLayout:
    """Return the shape of the table that begins so."""
    return find_layout(head, format.delimiter, format.columns, format.skip, (), format.header)


def infer(file: File, time: str | None, *, timed: bool) -> Definition:
    """Return the definition of a file's records, which must have a time role if they are `timed`."""
    definition = file.infer(time=time, guess_roles=True)
    return definition.copy(time=time_field(definition, time)) if timed else definition


def time_field(definition: Definition, chosen: str | None) -> str:
    """Return the field with the event's time: the chosen one, that of the role, or the only date."""
    dates = [name for name, field in definition.fields.items() if field.label == "date"]
    if chosen and chosen not in dates:
        raise Error(f"--time: there is no date field {chosen!r}. {suggest(chosen, dates)}")
    if name := chosen or definition.time or (dates[0] if len(dates) == 1 else None):
        return name
    raise Error(f"give --time, to say which field holds the time: {', '.join(dates or definition.fields)}.")
