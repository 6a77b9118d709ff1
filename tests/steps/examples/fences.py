import geostreamz as gs
from tests.scenes import boxes

FENCES = boxes(A=0, B=0.5, C=2)
WARY = {"dwell": "3s", "enter_hold": "1s", "exit_hold": "2s", "exit_margin": "40km", "transitions": ["exit", "cross"]}
EXAMPLES = [gs.steps.Geofence(FENCES, expire_after="6s"), gs.steps.Geofence(FENCES, **WARY), gs.steps.Geotag(FENCES)]
OWNED = gs.Geofences()
for number, fence in enumerate(FENCES):
    OWNED.add(fence.name, fence.shape, owner="abc"[number], limit=number)
EXAMPLES.append(gs.steps.Geofence(OWNED, match={"owner": "id"}, within="30km", attributes="limit", expire_after="6s"))
