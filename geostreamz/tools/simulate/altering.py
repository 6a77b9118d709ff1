"""Changes to events as they leave: the time of sending, and malformed records."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.generator.draws import RandomStream
from geostreamz.connectors.generator.faults import garbled
from geostreamz.contracts.output import Output, Writer, WriterContext
from geostreamz.events.batch import Batch, as_dates
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats import Csv, EsriJson, GeoJson, Json, JsonLines
from geostreamz.formats.format import Encoder, Format, TextEncoder
from geostreamz.formats.registry import format_for
from geostreamz.messages import Error
from geostreamz.options import Options
from geostreamz.outputs import File

_Options = TypeVar("_Options", bound=Options)
_UNIX_TIMES = {10: 1_000_000, 13: 1_000}  # the microseconds in a unit, by the number of digits
Stamp = Callable[[pa.Array, pa.Array], pa.Array]
"""Given a column and the one date that is now, returns the column to send."""


def stamping(output: Output, field: str, stamp: Stamp | None = None) -> Output:
    """Return an output that puts the time of each write in `field`. A step's time would age in the output's queue."""

    def open(_: Output, context: WriterContext) -> Writer:
        return _StampingWriter(output.open(context), field, stamp or (lambda old, now: pa.repeat(now[0], len(old))))

    return _overriding(output, open=open)


def in_cell(place: int, delimiter: str, header: pa.Array) -> Stamp:
    """Return what puts the time in one cell of each line but the header. A Unix time stays one, in its unit."""
    mark = rf"\x{ord(delimiter):02x}"
    cell = rf'(?: *"(?:[^"]|"")*" *|[^{mark}\r\n]*)'
    before = rf"\A((?:{cell}{mark}){{{place}}})"

    def stamp(lines: pa.Array, now: pa.Array) -> pa.Array:
        stamped = pc.replace_substring_regex(lines, before + cell, rf"\1{as_text(now)[0].as_py()}")
        for digits, microseconds in _UNIX_TIMES.items():
            is_unix = pc.match_substring_regex(lines, rf'{before}[ "]*\d{{{digits}}}(\.\d+)?[ "]*({mark}|\r?\z)')
            if is_unix.true_count:
                counted = pc.replace_substring_regex(lines, before + cell, rf"\1{now[0].value // microseconds}")
                stamped = pc.if_else(is_unix, counted, stamped)
        return pc.if_else(pc.is_in(lines, header), lines, stamped)

    return stamp


class _StampingWriter(Writer):
    """A writer that puts the time of sending in a field, and passes the rows to another."""

    def __init__(self, writer: Writer, field: str, stamp: Stamp) -> None:
        self._writer, self._field, self._stamp = writer, field, stamp

    def connect(self) -> None:
        self._writer.connect()

    def write(self, batch: Batch) -> Problems:
        now = as_dates(np.array([time.time_ns() // 1_000_000 * 1_000]))
        place = batch.data.schema.get_field_index(self._field)
        data = batch.data.set_column(place, self._field, self._stamp(batch[self._field], now))
        return self._writer.write(replace(batch, data=data))

    def close(self, complete: bool) -> None:
        self._writer.close(complete)


def garbling(output: Output, share: float, seed: int) -> Output:
    """Return an output that spoils a share of its records, each in a way that costs no other record."""
    format = (
        format_for(output.path.path, output.format) if isinstance(output, File) else getattr(output, "format", None)
    )
    if not isinstance(format, Csv | Json | JsonLines | GeoJson | EsriJson) or getattr(output, "body", None):
        raise Error("faults.malformed needs a target that sends whole events as JSON or as delimited text.")
    extra_cell = f"{format.delimiter or ','}malformed\n" if isinstance(format, Csv) else None
    draws, count = RandomStream(seed, "malformed"), 0

    def spoil(texts: pa.Array) -> pa.Array:
        nonlocal count
        falls = draws.uniform(np.arange(count, count := count + len(texts)) + 1) < share
        if not falls.any():
            return texts
        chosen = texts.filter(falls).to_pylist()
        spoilt = [text.removesuffix("\n") + extra_cell if extra_cell else garbled(text) for text in chosen]
        return pc.replace_with_mask(texts, falls, pa.array(spoilt, texts.type))

    def encoder(_: Format, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        sound = format.encoder(definition, sink, continuing=continuing)
        assert isinstance(sound, TextEncoder)
        sound.rewrite(spoil)
        return sound

    return output.copy(format=_overriding(format, encoder=encoder))


def _overriding(options: _Options, **methods: Any) -> _Options:
    """Return the same options in a subclass, which passes every check that their own class does."""
    model = type(options)
    subclass = type(model.__name__, (model,), {"__module__": __name__, **methods})
    changed: _Options = subclass(**{name: getattr(options, name) for name in options.model_fields_set})
    return changed
