"""Elements as records: each attribute and each child is a value."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import folded, match_names
from geostreamz.formats.xml.elements import XmlElement
from geostreamz.formats.xml.survey import role_of


class Flattener:
    """A maker of flat records, which names what lies deeper as in ``position.lat``. A child that repeats is a list.

    One element cannot show whether a child might repeat, so the definition says, or else all the `elements` do.
    """

    def __init__(self, definition: Definition | None, elements: Iterable[XmlElement] = ()) -> None:
        self._definition = definition
        self._lists: set[str] = set()
        self._groups: set[str] = set()
        if definition:
            self._declare(definition.fields, "")
        for element in () if definition else elements:
            self._study(element, "")

    def _declare(self, fields: Mapping[str, Field], path: str) -> None:
        for name, field in fields.items():
            self._lists |= {path + folded(name)} if field.many else set()
            if field.fields:
                self._groups.add(path + folded(name))
                self._declare(field.fields, f"{path}{folded(name)}.")

    def _study(self, element: XmlElement, path: str) -> None:
        for name, children in _by_name(element).items():
            self._lists |= {path + folded(name)} if len(children) > 1 else set()
            for child in children:
                self._study(child, f"{path}{folded(name)}.")

    def record(self, element: XmlElement, path: str = "") -> dict[str, Any]:
        """Return the values of an element. Its own text is ``text``."""
        values = dict(self._values(element, path))
        if not element.text:
            return values
        return {"text": element.text} | {"@text" if name == "text" else name: value for name, value in values.items()}

    def inherited(self, parents: Sequence[XmlElement]) -> dict[str, Any]:
        """Return the values of the elements round a record, as in ``route.tag``.

        Of the root's, inference takes only an id, a time or a place.
        """
        values = {
            f"{parent.name}.{name}": value
            for parent in parents
            for name, value in self._values(parent, f"{parent.name}.")
            if self._definition or parent is not parents[0] or role_of(name)
        }
        wanted = match_names(self._definition.fields, values).values() if self._definition and values else values
        return {name: values[name] for name in wanted}

    def _values(self, element: XmlElement, path: str) -> Iterator[tuple[str, Any]]:
        named = _by_name(element)
        for name, value in element.attributes.items():
            yield f"@{name}" if name in named else name, value
        for name, children in named.items():
            place = path + folded(name)
            if len(children) > 1 or place in self._lists:
                yield name, [self._item(child, place) for child in children]
            elif place in self._groups:
                yield name, self._item(children[0], place)
            else:
                if children[0].text or not (children[0].attributes or children[0].children):
                    yield name, children[0].text
                yield from ((f"{name}.{key}", value) for key, value in self._values(children[0], f"{place}."))

    def _item(self, element: XmlElement, place: str) -> Any:
        is_plain = not (element.attributes or element.children) or (self._definition and element.text)
        return element.text if is_plain and place not in self._groups else self.record(element, f"{place}.")


def _by_name(element: XmlElement) -> dict[str, list[XmlElement]]:
    """Return the children by name. Where two namespaces share a name, a prefix tells them apart."""
    named: dict[str, list[XmlElement]] = {}
    spaces: dict[str, set[str]] = {}
    children = () if element.has_own_text else element.children  # markup within text is part of the text
    for child in children:
        spaces.setdefault(child.name, set()).add(child.namespace)
    for child in children:
        clashes = len(spaces[child.name]) > 1 and child.prefix and child.namespace != element.namespace
        named.setdefault(f"{child.prefix}:{child.name}" if clashes else child.name, []).append(child)
    return named
