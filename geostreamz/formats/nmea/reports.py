"""The fields of NMEA's records, and what a reader has found put into their columns."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Integers
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Column, RawColumns, RejectedRecord, by_position, raw_values
from geostreamz.formats.nmea.ais import MESSAGES, AisMessage
from geostreamz.formats.nmea.payloads import decode_payloads

REPORT = Definition(
    "nmea",
    fields={"id": "string", "time": "date"}
    | dict.fromkeys(["lon", "lat", "speed", "course", "heading", "turn", "altitude"], "double")
    | {"sentence": "string", "message_type": "short", "status": "short", "name": "string", "callsign": "string"}
    | {"imo": "long", "ship_type": "short", "length": "short", "width": "short", "draught": "double"}
    | {"destination": "string", "satellites": "short", "hdop": "double", "source": "string"},
    track_id="id",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)


def raw_reports(found: Sequence[Any], texts: Sequence[str], positions: Integers) -> RawColumns:
    """Put GPS fixes, errors, and AIS messages, alone or in batches, into the columns of `REPORT`."""
    batches: list[pa.RecordBatch] = []
    fixes: dict[int, tuple[dict[str, Any], str]] = {}
    refused, is_ais, place = [], np.zeros(len(positions), bool), 0
    for kind, group in groupby(zip(found, texts, strict=True), lambda record: type(record[0])):
        records = list(group)
        if kind is AisMessage:
            rows = zip(*((*message, text) for message, text in records), strict=True)
            records = [(pa.RecordBatch.from_arrays(list(map(pa.array, rows, MESSAGES.types)), schema=MESSAGES), "")]
        for value, text in records:
            if isinstance(value, pa.RecordBatch):
                batches.append(value)
                is_ais[place : place + len(value)] = True
                place += len(value) - 1
            elif isinstance(value, dict):
                fixes[int(positions[place])] = value, text
            else:
                refused.append(RejectedRecord(int(positions[place]), text, str(value)))
            place += 1
    nothing = RawColumns({name: [] for name in REPORT.fields}, positions[:0], str, "json")
    ships = _decoded(pa.concat_batches(batches), positions[is_ais]) if batches else nothing
    refused = by_position(refused, ships.refused)
    if not fixes:
        return RawColumns(ships.columns, ships.positions, ships.record, "json", refused)

    order = np.argsort(places := np.append(ships.positions, list(fixes))).tolist()
    columns: dict[str, Column] = {}
    for name, column in ships.columns.items():
        values = [*raw_values(column), *(fix.get(name) for fix, _ in fixes.values())]
        columns[name] = [values[row] for row in order]

    def record(row: int) -> str:
        return ships.record(order[row]) if order[row] < len(ships.positions) else fixes[places[order[row]]][1]

    return RawColumns(columns, places[order], record, "json", refused)


def _decoded(messages: pa.RecordBatch, positions: Integers) -> RawColumns:
    found, problems = decode_payloads(messages["payload"], messages["fill_bits"].to_numpy())
    found |= {name: messages[name] for name in ("time", "sentence", "source")}
    columns = {
        name: found[name].cast(field.arrow_type) if name in found else pa.nulls(len(messages), field.arrow_type)
        for name, field in REPORT.fields.items()
    }
    texts, refused = messages["text"], []
    if problems:
        for row, reason in zip(problems.rows.tolist(), problems.reasons, strict=True):
            refused.append(RejectedRecord(int(positions[row]), _text(texts, row), reason))
        sound = problems.valid_rows(len(messages))
        columns = {name: column.take(sound) for name, column in columns.items()}
        texts, positions = texts.take(sound), positions[sound]
    return RawColumns(columns, positions, partial(_text, texts), "json", refused)


def _text(texts: pa.Array, row: int) -> str:
    """Return the sentences of a message, without what stood between them."""
    lines = map(bytes.strip, texts[row].as_py().encode().splitlines())
    return b"\n".join(line for line in lines if line and not line.startswith(b"$PGHP")).decode()
