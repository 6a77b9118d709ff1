"""The names that a widget needs besides those of the manual. They are for authors of widgets, not of services."""

from geostreamz.contracts.description import Description, Kind, Link, LogicalNode
from geostreamz.contracts.element import Element
from geostreamz.service.catalog import FormError
from geostreamz.service.inspect.mapped import mapped_flows
from geostreamz.service.model.forms import Held, Option
from geostreamz.service.model.lineage import check_name
from geostreamz.service.watch import Watch

__all__ = [
    "Description",
    "Element",
    "FormError",
    "Held",
    "Kind",
    "Link",
    "LogicalNode",
    "Option",
    "Watch",
    "check_name",
    "mapped_flows",
]
