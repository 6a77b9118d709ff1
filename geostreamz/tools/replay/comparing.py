"""What a change to a service would have done to the past."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz import outputs
from geostreamz.connectors.python.memory import rows_in
from geostreamz.contracts.description import Description, LogicalNode, reaching_outputs
from geostreamz.events.batch import Batch, as_dates
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84
from geostreamz.events.keys import as_key
from geostreamz.formats.to_frames import to_pandas
from geostreamz.geo.geodesy.crs import transform
from geostreamz.messages import Error, about
from geostreamz.service.files.loading import read_service_file
from geostreamz.service.model.draft import Draft
from geostreamz.service.service import Service
from geostreamz.tools.replay.matching import Matches, matched, settled
from geostreamz.tools.replay.replaying import Past, on_the_past, service_apart

Compared: TypeAlias = Service | Description | str | PathLike[str]
_CHANGES = ("added", "removed", "altered")
_DIFFERENCE = Definition(
    "differences",
    fields={"change": "string", "output": "string", "track": "string", "time": "date", "changes": "string"}
    | {"lon": "double", "lat": "double"},
    time="time",
    geometry={"x": "lon", "y": "lat"},
)


class Comparison:
    """The rows that a change to a service adds, removes and alters. `gw.LiveMap` draws one."""

    def __init__(self, old: Mapping[str, Batch], new: Mapping[str, Batch], description: Description) -> None:
        self.description = description
        """The elements of the new service."""
        self._matches: dict[str, Matches] = {}
        counts = {}
        for output in dict.fromkeys([*new, *old]):
            absent = Batch.empty((new[output] if output in new else old[output]).definition)
            was, now = (settled(rows.get(output, absent)) for rows in (old, new))
            own = self._matches[output] = matched(was, now)
            fields = [f"+{name}" for name in now.definition.fields if name not in was.definition]
            fields += [f"-{name}" for name in was.definition.fields if name not in now.definition]
            same = len(now) - len(own.added) - len(own.altered)
            counts[output] = [len(was), len(now), same, *map(len, own[:3]), ", ".join(fields)]
        columns = ["old", "new", "same", *_CHANGES, "fields"]
        self.summary = pd.DataFrame.from_dict(counts, orient="index", columns=columns).rename_axis("output")
        """The counts of each output's rows, and the `fields` that it gains or loses."""

    @property
    def added(self) -> pd.DataFrame:
        """The rows that only the new service gives, each with its `output`."""
        return self._frame("added")

    @property
    def removed(self) -> pd.DataFrame:
        """The rows that only the old service gives."""
        return self._frame("removed")

    @property
    def altered(self) -> pd.DataFrame:
        """The rows that both give, though not alike: as the new one gives them, with their `changes`."""
        return self._frame("altered")

    def differences(self) -> Batch:
        """Return all three in time order, with only each row's track, time and place."""
        parts = [Batch.empty(_DIFFERENCE)]
        for output, own in self._matches.items():
            for change in _CHANGES:
                rows, columns = getattr(own, change), dict[str, Any]()
                columns |= {"change": pa.repeat(change, len(rows)), "output": pa.repeat(output, len(rows))}
                columns["changes"] = pa.array(own.changes if change == "altered" else [None] * len(rows), pa.string())
                columns["time"] = as_dates(rows.time)
                if track := rows.definition.track_id:
                    columns["track"] = as_key(rows[track])
                if crs := rows.definition.crs:
                    x, y = rows.points()
                    lon, lat = (pa.array(axis, from_pandas=True) for axis in transform(x, y, crs, WGS84))
                    columns |= {"lon": lon, "lat": lat}
                arrays = [
                    columns.get(field.name, pa.nulls(len(rows), field.type)) for field in _DIFFERENCE.arrow_schema
                ]
                parts.append(
                    Batch(_DIFFERENCE, pa.record_batch(arrays, _DIFFERENCE.arrow_schema), rows.stamps, rows.end)
                )
        whole = Batch.concat(parts)
        return whole.take(np.argsort(whole.time, kind="stable"))

    def __repr__(self) -> str:
        return str(self.summary.to_string())

    def _repr_html_(self) -> str:
        return str(self.summary.to_html())

    def _frame(self, change: str) -> pd.DataFrame:
        frames = []
        for output, own in self._matches.items():
            frame = to_pandas((rows := getattr(own, change)).data, rows.definition)
            for name, values in [("changes", own.changes)] * (change == "altered") + [("output", [output] * len(rows))]:
                frame.insert(0, name + "_" * (name in frame), pd.array(values, "string"))
            frames.append(frame)
        filled = [frame for frame in frames if len(frame)] or frames[:1]
        return pd.concat(filled, ignore_index=True)


def compare(old: Compared, new: Compared, *, replay: Past | Mapping[str, Past], calls: bool = False) -> Comparison:
    """Run two versions of a service on the past, and return how the rows of their outputs differ.

    Each is a service, its file or its description. `replay` is a history, a recording or a file, or one for each input
    by its name. No output is written, and no state is touched. A ``call`` step is refused unless `calls` is set.
    """
    was, now = _description(old), _description(new)
    unchanged = {name for name, logical in now.items() if _only_keeps_inputs(logical, was, now)}
    is_all = unchanged >= {name for side in (was, now) for name, own in side.items() if own.kind == "output"}
    rows = []
    for which, description in (("old", was), ("new", now)):
        with about(f"the {which} service"):
            wanted = {name: logical for name, logical in description.items() if is_all or name not in unchanged}
            rows.append(_rows_of(which, wanted, replay, calls=calls) if reaching_outputs(wanted) else {})
    if not any(rows):
        raise Error("neither service has an output, so there is nothing to compare.")
    return Comparison(rows[0], rows[1], now)


def _description(given: Compared) -> Description:
    if isinstance(given, str | PathLike):
        return Draft.of_nodes(read_service_file(Path(given))[1]).description
    if not isinstance(given, Service | Mapping):
        raise Error(f"compare takes two services, or their files, not {given!r:.80}.")
    return given.description if isinstance(given, Service) else given


def _only_keeps_inputs(output: LogicalNode, old: Description, new: Description) -> bool:
    """Tell whether an output reads the same inputs directly in both. It would only hold the whole past, twice."""
    return (
        output.kind == "output"
        and output.name in old
        and old[output.name].sources == output.sources
        and all(new[name].kind == "input" and new[name].definition == old[name].definition for name, _ in output.links)
    )


def _rows_of(
    name: str, description: Description, replay: Past | Mapping[str, Past], *, calls: bool
) -> dict[str, Batch]:
    kept: dict[str, outputs.Memory] = {}
    tried = on_the_past(description, replay, lambda own: kept.setdefault(own.name, outputs.Memory()), calls=calls)
    with service_apart(name, tried) as service:
        if not service.run().query("kind == 'input'")["in"].sum():
            raise Error("the past has no events, or none in its range. A recording's range is of when they arrived.")
    return {output: rows_in(memory) for output, memory in kept.items()}
