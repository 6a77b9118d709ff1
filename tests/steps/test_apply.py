import threading
import warnings

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, counts, fix, live, seconds, stored, until

SOURCE = gs.testing.source(FIX)
RECORDS = [fix(t, n=n) for t, n in enumerate([1, 0, 2])]


def applied(function, records=RECORDS, **options):
    run = gs.testing.Harness(SOURCE.apply(function, name="own", **options))
    run.feed(records)
    return run


@pytest.mark.parametrize(
    ("function", "per"),
    [
        (lambda record: 1 / record["n"], "record"),
        (lambda record: {"inverse": 1 / record["n"]}, "record"),
        (lambda record: record.update(inverse=1 / record["n"]), "record"),
        (lambda frame: 1 / frame["n"], "frame"),
        (lambda frame: frame.assign(inverse=[1 / int(n) for n in frame["n"]]), "frame"),
        (lambda frame: {"inverse": [1 / int(n) for n in frame["n"]]}, "frame"),
    ],
)
def test_one_bad_row_costs_neither_its_batch_nor_a_sibling(service, function, per):
    fixes = stored(service, RECORDS)
    inverses = fixes.apply(function, adds={"inverse": "double"}, per=per, name="own").output(gs.outputs.Memory())
    sibling = fixes.output(gs.outputs.Memory(), name="sibling")
    service.run()
    assert inverses.to_pandas()["inverse"].tolist() == [1.0, 0.5]
    assert counts(service, "own") == [3, 2, 0, 0, 1, 2]
    assert '"n":0' in service.rejects()["record"].item().replace(" ", "")
    assert len(sibling.to_pandas()) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda frame: frame[frame["n"] > 0].assign(m=frame["n"]),
        lambda frame: frame[frame["n"] > 0].reset_index(drop=True).eval("m = n"),
        lambda frame: frame[frame["n"] > 0].reset_index(drop=True)["n"],
        lambda frame: frame[frame["n"] > 0].sort_values("n", ascending=False)["n"],
    ],
)
def test_results_stay_with_their_own_rows_when_some_are_left_out(function):
    run = applied(function, adds={"m": "long"})
    assert list(zip(seconds(run.rows()["t"]), run.rows()["m"], strict=True)) == [(0, 1), (2, 2)]
    assert run.stats().loc["own", "filtered"] == 1


def test_a_row_can_give_several_or_none():
    target = gs.Definition(fields={"n": "long"})
    assert applied(lambda frame: frame.loc[frame.index.repeat(frame["n"])], returns=target).rows()["n"].tolist() == [
        1,
        2,
        2,
    ]
    run = applied(lambda record: record if record["n"] else None, returns=target, per="record")
    assert run.stats().loc["own", ["filtered", "out"]].tolist() == [1, 2]


def test_long_numbers_survive_beside_nulls():
    run = applied(lambda frame: frame["n"], [fix(0, n=2**60 + 1), fix(1, n=None)], adds={"m": "long"})
    assert run.rows()["m"].tolist() == [2**60 + 1, pd.NA]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda frame: frame["id"], "m: "),
        (lambda frame: frame.assign(mm=1), "has no 'm'. Did you mean 'mm'"),
        (lambda frame: None, "returned None"),
        (lambda frame: exit(), "SystemExit"),
    ],
)
def test_wrong_results_are_rejects_that_say_why(function, reason):
    reasons = applied(function, adds={"m": "double"}).rejects()["reason"]
    assert len(reasons) == 3
    assert all(reason in text for text in reasons)


@pytest.mark.parametrize("options", [{}, {"adds": {"m": "long"}, "returns": FIX}, {"adds": {"n": "long"}}])
def test_it_must_declare_what_it_gives(options):
    with pytest.raises(gs.Error, match=r"adds=|overwrite"):
        SOURCE.apply(len, **options)


def test_preview_warns_of_a_function_whose_rows_interact(service):
    fixes = stored(service, RECORDS)
    with pytest.warns(UserWarning, match="treat rows independently"):
        fixes.apply(lambda frame: frame["n"].cumsum(), adds={"total": "long"}).preview()
    with warnings.catch_warnings(action="error"):
        assert fixes.apply(lambda frame: frame["n"] * 2, adds={"m": "long"}).preview()["m"].tolist() == [2, 0, 4]


def test_rows_that_are_sorted_and_renumbered_keep_their_places():
    run = applied(lambda frame: frame.sort_values("n", ignore_index=True).assign(m=1), adds={"m": "long"})
    assert run.rows()["n"].tolist() == [1, 0, 2]


def test_a_live_function_that_falls_behind_gets_larger_frames_and_merges_in_order(service):
    gate, sizes, (stream, fixes) = threading.Event(), [], live(service, name="fixes")

    def slow(frame):
        sizes.append(len(frame))
        assert gate.wait(30)
        return frame

    merged = fixes.filter("n % 2 == 0").apply(slow, returns=FIX).merge(fixes.filter("n % 2 == 1"))
    memory = merged.output(gs.outputs.Memory(last=99))
    service.start()
    for number in range(20):
        stream.emit(fix(number, n=number))
        until(lambda number=number: sizes and service.stats().loc["fixes", "in"] > number)
    gate.set()
    service.flush()
    assert (sizes, memory.to_pandas()["n"].tolist()) == ([1, 9], list(range(20)))


def test_a_function_is_not_called_again_once_the_service_has_stopped(service):
    gate, calls = threading.Event(), []
    flow = stored(service, RECORDS).apply(
        lambda record: calls.append(gate.wait(30)), returns=FIX, per="record", name="own"
    )
    flow.output(gs.outputs.Memory())
    service.start()
    until(lambda: service.stats().loc["frame", "in"])
    (worker,) = [thread for thread in threading.enumerate() if thread.name == "geostreamz worker: own"]
    service.stop(drain=False)
    gate.set()
    worker.join()
    assert len(calls) <= 1
