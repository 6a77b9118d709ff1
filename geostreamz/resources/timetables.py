"""A GTFS timetable, as the steps that follow buses use it."""

from datetime import date, datetime, time, timedelta
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.contracts.step import Resource
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags, flags
from geostreamz.events.records import PLACE, record_type, records_of
from geostreamz.formats.decode.unpacking import files_of, version_of
from geostreamz.formats.gtfs import is_gtfs, read_table
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.ellipsoid import from_centre
from geostreamz.geo.linework import spread
from geostreamz.geo.network.routes import RouteLines
from geostreamz.locations import Location
from geostreamz.messages import Error, about

_TEXT, _DAY, _EPOCH = "string", 86_400, date(1970, 1, 1)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
CALL = record_type(
    {"along": "f8", "arrives": "f8", "leaves": "f8"}  # metres along its trip's line, and seconds into its day
    | {"stop": "i4", "sequence": "i4"}  # the row of `stops`, and its own stop_sequence
    | {"leg": "i4", "queue": "i4"}  # numbers for its stop with the one before, and with its route and direction
)
"""One trip's call at one stop."""
TRIP = record_type({"route": "i8", "first": "i8", "stop": "i8", "is_timed": "?"})
"""A trip's line and its calls. It is not timed if it runs at a frequency."""


class Timetable:
    """One version of a GTFS timetable. `read_gtfs` makes one.

    `trips` and `stops` are DataFrames, and `lines` has the shapes as fences, to draw.
    """

    def __init__(self, location: Location) -> None:
        self.location, path = location, location.path
        more = dict.fromkeys(("direction_id", "shape_id", "trip_headsign", "block_id"), _TEXT)
        trips = read_table(path, "trips", dict.fromkeys(("trip_id", "route_id", "service_id"), _TEXT), more)
        place = {"stop_lon": "double", "stop_lat": "double"}
        self.stop_table = read_table(path, "stops", {"stop_id": _TEXT, **place}, {"stop_name": _TEXT})
        times = dict.fromkeys(("arrival_time", "departure_time"), _TEXT)
        calls = read_table(path, "stop_times", {"trip_id": _TEXT, "stop_id": _TEXT, "stop_sequence": "integer"}, times)
        zones = read_table(path, "agency", {"agency_timezone": _TEXT})["agency_timezone"].drop_null().to_pylist()
        try:
            self.zone = ZoneInfo(zones[0].strip())
        except (IndexError, ValueError, ZoneInfoNotFoundError):
            raise Error("agency.txt should give an agency_timezone, such as America/New_York.") from None

        calls = calls.filter(calls["stop_id"].is_valid())  # trips on demand call at zones, and have no stops
        for trip in calls["trip_id"].filter(calls["stop_sequence"].is_null()):
            raise Error(f"stop_times.txt: a stop of the trip {trip} has no stop_sequence.")
        owners, stops = _rows_of(calls, trips, "trip_id", "trips"), _rows_of(calls, self.stop_table, "stop_id", "stops")
        counts, sequences = np.bincount(owners, minlength=trips.num_rows), calls["stop_sequence"].to_numpy()
        order = np.lexsort((sequences, owners))
        order, self.trip_table = order[counts[owners[order]] > 1], trips.filter(counts > 1)
        if not len(order):
            raise Error("no trip has two stops. It needs trips.txt, stops.txt and stop_times.txt.")
        counts = counts[counts > 1]
        arrives, leaves = (_seconds(calls[name].combine_chunks(), name)[order] for name in times)
        own = {"arrives": np.fmin(arrives, leaves), "leaves": np.fmax(arrives, leaves), "sequence": sequences[order]}
        self.calls = records_of(CALL, len(order), stop=stops[order], **own)
        repeated = read_table(path, "frequencies", {"trip_id": _TEXT})["trip_id"]
        is_timed = ~flags(pc.is_in(self.trip_table["trip_id"], repeated).combine_chunks())
        stop = np.cumsum(counts)
        self.runs = records_of(TRIP, len(counts), first=stop - counts, stop=stop, is_timed=is_timed)
        for trip in np.flatnonzero(np.isnan(self.calls["arrives"][stop - counts] + self.calls["arrives"][stop - 1]))[
            :1
        ]:
            raise Error(f"stop_times.txt: the trip {self.trip_table['trip_id'][trip]} lacks its first or last time.")

        self._shapes = _shapes(path)
        self.routes = self._place_stops()
        self.leg_ids, self.queue_ids = self._number_calls()
        dates = dict.fromkeys(("start_date", "end_date"), "long")
        weekly = read_table(path, "calendar", {"service_id": _TEXT, **dict.fromkeys(_WEEKDAYS, "long"), **dates})
        exceptions = read_table(path, "calendar_dates", {"service_id": _TEXT, "date": "long", "exception_type": "long"})
        self._weekly, self._exceptions = weekly.to_pandas(), exceptions.to_pandas()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()  # another thread may fill in a cached property while it is pickled

    def __repr__(self) -> str:
        return f"<Timetable {self.location}: {len(self.runs):,} trips, {self.stop_table.num_rows:,} stops, {self.zone}>"

    @property
    def trips(self) -> pd.DataFrame:
        """The trips, each with its route, direction, shape, headsign and block."""
        return self.trip_table.to_pandas()

    @property
    def stops(self) -> pd.DataFrame:
        """The stops, each with its name and place."""
        return self.stop_table.to_pandas()

    @cached_property
    def lines(self) -> Geofences:
        """The shapes, by their ids."""
        return Geofences(self._shapes, label=self.location.stem)

    def _place_stops(self) -> RouteLines:
        """Give each trip its line and each call its place on that, and fill in the times that are blank."""
        calls, runs, shape_ids = self.calls, self.runs, self.trip_table["shape_id"].to_pylist()
        lon, lat = (self.stop_table[name].to_numpy() for name in ("stop_lon", "stop_lat"))
        for stop in calls["stop"][~((np.abs(lon) <= 360) & (np.abs(lat) <= 90))[calls["stop"]]][:1]:
            raise Error(f"stops.txt: the stop {self.stop_table['stop_id'][stop]} has no longitude and latitude.")
        # Most trips share their shape and their stops with many others.
        stops, spans = (
            np.ascontiguousarray(calls["stop"]),
            list(map(slice, runs["first"].tolist(), runs["stop"].tolist())),
        )
        keys = np.fromiter(zip(shape_ids, (stops[span].tobytes() for span in spans), strict=True), object)
        patterns = pd.factorize(keys)[0]
        examples = np.unique(patterns, return_index=True)[1]
        shapes = [self._shapes.get(shape_ids[trip]) or _through(lon, lat, stops[spans[trip]]) for trip in examples]
        numbers = pd.factorize(np.array(list(map(id, shapes))))[0]
        lines = RouteLines(np.array(shapes, object)[np.unique(numbers, return_index=True)[1]])
        counts = runs["stop"] - runs["first"]
        own, bounds = (
            stops[spread(counts[examples], runs["first"][examples])[1]],
            np.append(0, np.cumsum(counts[examples])),
        )
        points = records_of(
            record_type(PLACE), len(own), **dict(zip(PLACE, from_centre(lon[own], lat[own]), strict=True))
        )
        runs["route"] = numbers[patterns]
        calls["along"] = lines.place_in_order(numbers, bounds, points)[spread(counts, bounds[patterns])[1]]
        if len(blank := np.flatnonzero(np.isnan(calls["arrives"]))):
            timed = np.flatnonzero(~np.isnan(calls["arrives"]))
            before, after = (calls[timed[np.searchsorted(timed, blank) + side]] for side in (-1, 0))
            share = (calls["along"][blank] - before["along"]) / np.maximum(after["along"] - before["along"], 1e-9)
            calls["arrives"][blank] = calls["leaves"][blank] = before["leaves"] + share * (
                after["arrives"] - before["leaves"]
            )
        return lines

    def _number_calls(self) -> tuple[pa.Array, pa.Array]:
        """Number the legs and the queues, and return a text for each that another version would give it too."""
        stops, ids = self.calls["stop"].astype(np.int64), self.stop_table["stop_id"].combine_chunks()
        ways = pc.binary_join_element_wise(
            self.trip_table["route_id"], self.trip_table["direction_id"], "\n", null_handling="replace"
        )
        ways = ways.combine_chunks().dictionary_encode()
        texts = []
        for name, others, names in (
            ("leg", np.roll(stops, 1), ids),
            ("queue", ways.indices.to_numpy().repeat(self.runs["stop"] - self.runs["first"]), ways.dictionary),
        ):
            self.calls[name], pairs = pd.factorize(others.astype(np.int64) << 32 | stops)
            texts.append(pc.binary_join_element_wise(names.take(pairs >> 32), ids.take(pairs & 0xFFFFFFFF), "\n"))
        return texts[0], texts[1]

    def start_of(self, day: int) -> int:
        """Return the microseconds from which a day's times count: twelve hours before its noon. Day 0 began 1970."""
        noon = datetime.combine(_EPOCH + timedelta(min(max(day, 0), 2_900_000)), time(12), self.zone)
        return (int(noon.timestamp()) - _DAY // 2) * 10**6

    def starts_for(self, trips: Integers, times: Integers) -> Integers:
        """Return the start of the day on which each trip is timetabled nearest to each time."""
        middles = self._middles[trips]
        days = np.rint((times / 1e6 - middles - self.start_of(20_000) / 1e6) / _DAY).astype(np.int64) + 20_000
        which, distinct = pd.factorize(days) if len(days) > 1 else (np.zeros(len(days), np.int64), days)
        starts: Integers = np.array(list(map(self.start_of, distinct.tolist())), np.int64)[which]
        return starts

    @cached_property
    def _middles(self) -> Floats:
        middles: Floats = (self.calls["leaves"][self.runs["first"]] + self.calls["arrives"][self.runs["stop"] - 1]) / 2
        return middles

    def running_on(self, day: int) -> Flags:
        """Tell which trips run on a day."""
        when, weekly, exceptions = _EPOCH + timedelta(day), self._weekly, self._exceptions
        number = when.year * 10_000 + when.month * 100 + when.day
        usual = (
            (weekly["start_date"] <= number) & (number <= weekly["end_date"]) & (weekly[_WEEKDAYS[when.weekday()]] == 1)
        )
        added, removed = (
            set(exceptions["service_id"][(exceptions["date"] == number) & (exceptions["exception_type"] == kind)])
            for kind in (1, 2)
        )
        services = pa.array({*weekly["service_id"][usual], *added} - removed, pa.string())
        return flags(pc.is_in(self.trip_table["service_id"], services).combine_chunks())


def _rows_of(calls: pa.Table, table: pa.Table, key: str, name: str) -> Integers:
    rows = pc.index_in(calls[key], table[key].combine_chunks())
    if rows.null_count:
        raise Error(f"stop_times.txt has the {key} {calls[key].filter(rows.is_null())[0]}, and {name}.txt does not.")
    return np.asarray(rows.to_numpy(), np.int64)


def _seconds(times: pa.Array, name: str) -> Floats:
    """Return times such as 26:45:00 as seconds, with NaN for a blank."""
    texts = times.dictionary_encode()
    parts = pc.extract_regex(texts.dictionary, r"^\s*(?P<h>\d{1,3}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d))?\s*$")
    for wrong in texts.dictionary.filter(parts.is_null())[:1]:
        raise Error(f"stop_times.txt: the {name} {wrong.as_py()!r} is not a time such as 08:30:00.")
    hours, minutes, seconds = (pc.utf8_lpad(part, 1, "0").cast(pa.float64()).to_numpy() for part in parts.flatten())
    found: Floats = np.append(3600 * hours + 60 * minutes + seconds, np.nan)[texts.indices.fill_null(-1).to_numpy()]
    return found


def _shapes(path: Path) -> dict[str, shapely.Geometry]:
    fields = {"shape_id": _TEXT, "shape_pt_sequence": "long", "shape_pt_lon": "double", "shape_pt_lat": "double"}
    points = read_table(path, "shapes", fields).drop_null().sort_by([(name, "ascending") for name in list(fields)[:2]])
    owners, ids = pd.factorize(points["shape_id"].to_pandas())
    places = np.column_stack([points["shape_pt_lon"], points["shape_pt_lat"]])
    if not (np.abs(places) <= (360, 90)).all():
        raise Error("shapes.txt: its points should be longitudes and latitudes.")
    lines = np.split(places, np.flatnonzero(np.diff(owners)) + 1)
    return {
        name: shapely.linestrings(line) for name, line in zip(ids, lines, strict=False) if np.ptp(line, axis=0).any()
    }


def _through(lon: Floats, lat: Floats, stops: Integers) -> shapely.Geometry:
    """Return the line of a trip that has no shape. It has a length even if all its stops are at one place."""
    return shapely.linestrings(np.append(lon[stops], lon[stops[-1]] + 1e-7), np.append(lat[stops], lat[stops[-1]]))


def read_gtfs(path: str | PathLike[str] | Location) -> Timetable:
    """Return the timetable in a GTFS zip or folder, for the steps `along` and `track_gap`.

    Examples
    --------
    >>> import geostreamz as gs
    >>> list(gs.read_gtfs(gs.sample.TIMETABLE).trips["route_id"].unique())
    ['A', 'B']
    """
    location = Location.of(path)
    file = location.path if location.path.is_dir() else location.existing_file()
    if not is_gtfs(file):
        raise Error(f"{location} is not a GTFS timetable, which is a zip or a folder with stop_times.txt in it.")
    return _cached(location, version_of(file))


@lru_cache(maxsize=2)
def _cached(location: Location, version: object) -> Timetable:
    with about(f"the timetable {location}"):
        return Timetable(location)


class TimetableResource(Resource):
    """A resource whose versions are those of a timetable."""

    def __init__(self, location: Location, refresh: timedelta | None = None) -> None:
        self._location, self.refresh = location, refresh

    @property
    def files(self) -> tuple[Path, ...]:
        return files_of(self._location.path)

    @property
    def label(self) -> str:
        return f"the timetable {self._location.stem}"

    def load(self) -> Timetable:
        return read_gtfs(self._location)
