"""What each format's release left on disk opens whole."""

import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from aiohttp import web

import geostreamz as gs
from geostreamz.storage.folder import VERSION
from tests.runtime.stored import make_windows
from tests.runtime.stored.make import BY_THE_WALL_CLOCK, POSTED, fences_of, records, start, start_posted
from tests.scenes import OUTSIDE, fix, until
from tests.servers import web_server


@pytest.fixture(params=range(1, VERSION + 1))
def stored(request, folder):
    shutil.unpack_archive(Path(__file__).with_name("stored") / f"format-{request.param}.zip")
    return folder


@pytest.mark.parametrize("workers", [None, pytest.param(2, marks=pytest.mark.server)])
def test_a_state_folder_goes_on(stored, monkeypatch, workers):
    posted = []

    async def take(request):
        body = await request.json()
        posted.extend(body if isinstance(body, list) else [body])
        return web.Response()

    with web_server(take) as url:
        monkeypatch.setenv("STORED_HOOK", url)
        told = len(gs.Service("stored").notices())
        service = start(workers)
        service.push("feed", records(2))
        until(lambda: len(posted) >= 90)
        service.stop()
    assert [each for each in service.notices()[told:] if "reset" in each or "no longer" in each] == []
    in_order = partial(sorted, key=lambda row: row[0] * bool(workers))  # workers keep the order within each track
    sent = [(record["id"], record["n"]) for part in range(3) for record in records(part)]
    assert in_order((row["id"], row["n"]) for row in posted) == in_order(sent)
    assert service.rejects()["position"].tolist() == [31]
    assert [(each.name, each.shape.bounds[2] > 1) for each in fences_of(service)] == [("A", True), ("B", True)]
    expected = [each for each in (stored / "expected").glob("*.jsonl") if each.stem not in BY_THE_WALL_CLOCK]
    assert len(expected) > 10
    for each in expected:
        if each.stem == "proximity" and "other_age_seconds" not in each.read_text():  # it then took fixes as they were
            meetings = pd.read_json(stored / "out" / each.name, lines=True).groupby("meeting_id")["transition"]
            assert set(meetings.agg(" ".join)) - {"meet"} == {"meet part"}
            continue
        assert (stored / "out" / each.name).read_text() == each.read_text(), each.name


def test_a_post_that_was_kept_as_it_came_comes_out(stored):
    assert any(b"id;t;x;y;n" in each.read_bytes() for each in stored.glob("posted.state/journals/*/*"))
    service, _ = start_posted()
    service.stop()
    assert pd.read_csv("posted.csv", parse_dates=["t"]).to_dict("records") == POSTED.to_dict("records")


def test_a_recording_replays(stored, service):
    flow = service.input(gs.inputs.Recording("recording"))
    fences = gs.Service.load("stored.yaml")
    visits = flow.geofence(fences_of(fences), exit_hold="2s").output(gs.outputs.Memory())
    assert service.run().iloc[0]["in"] >= 31
    assert set(visits.to_pandas()["fence"]) == {"A", "B"}


@pytest.mark.parametrize("edit", [{}, {"expire_after": "1d"}])
def test_the_windows_of_format_1_go_on_in_a_csv_that_gains_a_column(folder, edit):
    shutil.unpack_archive(Path(__file__).with_name("stored") / "format-1-windows.zip")
    assert "revision" not in (folder / "counts.csv").read_text()
    service = make_windows.start(state=None, **edit)  # the default is the same folder, and its stop gives the windows
    service.push("feed", [fix(3_702, n=1), fix(3_703, OUTSIDE, n=2)])
    service.push("feed", fix(2))  # its window was given, and format 1 did not keep it
    service.stop()
    windows = pd.read_csv("counts.csv")[["count", "kinds", "revision"]]
    assert windows.fillna(-1).to_numpy().tolist() == [[2, 2, -1], [4, 3, 0]]
    assert service.stats().query("type == 'window'")["late"].item() == 1
    reopened = ["reset", "first_seen"] * len(edit)
    assert pd.read_csv("visits.csv")["cause"].tolist() == ["first_seen", *reopened, "moved"]
