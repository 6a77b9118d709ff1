from geostreamz.steps.tracks.clean_tracks import CleanTracks
from geostreamz.steps.tracks.idle import Idle
from geostreamz.steps.tracks.motion import Motion
from geostreamz.steps.tracks.proximity.step import Proximity
from geostreamz.steps.tracks.rate_limits import Deduplicate, Throttle
from geostreamz.steps.tracks.reorder import Reorder

EXAMPLES = [
    Motion(expire_after="9s"),
    Idle(after="2s", tolerance="300km", mode="continuous", expire_after="6s"),
    CleanTracks(max_speed="100000kn", settle_after=2),
    Reorder("2s", max_rows=3),
    Deduplicate(["x", "cargo"], within="10s"),
    Deduplicate(),
    Throttle("10s", limit=2),
    Proximity("60km", margin="150km", max_age="5s", expire_after="10s"),
]
