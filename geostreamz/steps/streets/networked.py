"""What the steps that use a street network have in common."""

from collections.abc import Container, Mapping

import pyarrow as pa

from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Resource, Step
from geostreamz.events.batch import Integers
from geostreamz.events.columns import taken
from geostreamz.events.convert.values import convert, field_for
from geostreamz.events.definition import Definition
from geostreamz.geo.network.graph import StreetGraph
from geostreamz.messages import Error, suggest
from geostreamz.resources.networks import Network, NetworkResource


class NetworkStep(Step):
    """A step with a street network."""

    positional = "network"

    network: Network
    """The streets."""
    attributes: Names | None = None
    """The network's columns to give. All unless set. One whose name is taken gains ``edge_``."""

    @property
    def hint(self) -> str:
        return self.network.label

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        return {"network": NetworkResource(self.network)}


class EdgeFields:
    """The id and the chosen attributes of edges, as fields."""

    def __init__(self, graph: StreetGraph, wanted: tuple[str, ...] | None, id_name: str, used: Container[str]) -> None:
        self._id_name, self._columns = id_name, dict[str, str]()
        for name in graph.attributes if wanted is None else wanted:
            if name not in graph.attributes:
                raise Error(f"attributes: the network has no column {name!r}. {suggest(name, graph.attributes)}")
            own = name
            while own in used or own in self._columns or own == id_name:
                own = f"edge_{own}"
            self._columns[own] = name
        self.id = field_for(graph.ids.type)
        self.attributes = {own: field_for(graph.attributes[name].type) for own, name in self._columns.items()}
        self.use(graph)

    def use(self, graph: StreetGraph) -> None:
        """Take a version of the network. The fields keep their types."""
        absent = pa.nulls(len(graph.ids))
        self._values = {self._id_name: convert(graph.ids, self.id)[0]} | {
            own: convert(graph.attributes.get(name, absent), self.attributes[own])[0]
            for own, name in self._columns.items()
        }

    def of(self, edges: Integers | pa.Array) -> dict[str, pa.Array]:
        """Return the fields of some edges, which may be null."""
        rows = pa.array(edges)
        return {name: taken(values, rows) for name, values in self._values.items()}
