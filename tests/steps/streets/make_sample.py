"""Makes the sample's streets, ploughs, timetable and buses.

python -m tests.steps.streets.make_sample Helsinki.osm.pbf
"""

import gzip
import random
import sys
import zipfile

import numpy as np
import osmium
import pandas as pd
import shapely

import geostreamz as gs
from tests.scenes import START
from tests.steps.streets.drives import Town, noisy
from tests.steps.tracks.voyages import GEOD

MORNING = pd.Timestamp("2026-01-14 05:00", tz="UTC")  # 07:00 in Helsinki
_TAGS = ("highway", "name", "oneway", "junction", "maxspeed", "surface", "service", "bridge", "tunnel")
_NEVER_STARTS = "A-east-0740"


def streets(extract):
    kinds, ways, places = set(gs.formats.OpenStreetMap().highways), [], {}
    for way in osmium.FileProcessor(extract, osmium.osm.NODE | osmium.osm.WAY).with_locations():
        if way.is_way() and way.tags.get("highway") in kinds and way.tags.get("tunnel") != "yes":
            nodes = {node.ref: (node.lon, node.lat) for node in way.nodes if node.location.valid()}
            if len(refs := [node.ref for node in way.nodes if node.ref in nodes]) > 1:
                places |= nodes
                ways.append((way.id, refs, {key: way.tags[key] for key in _TAGS if key in way.tags}))
    with osmium.SimpleWriter(gs.sample.STREETS, overwrite=True) as writer:
        for ref in sorted(places):
            writer.add_node(osmium.osm.mutable.Node(id=ref, location=places[ref]))
        for number, refs, tags in sorted(ways):
            writer.add_way(osmium.osm.mutable.Way(id=number, nodes=refs, tags=tags))


def save(fixes, path, columns):
    fixes = noisy(fixes, 4).sort_values("t", kind="stable").round({"x": 6, "y": 6})
    fixes = fixes.assign(t=fixes["t"].dt.strftime("%Y-%m-%dT%H:%M:%SZ"))[list(columns)].rename(columns=columns)
    path.write_bytes(gzip.compress(fixes.to_csv(index=False).encode(), mtime=0))


def ploughs(town, rng):
    parts, depot = [], rng.choice(town.arcs)
    for number in (1, 2, 3):
        now, rest = MORNING + pd.Timedelta(minutes=12 * number), rng.choice(town.arcs)
        for ends in ((depot, rest), (rest, depot)):
            drive = town.drive(town.route(ends[0], *rng.sample(town.arcs, 5), ends[1]), rng, slower=1.6)
            drive = drive.assign(moving=drive.index < len(drive) - 1).reindex(
                range(len(drive) + 15 * 60), method="ffill"
            )
            drive = drive.assign(t=now + pd.to_timedelta(drive.index, "s"), id=f"plough {number}")
            parts.append(drive.assign(blade=drive["moving"] & (drive.index > 240))[::10])
            now += pd.Timedelta(seconds=len(drive) + 10)
    save(
        pd.concat(parts),
        gs.sample.PLOUGHS,
        {"id": "plough", "t": "time", "x": "lon", "y": "lat", "blade": "blade_down"},
    )


def buses(town, rng):
    main = [arc for arc in town.arcs if town.lengths[town.ids[arc[0]]] > 11 * town.seconds[arc]]
    west, *_, east = sorted(main, key=lambda arc: town.places[arc][0][0])
    south, *_, north = sorted(main, key=lambda arc: town.places[arc][0][1])
    lines = {"A-east": town.route(west, south, east), "A-west": town.route(east, south, west)}
    lines["B-loop"] = town.route(south, east, north, west, south)[:-1]
    names = gs.Network.read(gs.sample.STREETS).graph().attributes["name"].to_pylist()
    tables, fixes = {name: [] for name in ("shapes", "stops", "trips", "stop_times")}, []
    for line, route in lines.items():
        places = shapely.get_coordinates(
            shapely.remove_repeated_points(shapely.LineString(np.concatenate([town.places[arc] for arc in route])))
        )
        tables["shapes"] += [
            {"shape_id": line, "shape_pt_lon": x, "shape_pt_lat": y, "shape_pt_sequence": n}
            for n, (x, y) in enumerate(places)
        ]
        metres = np.cumsum([0, *GEOD.line_lengths(*places.T)])
        at_stops = np.linspace(0, metres[-1], round(metres[-1] / 300) + 1)
        ends = np.cumsum([town.lengths[town.ids[edge]] for edge, _ in route])
        for n, along in enumerate(at_stops):
            x, y = (round(np.interp(along, metres, axis), 6) for axis in places.T)
            street = names[route[min(np.searchsorted(ends, along), len(route) - 1)][0]] or "Stop"
            tables["stops"].append({"stop_id": f"{line}-{n + 1}", "stop_name": street, "stop_lon": x, "stop_lat": y})
        for run in range(8):
            leaves = 7 * 3600 + 600 * (run + 1)
            trip = f"{line}-{leaves // 3600:02}{leaves // 60 % 60:02}"
            tables["trips"].append(
                {
                    "route_id": line[0],
                    "service_id": "weekday",
                    "trip_id": trip,
                    "direction_id": int(line == "A-west"),
                    "shape_id": line,
                }
            )
            for n in range(len(at_stops)):
                due = str(pd.Timedelta(seconds=leaves + 75 * n))[-8:]
                tables["stop_times"].append(
                    {
                        "trip_id": trip,
                        "arrival_time": due,
                        "departure_time": due,
                        "stop_id": f"{line}-{n + 1}",
                        "stop_sequence": n + 1,
                    }
                )
            # It waits at each stop, and the second half of each line is slow.
            waits = [
                (rng.uniform(10, 30), rng.uniform(40, 65) + 25 * (n > len(at_stops) / 2)) for n in range(len(at_stops))
            ]
            seconds = np.cumsum([0, *np.ravel(waits)[:-1]]) + rng.uniform(-20, 150)
            reports = np.arange(-60 + rng.randrange(20), seconds[-1], 20)
            along = np.interp(reports, seconds, at_stops.repeat(2))
            x, y = (np.interp(along, metres, axis) for axis in places.T)
            times = MORNING + pd.to_timedelta(reports + leaves - 7 * 3600, "s")
            own = pd.DataFrame(
                {"id": f"bus {10 * (list(lines).index(line) + 1) + run % 4}", "t": times, "x": x, "y": y, "trip": trip}
            )
            fixes += [own] * (trip != _NEVER_STARTS)
    days = dict.fromkeys(("monday", "tuesday", "wednesday", "thursday", "friday"), 1) | {"saturday": 0, "sunday": 0}
    tables["calendar"] = [{"service_id": "weekday", **days, "start_date": 20260101, "end_date": 20261231}]
    tables["agency"] = [
        {"agency_name": "Sample buses", "agency_url": "https://example.org", "agency_timezone": "Europe/Helsinki"}
    ]
    tables["routes"] = [{"route_id": name, "route_short_name": name, "route_type": 3} for name in "AB"]
    with zipfile.ZipFile(gs.sample.TIMETABLE, "w") as archive:
        for name, rows in tables.items():
            member = zipfile.ZipInfo(f"{name}.txt", START.timetuple()[:6])
            archive.writestr(member, pd.DataFrame(rows).to_csv(index=False), zipfile.ZIP_DEFLATED)
    save(pd.concat(fixes), gs.sample.BUSES, {"id": "bus", "t": "time", "x": "lon", "y": "lat", "trip": "trip_id"})


if __name__ == "__main__":
    streets(sys.argv[1])
    helsinki = Town(gs.Network.read(gs.sample.STREETS))
    ploughs(helsinki, random.Random(1))
    buses(helsinki, random.Random(2))
