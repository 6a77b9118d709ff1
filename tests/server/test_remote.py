"""Reading a service from elsewhere."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import trustme

import geostreamz as gs
from geostreamz.server.state import newest_rows
from tests.scenes import FIX, boxes, fix, until
from tests.server.client import SHOP, TOKEN


@pytest.fixture
def port(alone, home):
    """A service, its fences, and a server that was there before it started."""
    service, fences = gs.Service("port/é"), boxes(H=0)
    fences.add_circle("buoy", 5, 5, 100, depth=12)
    ships = service.input(gs.inputs.Push(), FIX, name="ships")
    ships.geofence(fences, name="crossings").output(gs.outputs.Memory(last=9), name="seen")
    with gs.serve(home, port=0, token=TOKEN) as server, gs.RemoteService(server.url, TOKEN) as remote:
        service.start()
        yield service, fences, remote
        service.stop()


@pytest.mark.parametrize("seed", range(3))
def test_the_changes_add_up_to_each_tracks_newest_row(port, monkeypatch, seed):
    monkeypatch.setattr(newest_rows, "ENOUGH_WAITING_ROWS", 500)
    (service, _, remote), random = port, np.random.default_rng(seed)
    expected, heard, cursor = {}, {}, ""
    for first in range(0, 400, 20):
        rows = [
            fix(n - int(random.integers(60)), None if random.random() < 0.2 else 1.0, str(random.integers(30)), n=n)
            for n in range(first, first + 20)
        ]
        for row in rows:
            if row["x"] and row["t"] >= expected.get(row["id"], row)["t"]:
                expected[row["id"]] = row
        service.push("ships", rows)
        service.flush()
        if first % 60 == 20:
            news = remote.positions("ships", cursor)
            assert news.anew == (not cursor)
            heard, cursor = heard | {row["id"]: row["n"] for row in news.rows.data.to_pylist()}, news.cursor
            assert heard == {track: row["n"] for track, row in expected.items()}
    assert len(remote.positions("ships", cursor).rows) == 0
    assert len(remote.positions("ships").rows) == len(expected)
    service.stop()
    service.start()
    assert remote.positions("ships", cursor).anew


def test_it_gives_what_the_service_itself_does(port):
    service, fences, remote = port
    service.push("ships", [fix(0, n=2**60 + 1), {"id": "b", "x": "east"}])
    service.flush()
    seen = remote.overview()
    steady = ["kind", "type", "in", "rejected", "out", "lag_events", "health"]
    pd.testing.assert_frame_equal(seen.stats[steady], service.stats()[steady])
    assert seen.stats.dtypes.equals(service.stats().dtypes)
    assert (seen.status, seen.positions, list(seen.elements)) == ("running", ["ships"], list(service.started))
    assert seen.links.to_dict() == service.links().to_dict()
    assert list(remote.rejects()["reason"]) == list(service.rejects()["reason"])
    assert list(remote.latest("ships")["n"]) == [2**60 + 1]
    assert remote.transitions("crossings").rows["transition"] == pa.array(["enter"])
    ((collection, version, *_),) = seen.fences
    assert remote.geofences(collection).to_geojson() == fences.to_geojson()
    assert remote.overview().fences[0][1] == version
    fences.remove("H")
    until(lambda: remote.overview().fences[0][1] != version)


def test_mistakes_are_named_and_never_show_the_token(api, server):
    def refusal(*arguments, **options):
        with pytest.raises(gs.Error) as raised, gs.RemoteService(*arguments, **options) as remote:
            remote.overview()
        assert not isinstance(raised.value, gs.RemoteService.Unreachable)
        assert TOKEN not in str(raised.value)
        return str(raised.value)

    for name in ("shop", "stall"):
        api.ok("PUT", f"/services/{name}", SHOP)
    assert "name one with service=" in refusal(server.url, TOKEN)
    assert "Did you mean 'shop'" in refusal(server.url, TOKEN, service="shp")
    assert "refuses the token" in refusal(server.url, TOKEN + "x")
    assert "needs its token" in refusal(server.url)
    assert "no query" in refusal(f"{server.url}?token={TOKEN}", TOKEN)
    with gs.RemoteService(server.url, TOKEN, service="shop") as remote:
        assert (remote.overview().status, TOKEN in repr(remote) + repr(vars(remote))) == ("new", False)


def test_tls_is_verified(folder, home):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    gs.Service("shop")
    with gs.serve(home, port=0, token=TOKEN, tls={"cert": "own.pem"}) as server:
        with gs.RemoteService(server.url, TOKEN) as remote, pytest.raises(gs.Error, match="not trusted"):
            remote.overview()
        with gs.RemoteService(server.url, TOKEN, ca="ca.pem") as remote:
            assert remote.overview().status == "new"
