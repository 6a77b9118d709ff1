import geostreamz as gs
from tests.scenes import boxes

FENCES = boxes(A=0, B=0.5, C=2)
EXAMPLES = [gs.steps.Geofence(FENCES, expire_after="6s"), gs.steps.Geotag(FENCES)]
