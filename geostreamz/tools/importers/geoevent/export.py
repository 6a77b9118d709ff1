"""Reads an export into its sections, and an element's settings out of its properties."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from geostreamz.formats.decode.files import opened
from geostreamz.formats.xml.elements import XmlElement, elements
from geostreamz.messages import Error

Sections = Mapping[str, list[XmlElement]]
"""The entries of each section, such as ``geoEventServices``. A section that is missing has none."""
_Choice = TypeVar("_Choice")


def read_export(path: Path) -> Sections:
    """Return what an export holds."""

    def is_entry(within: Sequence[XmlElement]) -> bool:
        if (root := within[0].name) != "template":
            raise Error(f"{path.name} is no GeoEvent export: it should be a <template>, not a <{root}>.")
        return len(within) == 3

    sections = defaultdict(list)
    with opened(path) as source:
        for (entry, (_, section)), _ in elements(source, path.name, is_entry):
            sections[section.name].append(entry)
    return sections


def below(element: XmlElement, *path: str) -> list[XmlElement]:
    """Return the elements at a path of names."""
    found = [element]
    for name in path:
        found = [child for parent in found for child in parent.children if child.name == name]
    return found


def label_of(element: XmlElement) -> str:
    """Return what GeoEvent Manager calls an element, whose name is often a GUID."""
    label = element.attributes.get("label", "")
    # A label such as ${com.esri...} is a key to the product's translations.
    return label if label and not label.startswith("${") else element.attributes.get("name", "")


class Settings:
    """The properties of a processor, an adapter or a transport. An empty one is as good as missing."""

    def __init__(self, owner: XmlElement, part: str) -> None:
        if not (element := owner.find(part)):
            raise Error(f"it has no <{part}>.")
        self.domain, self.kind, *_ = *element.attributes.get("uri", "").split("/"), ""
        self._written = {
            entry.attributes.get("name", ""): "".join(entry.texts) for entry in below(element, "properties", "property")
        }

    def __getitem__(self, name: str) -> str:
        if not self.get(name):
            raise Error(f"its setting {name!r} is empty.")
        return self.get(name)

    def get(self, name: str) -> str:
        """Return a setting, without the white space that wraps a long one."""
        return self._written.get(name, "").strip()

    def verbatim(self, name: str) -> str:
        """Return a setting in which spaces count, such as a pattern. Only those that wrap it are left out."""
        return re.sub(r"^\s*\n\s*|\s*\n\s*$", "", self._written.get(name, "")) or self[name]

    def separator(self, name: str) -> str:
        """Return a setting that may be white space, or an escape for it."""
        written = self.get(name) or self._written.get(name, "")
        return written.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t")

    def is_on(self, name: str, *, default: bool = False) -> bool:
        """Tell whether a setting is true."""
        return self.get(name).lower() == "true" if self.get(name) else default

    def number(self, name: str) -> int | float:
        """Return a setting that is a number."""
        text = self[name]
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise Error(f"its setting {name!r} is not a number.")
        return int(number) if number.is_integer() else number

    def choice(self, name: str, meanings: Mapping[str, _Choice]) -> _Choice:
        """Return what a setting means here. Letter case, spaces and underscores do not count."""
        for written, meaning in meanings.items():
            if re.sub("[ _]", "", written).lower() == re.sub("[ _]", "", self.get(name)).lower():
                return meaning
        raise Error(f"its {name} is {self.get(name)[:40]!r}, and only {', '.join(filter(None, meanings))} convert.")

    def fence_pattern(self, name: str) -> str:
        """Return a setting that is a ``category/name`` pattern, which may not depend on the event."""
        if "${" in self[name]:
            raise Error("it builds a geofence's pattern from a field, and a step selects the same for all events here.")
        return self[name]

    def others(self, known: str) -> list[str]:
        """Return a note of the settings that are in use, and are not among the words of `known`."""
        names = [name for name in self._written if name not in known.split() and self.get(name) not in ("", "false")]
        return [f"These settings are not carried over: {', '.join(names)}."] if names else []
