"""The steps, and the contract for writing one."""

from geostreamz.events.keys import KeyIndex
from geostreamz.events.problems import Problems
from geostreamz.geo.distances import Distance
from geostreamz.graph.durations import Duration
from geostreamz.graph.step import ALL_KEYS, Emitter, Operator, Resource, Step
from geostreamz.steps.apply import Apply
from geostreamz.steps.calculate import Calculate
from geostreamz.steps.choice import Choice
from geostreamz.steps.enrich import Enrich
from geostreamz.steps.explode import Explode
from geostreamz.steps.filter import Filter
from geostreamz.steps.geofence.step import Geofence
from geostreamz.steps.geotag import Geotag
from geostreamz.steps.grouping import Grouped
from geostreamz.steps.keyed import KeyedOperator
from geostreamz.steps.map_fields import MapFields
from geostreamz.steps.project import Project
from geostreamz.steps.select import Drop, Merge, Select

__all__ = [
    "ALL_KEYS",
    "Apply",
    "Calculate",
    "Choice",
    "Distance",
    "Drop",
    "Duration",
    "Emitter",
    "Enrich",
    "Explode",
    "Filter",
    "Geofence",
    "Geotag",
    "Grouped",
    "KeyIndex",
    "KeyedOperator",
    "MapFields",
    "Merge",
    "Operator",
    "Problems",
    "Project",
    "Resource",
    "Select",
    "Step",
]
