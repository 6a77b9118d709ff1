"""Geofencing where it is hardest. Each function yields rows of (measure, result, target)."""

import gc
import io
import os
import tempfile
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import shapely

import geostreamz as gs
from tests.benchmarks import workload
from tests.scenes import until


def timed(call, clock=time.perf_counter):
    began = clock()
    result = call()
    return clock() - began, result


def service_of(source, table, fences, output=None, **options):
    service = gs.Service("benchmark", **options)
    events = service.input(source, workload.EVENT, name="feed")
    return service, workload.transitions_of(events, table, fences).output(
        output or gs.outputs.Memory(last=1), name="out"
    )


def indexed(shapes):
    fences = workload.as_geofences(shapes)
    fences.current().prepare()
    return fences


def seconds_of(frame, table, fences, **options):
    return timed(service_of(gs.inputs.Frame(frame), table, fences, **options)[0].run)[0]


def ratio(one, other, repeats=5):
    """Return the median of `one` over `other`, which take turns after a first call each, and the median of each."""
    pairs = np.array([(one(), other()) for _ in range(repeats + 1)][1:])
    return np.median(pairs[:, 0] / pairs[:, 1]), *np.median(pairs, axis=0)


def files(shapes, within, events):
    frame, table = workload.walks(events, 10_000, within)
    fences = indexed(shapes)
    with tempfile.TemporaryDirectory() as folder:
        for suffix, target in (("csv", 4), ("jsonl", 2.5)):
            path = Path(folder, f"events.{suffix}")
            with path.open("wb") as file:
                for start in range(0, len(frame), 500_000):
                    file.write(_as_text(frame[start : start + 500_000], suffix, header=not start))
            module = pyarrow.csv if suffix == "csv" else pyarrow.json
            read = getattr(module, "read_csv" if suffix == "csv" else "read_json")
            out = gs.outputs.File(Path(folder, f"transitions.{suffix}"))
            times, ours, _ = ratio(
                lambda path=path, out=out: timed(service_of(gs.inputs.File(path), table, fences, out)[0].run)[0],
                lambda path=path, read=read, module=module: timed(
                    lambda: read(path, module.ReadOptions(use_threads=False))
                )[0],
                repeats=2,
            )
            path.unlink()
            yield (
                f"{suffix.upper()} file to transitions file, over pyarrow reading it",
                f"{times:.1f} times as long; {events / ours:,.0f} events/s",
                f"{target} at most",
            )


def _as_text(frame, suffix, header):
    frame = frame.assign(x=frame["x"].round(6), y=frame["y"].round(6), knots=frame["knots"].round(1))
    if suffix == "jsonl":
        return frame.to_json(orient="records", lines=True, date_format="iso").encode()
    times = pa.array(np.datetime_as_string(frame["time"].dt.tz_localize(None).to_numpy(), "ms", "UTC"))
    rows, sink = pa.Table.from_pandas(frame, preserve_index=False).set_column(1, "time", times), io.BytesIO()
    pyarrow.csv.write_csv(rows, sink, pyarrow.csv.WriteOptions(include_header=header, quoting_style="none"))
    return sink.getvalue()


def world(within, events):
    """The same walks and fences, with each district of the city moved to a place of its own on the globe."""
    shapes, (frame, table) = workload.small_fences(100_000, 20, 60, within), workload.walks(events, 10_000, within)
    places = np.random.default_rng(2).uniform((-100, -95), (250, 25), (64, 64, 2))

    def shifts(points):
        return places[tuple((points // 0.02 % 64).astype(int).T)]

    centres = np.repeat(
        shifts(shapely.get_coordinates(shapely.centroid(shapes))), shapely.get_num_coordinates(shapes), axis=0
    )
    scattered = indexed(shapely.transform(shapes, lambda points: points + centres))
    moved = frame[["x", "y"]].to_numpy()
    moved = moved + shifts(moved)
    spread, city = frame.assign(x=moved[:, 0], y=moved[:, 1]), indexed(shapes)
    share, _, seconds = ratio(lambda: seconds_of(frame, table, city), lambda: seconds_of(spread, table, scattered))
    yield (
        "100,000 fences over the world, against one city",
        f"{share:.2f} of the rate; {events / seconds:,.0f} events/s",
        "0.5 at least",
    )


def countries(events):
    if path := next(Path(os.environ.get("GEOSTREAMZ_TEST_DATA", "none"), "fences").glob("*countries*"), None):
        fences, (frame, table) = gs.Geofences.read(path), workload.walks(events, 10_000)
        fences.current().prepare()
        starts = np.random.default_rng(3).uniform((-100, -95), (250, 25), (10_000, 2))
        shift = starts[frame["id"].str.removeprefix("vehicle-").astype(int)]
        frame = frame.assign(x=frame["x"] + shift[:, 0], y=frame["y"] + shift[:, 1])
        seconds = np.median([seconds_of(frame, table, fences) for _ in range(5)])
        yield f"Natural Earth's {len(fences)} countries", f"{events / seconds:,.0f} events/s", ""


def growth(shapes, within, events):
    fences, (frame, table) = indexed(shapes), workload.walks(10 * events, 10_000, within)
    times, _, _ = ratio(lambda: seconds_of(frame, table, fences), lambda: seconds_of(frame[:events], table, fences), 3)
    yield "Ten times the events", f"{times:.1f} times as long", "11 at most"
    crowd, names = workload.walks(10 * events, events, within)
    share, _, seconds = ratio(lambda: seconds_of(frame, table, fences), lambda: seconds_of(crowd, names, fences), 2)
    yield (
        f"{events:,} tracks, against 10,000",
        f"{share:.2f} of the rate; {len(crowd) / seconds:,.0f} events/s",
        "0.33 at least",
    )
    yield (
        "Memory of a track: after 4, 7 and 10 reports",
        ", ".join(f"{_bytes_held(crowd[: rounds * events], names, fences) / events:.0f}" for rounds in (4, 7, 10))
        + " bytes",
        "300 at most",
    )


def _bytes_held(frame, table, fences):
    """Return all that numpy and Arrow hold for a service once it has run, beyond its table."""
    service, _ = service_of(gs.inputs.Frame(frame[:1]), table, fences)
    service.run()
    service, _ = service_of(gs.inputs.Frame(frame), table, fences)
    gc.collect()
    tracemalloc.start()
    before = pa.total_allocated_bytes()
    service.run()
    gc.collect()
    held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    return held


def batches(shapes, within):
    fences, (frame, table) = indexed(shapes), workload.walks(500_000, 10_000, within)
    seconds_of(frame, table, fences)
    for rows, count in ((1, 30_000), (100, 200_000), (1_000, 500_000)):
        seconds = seconds_of(frame[:count], table, fences, batch_rows=rows)
        target = "1 ms at most" if rows == 1 else ""
        yield (
            f"Batches of {rows:,}",
            f"{seconds / count * rows * 1e3:.2f} ms each; {count / seconds:,.0f} events/s",
            target,
        )


def edits(within, events):
    shapes, (frame, table) = workload.small_fences(100_000, 20, 60, within), workload.walks(events, 10_000, within)
    began = time.perf_counter()
    fences = workload.as_geofences(shapes)
    service, rows = service_of(gs.inputs.Push(), table, fences)
    service.start()
    service.push("feed", frame[:100])
    until(lambda: len(rows.to_pandas()))
    yield "From 100,000 shapes to the first answer", f"{time.perf_counter() - began:.2f} s", "2 s at most"

    fences.current().prepare()
    service.push("feed", frame[100:50_000])
    service.flush()
    delays = []
    for number, event in enumerate(frame[49_950:50_000].query("knots > 2").itertuples()):
        began = time.perf_counter()
        fences.add_circle(f"new {number}", event.x, event.y, 5)
        service.flush()
        delays.append(time.perf_counter() - began)
        assert rows.to_pandas()["fence"].item() == f"new {number}"
    service.stop()
    yield (
        "An edit to them, until its transition is out",
        f"{np.median(delays) * 1e3:.0f} ms; worst {max(delays) * 1e3:.0f}",
        "100 ms at most",
    )

    def while_editing():
        done = threading.Event()

        def edit():
            while not done.wait(0.1 - time.monotonic() % 0.1):
                fences.change(str(number := np.random.randint(len(shapes))), shapely.buffer(shapes[number], 1e-5))

        editor = threading.Thread(target=edit)
        editor.start()
        seconds = seconds_of(frame, table, fences)
        done.set()
        editor.join()
        return seconds

    share, _, seconds = ratio(lambda: seconds_of(frame, table, fences), while_editing)
    yield "Ten edits a second to them, against none", f"{share:.2f} of the rate; {events / seconds:,.0f} events/s", ""
