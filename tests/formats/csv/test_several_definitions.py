"""An input that carries several definitions, and one whose format fixes its definition."""

import socket

import pytest

import geostreamz as gs
from tests.scenes import until

FLIGHTS = gs.Definition(
    "Flights",
    fields={"id": "string", "at": "date", "place": gs.Field("geometry", shape="point")},
    track_id="id",
    time="at",
    geometry="place",
)
QUAKES = gs.Definition("Quakes", fields={"when": "date", "size": "double"}, time="when")
RECORDS = """Flights,a,01/22/2020 12:00:03 AM,"1.5,2"
Quakes,2020-01-22T00:00:01Z,4.5
Ships,x
Flights,b,01/22/2020 12:00:00 AM,"3,4"
Quakes,2020-01-22T00:00:02Z,big
Flights,c,01/22/2020 12:00:04 AM,"3,400"
"""


@pytest.fixture
def source(saved):
    return gs.inputs.File(saved(RECORDS), format="simulator")


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_each_definition_has_a_flow(source, batch_rows):
    service = gs.Service("several", batch_rows=batch_rows)
    feed = service.input(source, [FLIGHTS, QUAKES], name="feed")
    assert (feed.ports, feed["Quakes"].definition) == (("Flights", "Quakes", "rejects"), QUAKES)
    assert list(feed["Quakes"].preview()["size"]) == [4.5]
    flights = feed["Flights"].output(gs.outputs.Memory(), name="flights")
    seen = []
    for port in ("Flights", "Quakes"):
        feed[port].watch(lambda batch, port=port: seen.extend((int(seq), port) for seq in batch.seq))
    stats = service.run()
    assert list(flights.to_pandas()["id"]) == ["b", "a"]
    assert [port for _, port in sorted(seen)] == ["Flights", "Quakes", "Flights"]
    assert list(stats.loc["feed", ["in", "rejected", "out"]]) == [6, 3, 3]
    assert "names the definition 'Ships'" in service.rejects()["reason"][0]


def test_it_is_saved_loaded_and_written_as_python(source, tmp_path):
    service = gs.Service("several")
    service.input(source, gs.Definition("Quakes", fields={"a": "string", "b": "string"}), name="other")
    feed = service.input(source, [FLIGHTS, QUAKES], name="feed")
    feed["Quakes"].output(gs.outputs.File(tmp_path / "quakes.csv"))
    service.save(tmp_path / "service.yaml")
    assert "from: feed.Quakes" in (tmp_path / "service.yaml").read_text()
    for run in (gs.Service.load(tmp_path / "service.yaml").run, lambda: exec(service.to_python(), {})):
        run()
        assert (tmp_path / "quakes.csv").read_text() == "when,size\n2020-01-22T00:00:01Z,4.5\n"
        (tmp_path / "quakes.csv").unlink()


def test_over_a_connection(service):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    feed = service.input(gs.inputs.Tcp(port=port, format="simulator"), [FLIGHTS, QUAKES.copy(time=None)], name="feed")
    flights = feed["Flights"].output(gs.outputs.Memory(last=9), name="flights")
    quakes = feed["Quakes"].output(gs.outputs.Memory(last=9), name="quakes")
    service.start()
    with socket.create_connection(("127.0.0.1", port)) as sender:
        sender.sendall(RECORDS.encode())
    until(lambda: service.stats().loc["feed", "in"] == 6)
    service.flush()
    assert (list(flights.to_pandas()["id"]), list(quakes.to_pandas()["size"])) == (["a", "b"], [4.5])


def test_what_does_not_fit_is_told_at_once(source, service):
    with pytest.raises(gs.Error, match="format 'simulator'"):
        service.input(source.copy(format="csv"), [FLIGHTS, QUAKES])
    with pytest.raises(gs.Error, match="two ports are named 'flights'"):
        service.input(source, [FLIGHTS, FLIGHTS])
    with pytest.raises(gs.Error, match="a time role, or none"):
        service.input(source, [FLIGHTS, QUAKES.copy(time=None)])


def test_a_live_input_takes_the_definition_of_its_format(service):
    ships = service.input(gs.inputs.Tcp(port=5565, format="nmea"))
    assert ships.filter("speed > 5").definition.role_fields == ("id", "time", "lon", "lat")
