from pathlib import Path

import shapely

import geostreamz as gs
from tests.scenes import boxes

NETWORK = gs.Network(Path(__file__).with_name("equator.geojson"))
LINES = gs.Geofences(
    {"a": shapely.LineString([(0, 0.5), (3, 0.5), (1, 0.5)]), "b": shapely.LineString([(0, 0), (9, 1)])}
)
EXAMPLES = [
    gs.steps.Trips(stop_after="2s", gap="4s", stats={"most": "max(n)", "kinds": "distinct(n)"}, expire_after="9s"),
    gs.steps.Trips(stop_after="1s", when="n > previous(n)"),
    gs.steps.Snap(NETWORK, max_delay="2s", gap="5s"),
    gs.steps.Coverage(NETWORK, key="n", every="10s"),
    gs.steps.Along(LINES, key="id"),
    gs.steps.Eta(boxes(A=0, B=0.5, C=2), gap="6s"),
    gs.steps.Proximity("60km", predict="1min", max_age="5s"),
    gs.steps.TrackGap("3s", expected=["a", "e"]),
]
