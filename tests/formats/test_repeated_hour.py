"""Local times in the hour that comes twice in autumn."""

import os

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.connectors.folder import new_records
from geostreamz.connectors.python import frame
from geostreamz.formats.decode import files
from geostreamz.runtime.sources import arrivals
from tests.scenes import result, until

ZONE = "America/New_York"
CHANGE = pd.Timestamp("2023-11-05 06:00Z")
FIELDS = {"id": "string", "t": {"type": "date", "timezone": ZONE}, "n": "long"}
LOG = gs.Definition("log", fields=FIELDS, track_id="id", time="t")


def log(**tracks):
    """Return a log in time order. Each track is given its minutes from the change, which ``n`` holds too."""
    rows = sorted((minute, name) for name, minutes in tracks.items() for minute in minutes)
    return pd.DataFrame([{"id": name, "t": local(minute), "n": minute} for minute, name in rows])


def local(minute):
    return f"{(CHANGE + pd.Timedelta(minutes=minute)).tz_convert(ZONE):%Y-%m-%d %H:%M:%S}"


def minutes_read(rows):
    """Return the minutes of the rows, once each is seen to have its true time."""
    assert ((rows["t"] - CHANGE) / pd.Timedelta(minutes=1)).tolist() == rows["n"].tolist()
    return rows["n"].tolist()


def replayed(service, rows, definition=LOG):
    return result(service.input(gs.inputs.Frame(rows), definition))


FLEET = log(a=range(-120, 121), b=range(-119, -20, 3), c=range(10, 100, 2), d=range(-40, 50, 7), e=range(-170, 180, 60))
ORDERS = {
    "by time": FLEET,
    "newest first": FLEET[::-1],
    "by track": FLEET.sort_values("id", kind="stable"),
    "by track, newest first": FLEET.sort_values("id", kind="stable")[::-1],
}


def test_a_once_a_minute_log_is_read_whole(service, folder):
    log(a=range(-120, 121)).to_csv("log.csv", index=False)
    assert minutes_read(result(service.input(gs.inputs.File("log.csv"), LOG))) == list(range(-120, 121))
    assert service.rejects().empty


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("way", ["file", "frame", "archive", "folder", "large folder", "push"])
def test_the_order_settles_the_hour_across_chunks(request, folder, monkeypatch, way, order):
    monkeypatch.setattr(files, "BLOCK_SIZE", 500)
    monkeypatch.setattr(frame, "CHUNK_ROWS", 17)
    monkeypatch.setattr(new_records, "MOST_AS_A_MESSAGE", 20 if way == "large folder" else 1000)
    rows, service = ORDERS[order], gs.Service(request.node.nodeid, batch_rows=50)
    (folder / "in").mkdir()
    size = 40 if way == "archive" else len(rows)
    for start in range(0, len(rows), size):
        rows[start : start + size].to_csv(f"in/{start}.csv", index=False)
    stored = {"file": gs.inputs.File("in/0.csv"), "frame": gs.inputs.Frame(rows), "archive": gs.inputs.Archive("in")}
    if way in stored:
        found = result(service.input(stored[way], LOG))
    else:
        source = gs.inputs.Push() if way == "push" else gs.inputs.Folder("in", every="5ms", settle="5ms")
        memory = service.input(source, LOG, name="feed").output(gs.outputs.Memory(last=10_000))
        service.start()
        if way == "push":
            service.push("feed", rows)
        until(lambda: service.stats().loc["feed", "in"] == len(rows))
        service.stop()
        found = memory.to_pandas()
    assert minutes_read(found) == FLEET["n"].tolist()


def test_a_folder_settles_dates_that_a_file_spells_in_its_own_way(service, folder):
    rows = log(a=range(-90, 90))
    (folder / "in").mkdir()
    rows.assign(t=pd.to_datetime(rows["t"]).dt.strftime("%d %b %Y %H:%M")).to_csv("in/a.csv", index=False)
    os.utime("in/a.csv", (1, 1))
    memory = service.input(gs.inputs.Folder("in", settle="1ms", every="5ms"), LOG).output(
        gs.outputs.Memory(last=10_000)
    )
    service.start()
    until(lambda: len(memory.to_pandas()) >= 180)
    assert minutes_read(memory.to_pandas()) == list(range(-90, 90))


def test_the_log_settles_a_track_that_is_heard_once(service):
    assert len(minutes_read(replayed(service, log(a=range(-70, 70), b=[-30], c=[30])))) == 142


def test_a_log_with_no_track_id_may_repeat_times_and_step_back_a_little(service):
    minutes = [minute + late for minute in range(-80, 80) for late in (0, 0, -1)]
    rows = pd.DataFrame({"id": "a", "t": list(map(local, minutes)), "n": minutes})
    assert minutes_read(replayed(service, rows, gs.Definition(fields=FIELDS, time="t"))) == sorted(minutes)


def test_each_autumn_of_a_long_log_is_settled(service):
    minutes = [year * 364 * 24 * 60 + minute for year in (0, 1) for minute in range(-100, 100, 10)]
    assert minutes_read(replayed(service, log(a=minutes))) == minutes


@pytest.mark.parametrize(
    ("minutes", "unclear"),
    [([-30], 1), (range(-50, -10), 40), ([-130, -30, 130], 1), ([*range(-70, 0), *range(60, 70)], 60)],
    ids=["alone", "all within one pass", "far from its neighbours", "either pass is missing"],
)
def test_what_the_order_leaves_open_is_rejected(service, minutes, unclear):
    found = replayed(service, log(a=[-5000, *minutes]))
    assert len(minutes_read(found)) == len(minutes) + 1 - unclear
    assert [("comes twice" in reason) for reason in service.rejects()["reason"]] == [True] * unclear


def test_a_shuffled_log_gets_no_wrong_time(service):
    rows = log(a=range(-120, 121)).sample(frac=1, random_state=3)
    assert len(minutes_read(replayed(service, rows))) == 121


def test_a_row_with_another_fault_and_the_hour_that_spring_skips_stay_rejects(service):
    rows = log(a=range(-70, 70)).astype({"n": object})
    rows.loc[20, "n"], rows.loc[139, "t"] = "many", "2024-03-10 02:30:00"
    assert len(minutes_read(replayed(service, rows))) == 138
    assert service.rejects()["position"].tolist() == [21, 140]


def test_an_input_with_several_definitions_settles_the_hour(service, folder):
    lines = [
        f"{'log' if row.n % 2 else 'other'},{row.id},{row.t},{row.n}\n" for row in log(a=range(-70, 70)).itertuples()
    ]
    (folder / "a.csv").write_text("".join(lines))
    flow = service.input(gs.inputs.File("a.csv", format="simulator"), [LOG, LOG.copy(name="other")])
    assert minutes_read(result(flow["log"])) == list(range(-69, 70, 2))


@pytest.mark.parametrize("state", [False, "state"])
def test_the_time_of_receipt_settles_a_live_event(request, folder, monkeypatch, state):
    now = [-70]
    monkeypatch.setattr(arrivals, "wall_clock", lambda: CHANGE.value // 1000 + now[0] * 60_000_000)
    service = gs.Service(request.node.nodeid, state=state)
    memory = service.input(gs.inputs.Push(), LOG, name="feed").output(gs.outputs.Memory(last=10_000))
    service.start()
    heard = {-59: -59, -30: -29, -1: -2, 1: -1, 2: 1, 20: -20, 45: 40, 70: 59, 200: 30}
    for now[0], minute in heard.items():
        service.push("feed", log(a=[minute]))
    service.stop()
    assert minutes_read(memory.to_pandas()) == list(heard.values())[:-1]
    assert len(service.rejects()) == 1
