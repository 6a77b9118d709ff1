"""A service on a schedule, as the API and the Dashboard show and start it."""

import pandas as pd
import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from geostreamz.service.deployment import Deployment
from tests.scenes import FIX, fix, until
from tests.server.client import TOKEN, Client


@pytest.fixture
def nightly(folder, monkeypatch):
    monkeypatch.setattr(Deployment, "by_name", {})
    (folder / "archive").mkdir()
    pd.DataFrame([fix(0), fix(1, id="b")]).to_csv("archive/1.csv", index=False)
    service = gs.Service("nightly")
    service.input(gs.inputs.Archive("archive"), FIX).motion().output(gs.outputs.Memory())
    yield service
    service.stop()


@pytest.fixture
def server(nightly, folder):
    with gs.serve(folder / "home", port=0, token=TOKEN) as made:
        yield made


@pytest.mark.parametrize("by", ["api", "dashboard"])
def test_a_start_keeps_the_cluster_and_the_schedule(client, nightly, server, by):
    api, board = Client(server.url), gw.Dashboard(nightly)
    nightly.start(every="1h", cluster=gs.Cluster(2, dask=client))
    until(lambda: nightly.status == "scheduled")
    first = nightly.scaling()["time"].item()
    assert api.ok("PUT", "/services/nightly/state?value=started")["status"] == "scheduled"
    assert nightly.scaling()["time"].item() == first
    assert api.ok("PUT", "/services/nightly/state?value=stopped")["status"] == "stopped"
    if by == "api":
        api.ok("PUT", "/services/nightly/state?value=started")
    else:
        board.controls.receive({"command": "start"})
    until(lambda: nightly.status == "scheduled")
    assert nightly.scaling()["time"].item() > first
    with gs.RemoteService(server.url, TOKEN) as remote:
        assert remote.overview().scaling["after"].tolist() == [2]
    board.close()
    nightly.stop()
    nightly.run()
    assert (nightly.status, nightly.started_with) == ("finished", {"every": None, "cluster": None})


def test_a_start_between_two_runs_stays_on_the_cluster_and_the_schedule(client, nightly):
    nightly.start(every="1h", cluster=client)
    until(lambda: nightly.status == "scheduled")
    nightly.start()
    until(lambda: nightly.status == "scheduled")
    assert nightly.scaling()["after"].tolist() == [3]


@pytest.mark.parametrize(
    ("rows", "told"),
    [
        (pd.DataFrame([fix(0) | {"t": "never"}]), "a scheduled run failed: archive: every record was rejected."),
        (pd.DataFrame({"what": [1]}), "a scheduled run could not start: "),
    ],
)
def test_a_failed_run_is_told_until_one_succeeds(nightly, server, folder, rows, told):
    api, board = Client(server.url), gw.Dashboard(nightly)
    good = (folder / "archive/1.csv").read_text()
    nightly.start(every="200ms")
    until(lambda: nightly.status == "scheduled")
    rows.to_csv("next.csv", index=False)
    (folder / "next.csv").replace("archive/1.csv")
    until(lambda: any(notice.startswith(told) for notice in nightly.notices()))
    assert api.get("/services/nightly")["error"].startswith(told)
    assert api.ask("GET", "/health").status == 503
    assert board.controls.snapshot().content["errors"][0].startswith(told)
    board.close()
    (folder / "next.csv").write_text(good)
    (folder / "next.csv").replace("archive/1.csv")
    until(lambda: api.ask("GET", "/health").status == 200)
    assert nightly.error is None
