"""The reference workload in other tools, each as its own users would write it.

Each function takes the events, the table and the shapes, does what can be done ahead, and returns what to time. That
gives a DataFrame of transitions. None of these tools is a dependency; `requirements.txt` here lists them.
"""

import importlib.util

import geopandas
import pandas as pd
import pyarrow as pa
import shapely
import streamz

from tests.benchmarks.workload import LEAST_KNOTS

# A track's positions are numbered. A stay in a fence is a run of numbers, which ends at the position after it.
SQL = f"""
WITH moving AS (
    SELECT e.*, t.fleet, e.knots * 1.852 AS kmh, row_number() OVER (PARTITION BY e.id ORDER BY e.time) AS n
    FROM events e LEFT JOIN fleets t ON e.id = t.id WHERE e.knots >= {LEAST_KNOTS}
), inside AS (
    SELECT m.id, m.n, f.fence FROM moving m JOIN fences f ON ST_Intersects(f.geometry, ST_Point(m.x, m.y))
), changes AS (
    SELECT id, fence, n + step AS n, sum(1 - 2 * step) AS change
    FROM inside CROSS JOIN (VALUES (0), (1)) AS steps(step) GROUP BY id, fence, n + step HAVING sum(1 - 2 * step) <> 0
)
SELECT m.*, c.fence, CASE WHEN c.change > 0 THEN 'enter' ELSE 'exit' END AS transition
FROM changes c JOIN moving m ON c.id = m.id AND c.n = m.n
"""


def changes(event, before, now):
    pairs = [("exit", fence) for fence in before - now] + [("enter", fence) for fence in now - before]
    return [{**event, "transition": transition, "fence": fence} for transition, fence in pairs]


def plain_streamz(frame, table, shapes):
    records, fleets = frame.to_dict("records"), dict(zip(table["id"], table["fleet"], strict=True))
    tree = shapely.STRtree(shapes)

    def run():
        inside, transitions = {}, []

        def cross(event):
            now = set(tree.query(shapely.Point(event["x"], event["y"]), "intersects").tolist())
            before, inside[event["id"]] = inside.get(event["id"], set()), now
            return changes(event, before, now)

        source = streamz.Stream()
        moving = source.filter(lambda event: event["knots"] >= LEAST_KNOTS)
        enriched = moving.map(lambda event: {**event, "fleet": fleets.get(event["id"])})
        calculated = enriched.map(lambda event: {**event, "kmh": event["knots"] * 1.852})
        sink = calculated.map(cross).flatten().sink(transitions.append)
        for record in records:
            source.emit(record)
        sink.destroy()
        return transitions

    return run


def geopandas_sjoin(frame, table, shapes):
    fences = geopandas.GeoDataFrame({"fence": range(len(shapes))}, geometry=shapes)

    def run():
        moving = frame[frame["knots"] >= LEAST_KNOTS].merge(table, on="id", how="left")
        moving["kmh"], moving["n"] = moving["knots"] * 1.852, moving.groupby("id").cumcount()
        points = geopandas.GeoDataFrame(moving[["id", "n"]], geometry=geopandas.points_from_xy(moving.x, moving.y))
        # With the fences on the left, GEOS prepares each once. That is several times faster than the other way round.
        inside = fences.sjoin(points, predicate="intersects")[["id", "n", "fence"]]
        both = inside.merge(inside.assign(n=inside["n"] + 1), how="outer", indicator=True)
        found = both[both["_merge"] != "both"]
        found = found.assign(transition=found["_merge"].eq("left_only").map({True: "enter", False: "exit"}))
        return found.merge(moving, on=["id", "n"])

    return run


def sedona(frame, table, shapes):
    import sedonadb

    context = sedonadb.connect()
    context.sql("SET datafusion.execution.target_partitions = 1").execute()
    for name, data in _tables(frame, table, shapes).items():
        context.create_data_frame(data).to_memtable().to_view(name)
    context.sql("SELECT fence, ST_GeomFromWKB(wkb) AS geometry FROM shapes").to_memtable().to_view("fences")
    return lambda: context.sql(SQL).to_arrow_table()


def duckdb_spatial(frame, table, shapes):
    import duckdb
    import duckdb_extensions

    connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    duckdb_extensions.import_extension("spatial", con=connection)
    connection.load_extension("spatial")
    for name, data in _tables(frame, table, shapes).items():
        connection.from_arrow(data).create(name)
    connection.execute("CREATE TABLE fences AS SELECT fence, ST_GeomFromWKB(wkb) AS geometry FROM shapes")
    return lambda: connection.execute(SQL).to_arrow_table()


def bytewax(frame, table, shapes):
    import bytewax.operators as op
    from bytewax.dataflow import Dataflow
    from bytewax.testing import TestingSink, TestingSource, run_main

    records, fleets = frame.to_dict("records"), dict(zip(table["id"], table["fleet"], strict=True))
    tree, prepared = shapely.STRtree(shapes), shapely.force_2d(shapes)
    shapely.prepare(prepared)

    def locate(events):
        points = shapely.points([each["x"] for each in events], [each["y"] for each in events])
        rows, fences = tree.query(points)
        inside, found = shapely.intersects(prepared[fences], points[rows]), [set() for _ in events]
        for row, fence in zip(rows[inside].tolist(), fences[inside].tolist(), strict=True):
            found[row].add(fence)
        return [(event["id"], (event, now)) for event, now in zip(events, found, strict=True)]

    def run():
        flow, transitions = Dataflow("reference"), []
        events = op.input("events", flow, TestingSource(records, batch_size=10_000))
        moving = op.filter("moving", events, lambda event: event["knots"] >= LEAST_KNOTS)
        typed = op.map(
            "typed", moving, lambda each: {**each, "fleet": fleets.get(each["id"]), "kmh": each["knots"] * 1.852}
        )
        located = op.flat_map_batch("locate", typed, locate)
        crossed = op.stateful_flat_map(
            "cross", located, lambda was, item: (item[1], changes(item[0], was or set(), item[1]))
        )
        op.output("out", op.key_rm("values", crossed), TestingSink(transitions))
        run_main(flow)
        return transitions

    return run


def _tables(frame, table, shapes):
    fences = pa.table({"fence": range(len(shapes)), "wkb": shapely.to_wkb(shapes)})
    return {"events": pa.Table.from_pandas(frame), "fleets": pa.Table.from_pandas(table), "shapes": fences}


def as_counts(transitions):
    """Return what must be the same for all, in one order."""
    names = ["id", "x", "transition", "fence"]
    rows = (
        transitions.select(names).to_pandas() if isinstance(transitions, pa.Table) else pd.DataFrame(transitions)[names]
    )
    return sorted(zip(rows["id"], rows["x"], rows["transition"], rows["fence"].astype(int), strict=True))


_ALL = {
    "plain streamz": ("streamz", plain_streamz),
    "GeoPandas": ("geopandas", geopandas_sjoin),
    "SedonaDB": ("sedonadb", sedona),
    "DuckDB": ("duckdb_extension_spatial", duckdb_spatial),
    "bytewax": ("bytewax", bytewax),
}
INSTALLED = {name: peer for name, (module, peer) in _ALL.items() if importlib.util.find_spec(module)}
MISSING = [name for name in _ALL if name not in INSTALLED]
