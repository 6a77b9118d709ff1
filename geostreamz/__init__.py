"""Real-time geofencing and event processing that lives in Jupyter."""

from importlib.metadata import version

from geostreamz import formats, inputs, outputs, sample, steps, testing
from geostreamz.cluster.options import Cluster
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Field
from geostreamz.geo.geofences import Geofences
from geostreamz.graph.description import Description, Link, Placed
from geostreamz.importers.geoevent import ImportReport, import_geoevent
from geostreamz.importers.sas import read_sas
from geostreamz.messages import Error
from geostreamz.resources.arcgis.layer import FeatureLayer
from geostreamz.server.remote import RemoteService
from geostreamz.server.serving import serve
from geostreamz.service import catalog
from geostreamz.service.flow import Flow
from geostreamz.service.mapped import mapped_flows
from geostreamz.service.python_code import to_python
from geostreamz.service.service import Service
from geostreamz.service.watch import Watch

__version__ = version("geostreamz")
__all__ = [
    "Batch",
    "Cluster",
    "Coordinates",
    "Definition",
    "Description",
    "Error",
    "FeatureLayer",
    "Field",
    "Flow",
    "Geofences",
    "ImportReport",
    "Link",
    "Placed",
    "RemoteService",
    "Service",
    "Watch",
    "catalog",
    "formats",
    "import_geoevent",
    "inputs",
    "mapped_flows",
    "outputs",
    "read_sas",
    "sample",
    "serve",
    "steps",
    "testing",
    "to_python",
]
