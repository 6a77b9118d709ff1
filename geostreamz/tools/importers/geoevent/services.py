"""Converts a service, element by element in the order of its flow."""

import graphlib
from collections.abc import Iterator, Sequence

from geostreamz.contracts.description import Kind
from geostreamz.formats.xml.elements import XmlElement
from geostreamz.messages import Error
from geostreamz.service.files.loading import UNCONVERTED
from geostreamz.tools.importers.geoevent.elements.inputs import convert_input
from geostreamz.tools.importers.geoevent.elements.outputs import convert_output
from geostreamz.tools.importers.geoevent.elements.processors import convert_node
from geostreamz.tools.importers.geoevent.export import Settings, below, label_of
from geostreamz.tools.importers.geoevent.report import Outcome
from geostreamz.tools.importers.geoevent.service_file import ServiceFile, TypedFlow
from geostreamz.tools.importers.geoevent.task import ElementConversion, SharedSections


class ServiceConversion:
    """One service as a file, and what became of each of its elements."""

    def __init__(self, service: XmlElement, name: str, shared: SharedSections) -> None:
        self.file = ServiceFile(name)
        self._shared = shared
        # An input and an output may have one name, so each element is known by its kind too.
        self._places: dict[tuple[Kind, str], XmlElement] = {
            **{("input", entry.attributes.get("ref", "")): entry for entry in below(service, "inputs", "input")},
            **{("step", entry.attributes.get("name", "")): entry for entry in below(service, "nodes", "node")},
            **{("output", entry.attributes.get("ref", "")): entry for entry in below(service, "outputs", "output")},
        }
        self._reads: dict[tuple[Kind, str], list[tuple[Kind, str]]] = {place: [] for place in self._places}
        for start in below(service, "flow", "from"):
            for end in below(start, "to"):
                self._reads[self._place(end, "output")].append(self._place(start, "input"))
        self._streams: dict[tuple[Kind, str], list[TypedFlow]] = {}
        order, self._circular = self._in_order()
        self.outcomes = [self._convert(place) for place in order]

    def _place(self, end: XmlElement, otherwise: Kind) -> tuple[Kind, str]:
        """Return the element at one end of an edge, which the service may have failed to list."""
        ref = end.attributes.get("ref", "")
        place: tuple[Kind, str] = ("step", ref) if ("step", ref) in self._places else (otherwise, ref)
        self._places.setdefault(place, end)
        self._reads.setdefault(place, [])
        return place

    def _in_order(self) -> tuple[list[tuple[Kind, str]], set[tuple[Kind, str]]]:
        circular = set()
        while True:
            try:
                order = list(graphlib.TopologicalSorter(self._reads).static_order())
            except graphlib.CycleError as error:
                source, reader, *_ = error.args[1]
                self._reads[reader].remove(source)
                circular.add(reader)
            else:
                return sorted(order, key=lambda place: place[0] == "output"), circular

    def _convert(self, place: tuple[Kind, str]) -> Outcome:
        kind, ref = place
        listed = self._places[place]
        found = (entry for entry in self._shared.sections[f"{kind}s"] if entry.attributes.get("name") == ref)
        element = listed if kind == "step" else next(found, None)
        label = label_of(element or listed) or ref
        sources = _by_definition([stream for source in self._reads[place] for stream in self._streams[source]])
        task = ElementConversion(
            self._shared, self.file, kind, label, self.file.names.take(label), one_of_several=len(sources) > 1
        )
        try:
            if element is None:
                raise Error(
                    f"the service refers to it, and the export does not hold it. Export again, with the {kind}s."
                )
            if place in self._circular:
                raise Error("its events come back to it, and a flow cannot run in a circle here.")
            self._streams[place] = self._converted(place, element, sources, task)
        except Error as error:
            entry, name = {UNCONVERTED: str(error)}, task.next_name()
            if kind == "input":
                self._streams[place] = self.file.add_input(name, entry, [])
            else:
                self._streams[place] = [self.file.add(kind, name, entry, TypedFlow.of_all(sources))]
        if not all(source.outlets for source in sources):
            task.notes.append("It is not checked yet, since it follows an element that was not converted.")
        word = kind if kind != "step" else "filter" if listed.find("filter") else "processor"
        becomes = ", ".join(task.entries)
        return Outcome.of(word, label, becomes, task.notes, next(task.failures(), ""), self.file.name)

    def _converted(
        self, place: tuple[Kind, str], element: XmlElement, sources: list[TypedFlow], task: ElementConversion
    ) -> list[TypedFlow]:
        if place[0] == "input":
            nodes = list(self._nodes_after(place))
            wanted = [name for node in nodes for name in _definitions_named(node)]
            return convert_input(element, wanted, task, passes_through=not nodes)
        if not sources:
            raise Error("nothing is connected to it.")
        if place[0] == "step":
            return convert_node(element, sources, task)
        convert_output(element, sources, task)
        return []

    def _nodes_after(self, place: tuple[Kind, str]) -> Iterator[XmlElement]:
        """Yield the nodes that the events of an input come to first, other than those that do nothing."""
        waiting, seen = [place], set()
        while waiting:
            source = waiting.pop()
            for reader in (reader for reader, reads in self._reads.items() if reader[0] == "step" and source in reads):
                node = self._places[reader]
                if not (node.find("processor") and Settings(node, "processor").kind == "NoOperation"):
                    yield node
                elif reader not in seen:
                    seen.add(reader)
                    waiting.append(reader)


def _by_definition(streams: Sequence[TypedFlow]) -> list[TypedFlow]:
    groups: dict[str | tuple[str, ...] | None, list[TypedFlow]] = {}
    for stream in streams:
        is_inferred = stream.outlets and not stream.called  # and so can be merged with nothing
        groups.setdefault(stream.links if is_inferred else stream.called, []).append(stream)
    return [TypedFlow.of_all(group) for group in groups.values()]


def _definitions_named(element: XmlElement) -> Iterator[str]:
    if element.attributes.get("operand") == "$DEFINITION_NAME":
        yield from map(str.strip, element.attributes.get("value", "").split(","))
    elif element.attributes.get("name") == "inputGeoEventDefinition":
        yield element.text or ""
    for child in element.children:
        yield from _definitions_named(child)
