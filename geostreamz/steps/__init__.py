"""The steps, and the contract for writing one."""

from geostreamz.contracts.durations import Duration
from geostreamz.contracts.step import ALL_KEYS, Emitter, InputStatus, Operator, Resource, Step
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.keys import KeyIndex
from geostreamz.events.problems import Problems
from geostreamz.geo.geodesy.distances import Distance
from geostreamz.geo.network.graph import StreetGraph
from geostreamz.locations import Location
from geostreamz.resources.networks import NetworkResource
from geostreamz.steps.apply import Apply
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.call.step import Call
from geostreamz.steps.conditions import Choice, Filter
from geostreamz.steps.fields.calculate import Calculate
from geostreamz.steps.fields.enrich import Enrich
from geostreamz.steps.fields.explode import Explode
from geostreamz.steps.fields.map_fields import MapFields
from geostreamz.steps.fields.select import Drop, Merge, Select
from geostreamz.steps.fields.with_roles import WithRoles
from geostreamz.steps.geofence.step import Geofence
from geostreamz.steps.geometry.bearing import Bearing
from geostreamz.steps.geometry.coordinates import AddXyz, Project
from geostreamz.steps.geometry.nearest import Nearest
from geostreamz.steps.geometry.overlays import Difference, Intersection, SymmetricDifference, Union
from geostreamz.steps.geometry.reach import Buffer, RangeFan
from geostreamz.steps.geometry.reshaping import Centroid, ConvexHull, Envelope, Repair, Simplify
from geostreamz.steps.geotag import Geotag
from geostreamz.steps.incident.rows import INCIDENT
from geostreamz.steps.incident.step import Incident
from geostreamz.steps.join import Join
from geostreamz.steps.routes.along import Along
from geostreamz.steps.routes.eta import Eta
from geostreamz.steps.streets.coverage import Coverage
from geostreamz.steps.streets.snap import Snap
from geostreamz.steps.tracks.clean_tracks import CleanTracks
from geostreamz.steps.tracks.idle import Idle
from geostreamz.steps.tracks.motion import Motion
from geostreamz.steps.tracks.proximity.step import Proximity
from geostreamz.steps.tracks.rate_limits import Deduplicate, Throttle
from geostreamz.steps.tracks.reorder import Reorder
from geostreamz.steps.tracks.track_gap import TRACK_GAP, TrackGap
from geostreamz.steps.trips.step import Trips
from geostreamz.steps.window.step import Window

__all__ = [
    "ALL_KEYS",
    "INCIDENT",
    "TRACK_GAP",
    "AddXyz",
    "Along",
    "Apply",
    "Bearing",
    "Buffer",
    "Calculate",
    "Call",
    "Centroid",
    "Choice",
    "CleanTracks",
    "ConvexHull",
    "Coverage",
    "Deduplicate",
    "Difference",
    "Distance",
    "Drop",
    "Duration",
    "Emitter",
    "Enrich",
    "Envelope",
    "Eta",
    "Explode",
    "Filter",
    "Flags",
    "Floats",
    "Geofence",
    "Geotag",
    "Grouped",
    "Idle",
    "Incident",
    "InputStatus",
    "Integers",
    "Intersection",
    "Join",
    "KeyIndex",
    "KeyedOperator",
    "Location",
    "MapFields",
    "Merge",
    "Motion",
    "Nearest",
    "NetworkResource",
    "Operator",
    "Problems",
    "Project",
    "Proximity",
    "RangeFan",
    "Reorder",
    "Repair",
    "Resource",
    "Rule",
    "Select",
    "Simplify",
    "Snap",
    "Step",
    "StreetGraph",
    "SymmetricDifference",
    "Throttle",
    "TrackGap",
    "Trips",
    "Union",
    "Window",
    "WithRoles",
]
