"""The rule that adds settled fixes up into trips."""

from typing import Annotated

from geostreamz.events.batch import Integers
from geostreamz.events.records import PLACE, RecordArray, record_type, records_of
from geostreamz.geo.geodesy.ellipsoid import metres_between
from geostreamz.steps.base.holding import Fixes
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.trips.segmenting import Notes

SUMS = record_type(
    PLACE  # of its last fix
    | {"slot": "i8", "trip": "i8", "began": "i8", "start": "i8", "end": "i8", "count": "i8", "vertices": "i8"}
    | {"metres": "f8", "fastest": "f8", "mark_time": "i8", "mark_metres": "f8", "cause": "i8", "by": "i8", "at": "i8"}
)
"""A trip so far. Its id is made of `began`, which stays as it is even if the track's clock is put back."""
Sums = Annotated[RecordArray, SUMS]
NO_SUMS = records_of(SUMS, 1)[0]
VERTEX = record_type({"lon": "f8", "lat": "f8", "slot": "i4", "number": "i4"})
Vertices = Annotated[RecordArray, VERTEX]
_SPEED_OVER = 30_000_000  # over less, the errors of positions and of their times would be much of a top speed


@Rule
def add_up(
    places: Integers,
    slots: Integers,
    fixes: Fixes,
    notes: Notes,
    sums: Sums,
    ended: Sums,
    vertices: Vertices,
    labels: Integers,
    settled: Integers,
) -> tuple[int, int, int]:
    """Add fixes to the `sums` of their trips, and return how many it wrote of `ended`, `vertices` and `labels`.

    A label is the slot, the number and the beginning of a trip, for a run of fixes. `settled` gets four rows, with
    each fix's `by`, `at`, time and label.
    """
    ends, drawn, label, count = 0, 0, -1, len(places)
    for number in range(count):
        slot, fix, note = slots[number], fixes[places[number]], notes[places[number]]
        trip, time = sums[slot], fix["time"]
        if note["trip"] and trip["trip"] != note["trip"]:
            trip["trip"], trip["count"], trip["vertices"] = note["trip"], 0, 0
            trip["began"] = trip["start"] = trip["mark_time"] = time
            trip["metres"] = trip["fastest"] = trip["mark_metres"] = 0.0
        if label < 0 or labels[3 * label] != slot or labels[3 * label + 1] != note["trip"]:
            label += 1
            labels[3 * label], labels[3 * label + 1], labels[3 * label + 2] = slot, note["trip"], trip["began"]
        settled[number], settled[count + number] = note["by"], note["at"]
        settled[2 * count + number], settled[3 * count + number] = time, label
        trip["count"] += 1
        if note["trip"] and not note["stray"]:
            vertex, drawn = vertices[drawn], drawn + 1
            vertex["lon"], vertex["lat"], vertex["slot"], vertex["number"] = (
                fix["lon"],
                fix["lat"],
                slot,
                trip["vertices"],
            )
            trip["metres"] += metres_between(fix, trip) if trip["vertices"] else 0.0
            trip["x"], trip["y"], trip["z"], trip["end"] = fix["x"], fix["y"], fix["z"], time
            trip["vertices"] += 1
            if time - trip["mark_time"] >= _SPEED_OVER:
                speed = (trip["metres"] - trip["mark_metres"]) / (time - trip["mark_time"]) * 1e6
                trip["fastest"] = max(trip["fastest"], speed)
                trip["mark_time"], trip["mark_metres"] = time, trip["metres"]
        if note["ending"]:
            trip["slot"], trip["cause"], trip["by"], trip["at"] = slot, note["ending"], note["by"], note["at"]
            ended[ends], ends = trip, ends + 1
    return ends, drawn, label + 1
