"""Real-time geofencing and event processing that lives in Jupyter."""

from importlib.metadata import version

from geostreamz import formats, inputs, outputs, sample, steps, testing
from geostreamz.cluster.options import Cluster
from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.connectors.history.history import History
from geostreamz.connectors.sql.input import Sql
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Field
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error
from geostreamz.resources.networks import Network
from geostreamz.resources.timetables import read_gtfs
from geostreamz.server.remote import RemoteService
from geostreamz.server.serving import serve
from geostreamz.service import catalog
from geostreamz.service.files.python_code import to_python
from geostreamz.service.service import Flow, Service
from geostreamz.tools.importers.geoevent import import_geoevent
from geostreamz.tools.importers.sas import read_sas
from geostreamz.tools.replay.comparing import Comparison, compare

__version__ = version("geostreamz")
__all__ = [
    "Batch",
    "Cluster",
    "Comparison",
    "Coordinates",
    "Definition",
    "Error",
    "FeatureLayer",
    "Field",
    "Flow",
    "Geofences",
    "History",
    "Network",
    "RemoteService",
    "Service",
    "Sql",
    "catalog",
    "compare",
    "formats",
    "import_geoevent",
    "inputs",
    "outputs",
    "read_gtfs",
    "read_sas",
    "sample",
    "serve",
    "steps",
    "testing",
    "to_python",
]
