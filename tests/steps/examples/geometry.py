import geostreamz as gs
from geostreamz.steps.geometry.bearing import Bearing
from geostreamz.steps.geometry.coordinates import AddXyz
from geostreamz.steps.geometry.nearest import Nearest
from geostreamz.steps.geometry.overlays import Difference, Intersection, SymmetricDifference, Union
from geostreamz.steps.geometry.reach import Buffer, RangeFan
from geostreamz.steps.geometry.reshaping import Centroid, ConvexHull, Envelope, Repair, Simplify
from tests.scenes import boxes

FENCES = boxes(A=0, B=0.5, C=3)
EXAMPLES = [
    gs.steps.Project(3857, into="web"),
    Buffer("2km"),
    Buffer("n * 100", into="reach"),
    RangeFan(range=500, bearing="n * 45", arc=22.5),
    ConvexHull(),
    Envelope(into="box"),
    Centroid(into="centre"),
    Simplify("10m"),
    Repair(),
    Intersection(FENCES, select="A|C"),
    Difference(FENCES, into="outside"),
    SymmetricDifference(FENCES),
    Union(FENCES),
    Nearest(FENCES, within="100km"),
    Bearing(["n", "y"], line="way"),
    AddXyz(crs=3857, prefix="web_"),
]
