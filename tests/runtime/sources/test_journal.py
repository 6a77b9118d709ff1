"""What a live input has taken comes out, whatever happens to the service or its state folder."""

import errno
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.storage.log import Log
from tests.connectors.wires import fetch
from tests.runtime.restarts import INTAKES, Flaky, contents
from tests.scenes import FIX, INSIDE, OUTSIDE, boxes, counts, fix, story, until
from tests.servers import free_port

pytestmark = pytest.mark.usefixtures("no_periodic_checkpoints")


def numbered(start, stop):
    return [fix(n, n=n) for n in range(start, stop)]


def newest_segment(runs):
    return max(runs.state.glob("journals/*/*.segment"))


def test_a_crash_repeats_what_followed_the_checkpoint_and_a_stop_repeats_nothing(runs):
    runs.start()
    runs.push(*numbered(0, 3), {"t": "never"})
    runs.crash()
    runs.start()
    assert runs.rows()["n"].tolist() == [0, 1, 2]
    runs.service.stop()
    service = runs.start()
    runs.push(*numbered(3, 5))
    assert runs.rows()["n"].tolist() == [3, 4]
    assert counts(service, "feed") == [6, 5, 0, 0, 1, 5]
    assert service.rejects()[["position", "record"]].to_numpy().tolist() == [[4, '{"t":"never"}']]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_stops_crashes_and_batch_sizes_change_no_transition(runs, service, seed):
    chance, fences = random.Random(seed), boxes(A=0)
    records = [fix(t, chance.choice([INSIDE, OUTSIDE]), id=chance.choice("abc")) for t in range(300)]
    whole = service.input(gs.inputs.Frame(pd.DataFrame(records)), FIX).geofence(fences).output(gs.outputs.Memory())
    service.run()
    found = []
    for start in range(0, 300, 30):
        runs.start(lambda flow: flow.geofence(fences), batch_rows=chance.choice([1, 7, 1000]))
        runs.push(*records[start : start + 11])
        runs.push(*records[start + 11 : start + 30])
        if chance.random() < 0.5 and start < 270:
            runs.crash()
        else:
            runs.service.stop()
            found.append(runs.memory.to_pandas())
    pd.testing.assert_frame_equal(pd.concat(found, ignore_index=True), whole.to_pandas())


def test_a_gap_counts_no_time_while_the_service_is_down(runs, wall_clock):
    def gaps():
        runs.push(fix(0, id="other"))
        return runs.rows().query("trackId == 'a'")

    runs.start(lambda flow: flow.track_gap("300s"))
    runs.push(fix(0))
    wall_clock(100)
    gaps()
    runs.crash()
    wall_clock(5_000)
    runs.start(lambda flow: flow.track_gap("300s"))
    wall_clock(190)
    assert gaps().empty
    wall_clock(20)
    (gap,) = gaps().itertuples()
    assert (gap.timestamp - gap.lastReceived).total_seconds() == pytest.approx(5_300, abs=5)
    assert runs.rows()["trackId"].tolist() == ["a"]


def test_outages_and_timers_are_replayed_as_they_happened(runs, wall_clock):
    runs.start(lambda flow: flow.track_gap("60s"), Flaky())
    runs.push(fix(0), fix(0, id="b"))
    wall_clock(30)
    INTAKES[-1].down("the line is cut.")
    wall_clock(600)
    INTAKES[-1].up()
    runs.push(fix(1))
    wall_clock(45)
    runs.push(fix(2))
    first = runs.rows()
    assert list(zip(first["trackId"].fillna("feed"), first["gap"], strict=True)) == [
        ("feed", True),
        ("feed", False),
        ("b", True),
    ]
    runs.crash()
    runs.start(lambda flow: flow.track_gap("60s"), Flaky(), batch_rows=1)
    pd.testing.assert_frame_equal(runs.rows(), first)


@pytest.mark.parametrize("end", ["crash", "stop"])
def test_a_position_is_kept_with_its_records(runs, end):
    runs.start(source=Flaky())
    INTAKES[-1].put_all([numbered(0, 2)], {"page": 1})
    INTAKES[-1].put_all([], {"$parcel": "page 2"})
    INTAKES[-1].kept().result()
    runs.crash() if end == "crash" else runs.service.stop()
    runs.start(source=Flaky())
    assert INTAKES[-1].position == {"$parcel": "page 2"}
    runs.crash()
    runs.start(source=Flaky(type="another source"))
    assert INTAKES[-1].position is None
    assert len(runs.rows()) == (2 if end == "crash" else 0)


def test_waiting_records_are_fitted_to_a_changed_definition(runs):
    texts = FIX.with_fields({"n": "string"})
    runs.start(definition=texts)
    runs.push(fix(0, n="7"), fix(1, n="seven"))
    runs.crash()
    service = runs.start(definition=FIX.with_fields({"extra": "double"}))
    assert runs.rows()["n"].tolist() == [7]
    assert "'seven' is not a" in service.rejects()["reason"].item()


@pytest.mark.slow
def test_an_inferred_definition_outlasts_a_restart(runs):
    runs.start(definition=None)
    runs.push({"a": 1.5, "b": "x"})
    runs.crash()
    runs.start(definition=None)
    runs.push({"a": 2, "b": "3"})
    assert runs.rows().to_dict("list") == {"a": [1.5, 2.0], "b": ["x", "3"]}


def test_the_events_of_an_input_that_is_gone_wait_for_it(runs):
    runs.start()
    runs.push(*numbered(0, 3))
    runs.crash()
    other = gs.Service(runs.name, state=runs.state)
    other.input(Flaky(), FIX, name="other").output(gs.outputs.Memory(last=1))
    other.start()
    other.stop()
    assert "feed: it is no longer part of the service. Its 3 waiting events are kept for it." in other.notices()
    runs.start()
    assert runs.rows()["n"].tolist() == [0, 1, 2]


def test_a_torn_last_write_is_dropped_wherever_it_ends(runs):
    runs.start()
    runs.push(*numbered(0, 2))
    sound = newest_segment(runs).stat().st_size
    runs.push(*numbered(2, 4))
    runs.crash()
    before, path = contents(runs.state), newest_segment(runs)
    whole = path.read_bytes()
    torn = [whole[:cut] for cut in (sound + 1, sound + 30, len(whole) - 1)]
    for data in [*torn, whole[:sound] + bytes(4096), whole[:-200] + bytes(200)]:
        for each in contents(runs.state):
            each.unlink()
        for each, was in (before | {path: data}).items():
            each.write_bytes(was)
        runs.start()
        runs.push(*numbered(4, 5))
        assert runs.rows()["n"].tolist() == [0, 1, 4]
        runs.crash()
        runs.start()
        assert runs.rows()["n"].tolist() == [0, 1, 4]
        runs.crash()


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def as_newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda state: flip(max(state.glob("journals/*/*.segment")), 400), "segment is damaged at byte"),
        (lambda state: (state / "checkpoint.json").write_text(""), "checkpoint.json is damaged"),
        (lambda state: (state / "checkpoint.json").write_text("[1]"), "checkpoint.json is damaged"),
        (lambda state: flip(state / "checkpoint.json", 90), "checkpoint.json is damaged"),
        (lambda state: flip(next(state.glob("data/*")), -20), "the checkpoint is damaged"),
        (lambda state: next(state.glob("data/*")).unlink(), "damaged or missing"),
        (lambda state: as_newer(state / "checkpoint.json"), "newer geostreamz, in format 99"),
    ],
)
def test_a_damaged_folder_gives_a_message_and_is_left_untouched(runs, spoil, words):
    runs.start(lambda flow: flow.geofence(boxes(A=0)))
    for n in range(3):
        runs.push(fix(n))
    runs.crash()
    spoil(runs.state)
    before = contents(runs.state)
    for _ in range(2):  # the first try must let go of the lock
        with pytest.raises(gs.Error, match=words):
            runs.start(lambda flow: flow.geofence(boxes(A=0)))
    assert contents(runs.state) == before


def test_a_folder_serves_one_service_and_one_copy(runs, service, tmp_path):
    runs.start()
    service.state = runs.state
    service.input(gs.inputs.Push(), FIX).output(gs.outputs.Memory(last=1))
    with pytest.raises(gs.Error, match="in use by a running service"):
        service.start()
    runs.service.stop()
    with pytest.raises(gs.Error, match="holds the state of the service"):
        service.start()
    service.state = tmp_path
    with pytest.raises(gs.Error, match="holds other files"):
        service.start()


@pytest.mark.slow
def test_a_full_journal_pushes_back_until_a_checkpoint_frees_it(runs, monkeypatch):
    monkeypatch.undo()
    go_on = threading.Event()
    source = gs.inputs.Push(journal_limit="40kB")
    service = runs.start(lambda flow: flow.apply(lambda rows: go_on.wait() and rows, adds={}), source)
    sender = threading.Thread(target=lambda: [runs.push(*numbered(n, n + 100)) for n in range(0, 3000, 100)])
    sender.start()
    until(lambda: service.stats().loc["feed", "health"] == "blocked")
    stats = service.stats()
    assert "has reached its limit of 40kB" in stats.loc["feed", "error"]
    assert sum(len(each) for each in contents(runs.state / "journals").values()) < 60_000
    assert stats.loc["seen", "lag_events"] > 0
    assert stats.loc["seen", "lag_seconds"] > 0
    go_on.set()
    sender.join()
    assert runs.rows()["n"].tolist() == list(range(3000))
    assert service.stats().loc["seen", ["lag_events", "lag_seconds"]].tolist() == [0, 0]


def test_nothing_is_acknowledged_until_the_disk_takes_it(runs, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    service = runs.start()
    sender = threading.Thread(target=runs.push, args=numbered(0, 2))
    with monkeypatch.context() as patch:
        patch.setattr(Log, "append", full)
        sender.start()
        until(lambda: service.stats().loc["feed", "health"] == "blocked")
        assert "No space left" in service.stats().loc["feed", "error"]
        assert sender.is_alive()
    sender.join()
    runs.push(*numbered(2, 3))
    assert runs.rows()["n"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_posts_that_share_a_write_keep_their_own_rows_and_rejects(runs, seed):
    chance, port = random.Random(seed), free_port()
    spellings = [int, int, float, str]  # so that neighbours differ in their columns' types
    posts = [
        [fix(n, n=spell(n)) | ({"t": "never"} if n % 97 == 0 else {}) for n in range(start, start + size)]
        for start in range(0, 24_000, 1_000)
        for spell, size in [(chance.choice(spellings), chance.choice([1, 400, 400]))]
    ]
    bodies = ["\n".join(json.dumps(each, default=str) for each in post).encode() for post in posts]
    runs.start(source=gs.inputs.Http(port=port))
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(partial(fetch, f"http://127.0.0.1:{port}/"), bodies[:-1]))
    answers.append(fetch(f"http://127.0.0.1:{port}/", bodies[-1]))  # the senders that it might wait for have gone
    assert [json.loads(text)["received"] for _, text in answers] == list(map(len, posts))
    runs.crash()
    service, sent = runs.start(source=gs.inputs.Http(port=port)), [int(each["n"]) for post in posts for each in post]
    assert sorted(runs.rows()["n"]) == [n for n in sent if n % 97]
    assert sorted(int(json.loads(each)["n"]) for each in service.rejects()["record"]) == [n for n in sent if not n % 97]


def test_a_pause_holds_records_in_the_journal(runs):
    service = runs.start(lambda flow: flow.geofence(boxes(A=0)))
    service.pause()
    runs.push(fix(0), fix(1, OUTSIDE))
    assert service.stats().loc["feed", ["in", "queued"]].tolist() == [0, 2]
    service.resume()
    assert [each[2] for each in story(runs.rows())] == ["enter", "exit"]
