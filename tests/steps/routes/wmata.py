"""A real day of buses, and how well it is followed."""

import pandas as pd

import geostreamz as gs
from tests.scenes import FIX

BUS = FIX.with_fields({"trip_id": "string"})


def wmata(real_data):
    """Return the timetable and the positions. `n` is the sequence of the agency's own next stop."""
    feed = pd.read_csv(real_data / "transit" / "wmata_positions.csv.gz", dtype={"id": str, "vehicle.trip.trip_id": str})
    names = {
        "position.longitude": "x",
        "position.latitude": "y",
        "trip.trip_id": "trip_id",
        "current_stop_sequence": "n",
    }
    buses = feed.rename(columns={f"vehicle.{old}": new for old, new in names.items()})
    buses = buses.assign(t=pd.to_datetime(feed["vehicle.timestamp"], unit="s", utc=True))[list(BUS.fields)]
    return gs.read_gtfs(real_data / "transit" / "wmata_gtfs.zip"), buses.sort_values(
        "t", kind="stable", ignore_index=True
    )


def scores(timetable, buses):
    """Return the share of next stops that agree with the agency's, and two errors of estimates, in seconds.

    Those are ours, and those of the timetable plus the present delay, for arrivals that came 5 to 15 minutes later.
    """
    run = gs.testing.Harness(gs.testing.source(BUS).along(timetable, predict="1h"))
    run.feed(buses)
    events, call = run.rows().query("on_route"), ["id", "trip_id", "stop_sequence"]
    delays = (
        events[["id", "t", "delay_seconds"]].drop_duplicates(["id", "t"]).set_axis(["id", "as_of", "delay"], axis=1)
    )
    both = run.rows("estimates").merge(run.rows("arrivals")[[*call, "arrival"]], on=call).merge(delays)
    both = both[(both["arrival"] - both["as_of"]).between(pd.Timedelta("5min"), pd.Timedelta("15min"))]
    ours, plain = ((both[name] - both["arrival"]).dt.total_seconds() for name in ("eta", "scheduled"))
    return (events["n"] == events["next_stop_sequence"]).fillna(False).mean(), ours.abs(), (plain + both["delay"]).abs()
