import pytest

from geostreamz.formats import GtfsRealtime

gtfs = pytest.importorskip("google.transit.gtfs_realtime_pb2")
VEHICLE = GtfsRealtime().definition


def feed(*entities):
    header = {"gtfs_realtime_version": "2.0", "timestamp": 1_700_000_000}
    return gtfs.FeedMessage(header=header, entity=entities).SerializeToString()


def test_absent_is_null_and_zero_is_zero(streamed):
    position = {"latitude": 53.45409, "longitude": -113.37677, "speed": 0}
    bus = {"vehicle": {"id": "007"}, "position": position, "timestamp": 1_600_000_000, "current_status": "STOPPED_AT"}
    lost = {"position": {"latitude": 0, "longitude": 0}}
    data = feed({"id": "a", "vehicle": bus}, {"id": "b", "vehicle": lost}, {"id": "c", "alert": {}})
    rows = streamed("gtfs_realtime", data, VEHICLE).rows
    names = ("vehicle_id", "lon", "lat", "speed", "bearing", "current_status")
    assert [(row["time"].year, *map(row.get, names)) for row in rows] == [
        (2020, "007", -113.37677, 53.45409, 0, None, "STOPPED_AT"),
        (2023, "b", None, None, None, None, None),
    ]


def test_what_is_not_a_feed_of_vehicles_is_one_reject(sent):
    good, updates = feed({"id": "a", "vehicle": {}}), feed({"id": "a", "trip_update": {"trip": {}}})
    result = sent("gtfs_realtime", [good[:-3], b"<html>", updates, good], VEHICLE)
    assert (len(result.rows), len(result.refused)) == (1, 3)
    assert "trip updates" in result.reasons[2]


@pytest.mark.parametrize("half", [{"latitude": 53.5}, {"longitude": 0}])
def test_half_a_position_is_a_reject(sent, half):
    message = gtfs.FeedMessage.FromString(feed({"id": "a", "vehicle": {}}))
    message.entity.add(id="b", vehicle={"position": half})
    result = sent("gtfs_realtime", [message.SerializePartialToString()], VEHICLE)
    assert [row["vehicle_id"] for row in result.rows] == ["a"]
    assert result.reasons == ["the position lacks its longitude or its latitude."]
