"""The names that a widget needs besides those of the manual. They are for authors of widgets, not of services."""

from geostreamz import cells
from geostreamz.connectors.history.history import History
from geostreamz.contracts.description import Description, Kind, Link, LogicalNode, reaching_outputs
from geostreamz.contracts.durations import moment_microseconds
from geostreamz.contracts.element import Element
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.field import CELL
from geostreamz.formats.frames import as_pandas
from geostreamz.geo.fences.attributes import LIMITS
from geostreamz.geo.fences.heights import parse_height
from geostreamz.geo.fences.widening import Widening
from geostreamz.resources.fence_files import FenceFile
from geostreamz.server.remote import RemoteHistory
from geostreamz.service.catalog import FormError
from geostreamz.service.files.loading import FileEntry, read_entries
from geostreamz.service.inspect.mapped import histories_in, is_finite, mapped_flows, new_conditions, still_passing
from geostreamz.service.model.forms import Held, Option, may_be_secret, plain_value
from geostreamz.service.model.lineage import check_name
from geostreamz.service.pipelines.view import (
    Pipeline,
    PipelineFlow,
    StreamzNode,
    as_flow,
    as_flow_or_service,
    as_service,
)
from geostreamz.service.service import Flow, Service
from geostreamz.service.watch import Watch
from geostreamz.steps.base.fences.options import FenceUse
from geostreamz.steps.base.fences.selection import Selection
from geostreamz.steps.incident.rows import is_incident, starts_of
from geostreamz.tools.replay.replaying import as_history, own_pasts, past_at

AnyFlow = Flow | PipelineFlow
AnyHistory = History | RemoteHistory
AnyService = Service | Pipeline

__all__ = [
    "CELL",
    "LIMITS",
    "AnyFlow",
    "AnyHistory",
    "AnyService",
    "CombinedDefinition",
    "Description",
    "Element",
    "FenceFile",
    "FenceUse",
    "FileEntry",
    "FormError",
    "Held",
    "Kind",
    "Link",
    "LogicalNode",
    "Option",
    "Pipeline",
    "PipelineFlow",
    "Selection",
    "StreamzNode",
    "Watch",
    "Widening",
    "as_flow",
    "as_flow_or_service",
    "as_history",
    "as_pandas",
    "as_service",
    "cells",
    "check_name",
    "histories_in",
    "is_finite",
    "is_incident",
    "mapped_flows",
    "may_be_secret",
    "moment_microseconds",
    "new_conditions",
    "own_pasts",
    "parse_height",
    "past_at",
    "plain_value",
    "reaching_outputs",
    "read_entries",
    "starts_of",
    "still_passing",
]
