"""The names that a widget needs besides those of the manual. They are for authors of widgets, not of services."""

from geostreamz import cells
from geostreamz.contracts.description import Description, Kind, Link, LogicalNode
from geostreamz.contracts.element import Element
from geostreamz.formats.frames import as_pandas
from geostreamz.service.catalog import FormError
from geostreamz.service.inspect.mapped import mapped_flows
from geostreamz.service.model.forms import Held, Option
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

AnyFlow = Flow | PipelineFlow
AnyService = Service | Pipeline

__all__ = [
    "AnyFlow",
    "AnyService",
    "Description",
    "Element",
    "FormError",
    "Held",
    "Kind",
    "Link",
    "LogicalNode",
    "Option",
    "Pipeline",
    "PipelineFlow",
    "StreamzNode",
    "Watch",
    "as_flow",
    "as_flow_or_service",
    "as_pandas",
    "as_service",
    "cells",
    "check_name",
    "mapped_flows",
]
