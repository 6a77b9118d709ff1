"""Clusters to test on, and services to run there."""

import logging
import os
import signal

import distributed
import pandas as pd
import pyarrow as pa

import geostreamz as gs
from geostreamz.cluster import scaling
from geostreamz.cluster.worker.handler import handler_of
from tests.scenes import FIX, until


def local_cluster(count, threads=4):
    return distributed.LocalCluster(
        n_workers=count,
        threads_per_worker=threads,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


def kill(client, worker):
    os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)


def pipelines(client):
    """Return how many pipelines each worker runs."""
    return sorted(client.run(lambda dask_worker: len(handler_of(dask_worker).pipelines)).values())


def scaler(monkeypatch):
    """Return a function that takes a service with a range of workers to some number, whatever its load."""
    decisions = []
    monkeypatch.setattr(scaling.Scaler, "judge", lambda *_: decisions.pop() if decisions else None)

    def scale(service, count):
        decisions.append((count, "the test says so."))
        until(lambda: len(service.workers()) == count, 90)

    return scale


def scale_to(count, scale, assignments):
    """Return an action that moves a service's partitions during a pause, so that its input cannot end first."""

    def act(service):
        service.pause()
        scale(service, count)
        until(lambda: len(assignments[-1]) == count, 60)
        assert service.status == "paused"
        service.resume()

    return act


def as_archive(events, folder, order="time", files=6):
    """Return an archive of the events, whose files follow each other in time, or else each have some tracks."""
    folder.mkdir()
    parts = events.index * files // len(events) if order == "time" else pd.factorize(events["id"])[0] % files
    for part, rows in events.groupby(parts):
        rows.to_parquet(folder / f"{part}.parquet") if part % 2 else rows.to_csv(folder / f"{part}.csv", index=False)
    return gs.inputs.Archive(folder)


def by_track(rows, track="id"):
    return rows.sort_values(track, kind="stable", ignore_index=True)


def harbour(name, events, fences, **options):
    """Return a service with a step of each kind that keeps state, and what collects each one's rows."""
    service = gs.Service(name, **options)
    source = events if isinstance(events, gs.inputs.Input) else gs.inputs.Frame(events)
    ships = service.input(source, FIX, name="ships")
    crossings, moving = ships.geofence(fences, dwell="30min", expire_after="6h", name="zones"), ships.motion()
    flows = {
        "crossings": crossings,
        "motion": moving,
        "incidents": moving.incident("speed_mps > 5"),
        "gaps": ships.track_gap("10min"),
        "by_fence": crossings.window("1h", key="fence"),
        "by_track": ships.window("10min", key="id"),
        "meetings": ships.proximity("100m"),
    }
    return service, {name: flow.output(gs.outputs.Memory(last=10**7), name=name) for name, flow in flows.items()}


def outcome(service, outputs):
    counts = service.stats()[["in", "accepted", "filtered", "late", "rejected", "out"]]
    return {
        "counts": counts,
        "rejects": service.rejects(),
        **{name: output.to_pandas() for name, output in outputs.items()},
    }


def assert_same(found, expected):
    for name, rows in expected.items():
        assert len(rows) or name == "rejects", name
        pd.testing.assert_frame_equal(found[name], rows, obj=name)


class Counting(gs.steps.Step):
    """A step that numbers each track's rows in `n`, and fails at the `n` that the variable FAILS_AT has."""

    type: str = "counting"

    def bind(self, inputs, resources):
        return CountingOperator(inputs["in"])


class CountingOperator(gs.steps.KeyedOperator):
    def __init__(self, definition):
        super().__init__(definition, ["id"], 10**12, {"count": 0})
        self.outputs = {"out": definition}

    def follow(self, batch, grouped, out):
        counts = [0] * len(batch)
        for row, slot in zip(grouped.rows, grouped.slots, strict=True):
            self.state["count"][slot] += 1
            counts[row] = self.state["count"][slot]
            if str(batch["n"][row]) == os.environ.get("FAILS_AT"):
                raise RuntimeError("it is broken")
        out.emit(batch.with_columns(batch.definition, {"n": pa.array(counts, pa.int64())}))
