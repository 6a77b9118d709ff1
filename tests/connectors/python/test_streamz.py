import threading

import pandas as pd
import pyarrow as pa
import pytest
import streamz

import geostreamz as gs
from tests.scenes import counts, fix, live, stored, until


def test_dicts_lists_frames_and_tables_come_in_their_order_and_the_rest_are_rejects(service):
    stream, fixes = live(service, name="fixes")
    memory = fixes.output(gs.outputs.Memory(last=9))
    service.start()
    service.pause()
    reused = fix(0, n=1)
    stream.emit(reused)
    reused["n"] = 2
    items = [
        [reused, 17],
        pd.DataFrame([fix(0, n=3)]),
        pd.DataFrame({"other": [1]}),
        pa.Table.from_pylist([fix(0, n=4)]),
        None,
    ]
    for item in items:
        stream.emit(item)
    service.stop()
    assert memory.to_pandas()["n"].tolist() == [1, 2, 3, 4]
    assert counts(service, "fixes") == [7, 4, 0, 0, 3, 4]
    assert service.rejects()["position"].tolist() == [3, 5, 7]


def test_a_new_field_gives_one_notice_and_the_flow_goes_on(service):
    stream, fixes = live(service)
    memory = fixes.output(gs.outputs.Memory(last=9))
    service.start()
    for second in range(3):
        stream.emit({**fix(second), "draught": 4})
        service.flush()
    assert len(memory.to_pandas()) == 3
    assert ["draught" in notice for notice in service.notices()] == [True]


@pytest.mark.slow
def test_with_no_definition_one_is_inferred_and_only_outputs_may_read(service, folder):
    stream, records = live(service, None)
    with pytest.raises(gs.Error, match="can feed outputs only"):
        records.filter("n > 0")
    records.output(gs.outputs.File("log.csv"))
    service.start()
    stream.emit({"n": 1, "name": None})
    stream.emit({"n": 2.5, "name": "b"})
    until(lambda: service.stats().loc["log", "out"] == 2)
    assert (folder / "log.csv").read_text().split() == ["n,name", "1,", "2.5,b"]


def test_emit_waits_while_the_service_is_too_far_behind(service):
    stream, numbers = live(service, gs.Definition(fields={"n": "long"}))
    memory = numbers.output(gs.outputs.Memory(last=10**6))
    service.start()
    service.pause()
    sender = threading.Thread(target=stream.emit, args=[pd.DataFrame({"n": range(250_000)})])
    sender.start()
    sender.join(0.3)
    assert sender.is_alive()
    service.resume()
    sender.join()
    service.flush()
    assert memory.to_pandas()["n"].tolist() == list(range(250_000))


def test_a_stream_with_a_loop_of_its_own_can_feed_a_service(service):
    source = streamz.Stream()
    memory = service.input(gs.inputs.Streamz(source.buffer(5)), gs.Definition(fields={"n": "long"})).output(
        gs.outputs.Memory(last=99)
    )
    service.start()
    for number in range(20):
        source.emit({"n": number})
    until(lambda: memory.to_pandas()["n"].tolist() == list(range(20)))


def test_a_flow_goes_to_a_stream_and_a_sink_that_raises_costs_its_rows_alone(service):
    fixes, inverses = stored(service, [fix(t, n=n) for t, n in enumerate([1, 0, 2])]), []
    frames = fixes.to_streamz(name="frames").buffer(2).sink_to_list()
    fixes.to_streamz(per="record").sink(lambda record: inverses.append(1 / record["n"]))
    service.run()
    assert until(lambda: frames)[0]["n"].tolist() == [1, 0, 2]
    assert inverses == [1, 0.5]
    assert service.rejects()["reason"].tolist() == ["ZeroDivisionError: division by zero"]
