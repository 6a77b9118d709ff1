"""Every format that a `File` output writes, and the GeoPackage output, beside a library that writes the same rows."""

import os
import time
from pathlib import Path

import geopandas
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import geostreamz as gs
from tests.benchmarks.wide.case import Case, CpuSeconds, run, ships

FEWER = (1, 1_000, 200_000)


def with_children(job):
    """Return the CPU time of a job and of the processes that it has waited for."""

    def now():
        return time.process_time() + os.times().children_user + os.times().children_system

    began = now()
    job()
    return CpuSeconds(now() - began)


def as_table(frame):
    return pa.Table.from_pandas(frame, nthreads=1)


def write_csv(frame, path):
    with pa.output_stream(path) as file:
        pyarrow.csv.write_csv(as_table(frame), file)


def write_parquet(frame, path):
    pyarrow.parquet.write_table(as_table(frame), path, compression="zstd")


def write_json(frame, path):
    frame.to_json(path, orient="records", date_format="iso", lines=path.endswith("l"))


def write_features(frame, path):
    points = geopandas.GeoDataFrame(frame, geometry=geopandas.points_from_xy(frame["LON"], frame["LAT"], crs=4326))

    def write():
        points.to_file(path, driver="GPKG" if path.endswith(".gpkg") else "GeoJSON")

    return with_children(write)


def output_case(name, suffix, floor, write, output=gs.outputs.File, **options):
    def prepare(count):
        frame = ships(count)

        def ours():
            return with_children(lambda: run(gs.inputs.Frame(frame), output=output(f"ours{suffix}")))

        def theirs():
            Path(f"floor{suffix}").unlink(missing_ok=True)
            return write(frame, f"floor{suffix}")

        yield ours, theirs

    return Case(f"Write {name}", floor, prepare, **options)


_CSV, _JSON = ("pyarrow's `write_csv`", write_csv), ("pandas's `to_json`", write_json)
_FEATURES = "`GeoDataFrame.to_file`", write_features
CASES = [
    output_case("CSV", ".csv", *_CSV),
    output_case("CSV through gzip", ".csv.gz", *_CSV, sizes=FEWER),
    output_case("TSV", ".tsv", *_CSV),
    output_case("the Simulator's form", ".csv", *_CSV, lambda path: gs.outputs.File(path, format="simulator")),
    output_case("JSON", ".json", *_JSON),
    output_case("JSON Lines", ".jsonl", *_JSON),
    output_case("GeoJSON", ".geojson", *_FEATURES, sizes=FEWER),
    output_case("Esri JSON", ".esrijson", f"{_FEATURES[0]}, as GeoJSON", write_features, sizes=FEWER),
    output_case("Parquet", ".parquet", "pyarrow's `write_table`, with no geometry", write_parquet),
    output_case("GeoPackage", ".gpkg", *_FEATURES, gs.outputs.GeoPackage, sizes=FEWER),
    output_case(
        "GeoPackage, the latest of each track",
        ".gpkg",
        *_FEATURES,
        lambda path: gs.outputs.GeoPackage(path, mode="latest"),
        sizes=FEWER,
    ),
]
