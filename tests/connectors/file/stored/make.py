"""Made `unsigned.zip` with the first release, whose outputs have no signature. Never write that archive again."""

import os
import shutil
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import geostreamz as gs

FIX = gs.Definition(
    "fix",
    fields={"id": "string", "t": "date", "x": "double", "y": "double", "n": "long"},
    track_id="id",
    time="t",
    geometry={"x": "x", "y": "y"},
)
RECORDS = [
    {"id": name, "t": f"2024-01-01T00:00:0{n}.25Z", "x": 0.1 * n, "y": 2.0, "n": n or None}
    for n, name in enumerate(["007", "=1+1", 'a "b",\nc', "Æ"])
]
FINITE = dict.fromkeys(("csv", "csv.gz", "tsv", "jsonl", "json", "geojson", "parquet", "gpkg"))
FINITE |= {"esri.json": "esri_json", "16.csv": {"type": "csv", "encoding": "utf-16"}}


def output_for(suffix):
    name = f"finite.{suffix}"
    return gs.outputs.GeoPackage(name) if suffix == "gpkg" else gs.outputs.File(name, format=FINITE[suffix])


def start_counting():
    """Start a live service whose windows go to a CSV file and a GeoPackage."""
    service = gs.Service("counting", state="counting.state")
    counts = service.input(gs.inputs.Push(), FIX, name="feed").window("1s", name="counts")
    counts.output(gs.outputs.File("counts.csv"), name="csv")
    counts.output(gs.outputs.GeoPackage("counts.gpkg"), name="gpkg")
    service.start()
    return service


if __name__ == "__main__":
    import pandas as pd

    archive = Path(__file__).resolve().with_name("unsigned")
    os.chdir(tempfile.mkdtemp())
    finite = gs.Service("finite")
    fixes = finite.input(gs.inputs.Frame(pd.DataFrame(RECORDS)), FIX)
    for suffix in FINITE:
        fixes.output(output_for(suffix))
    finite.run()
    counting = start_counting()
    counting.push("feed", [RECORDS[0] | {"t": datetime.now(UTC)}] * 3)
    while not counting.stats().loc["csv", "out"]:
        time.sleep(0.1)
    counting.stop()
    shutil.make_archive(str(archive), "zip")
