"""Typed pieces of our expressions, and the fields that GeoEvent's operands stand for."""

import keyword
import re
from typing import Literal, NamedTuple

from geostreamz.events.definition import Definition
from geostreamz.events.field import WHOLE_TYPES, Field
from geostreamz.expressions import compile_expression, meaning_of
from geostreamz.messages import Error, suggest
from geostreamz.tools.importers.geoevent.definitions import ExportedDefinitions

Kind = Literal["string", "boolean", "whole", "double", "date", "geometry", "other", "unknown"]
LONGEST_EXPRESSION = 10_000
_PATH = re.compile(r"([^.\[]+)((?:\.[^\W\d]\w*|\[\d+\])+)")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(WHOLE_TYPES, "whole"),
    "float": "double",
    "double": "double",
    "string": "string",
    "boolean": "boolean",
    "date": "date",
    "geometry": "geometry",
}


class Operand(NamedTuple):
    """An expression of ours."""

    text: str
    kind: Kind
    compound: bool = False
    """Whether it needs brackets to stand beside an operator."""

    @property
    def tight(self) -> str:
        """The text, fit to stand beside an operator."""
        return f"({self.text})" if self.compound else self.text

    def cast(self, kind: Kind) -> "Operand":
        """Convert as GeoEvent does unasked: a date is its milliseconds, and a fraction is cut off."""
        if len(self.text) > LONGEST_EXPRESSION:
            raise Error(f"it becomes an expression of more than {LONGEST_EXPRESSION:,} characters.")
        if kind == self.kind or "other" in (kind, self.kind) or kind in ("geometry", "unknown"):
            return self
        if self.kind == "date" and kind in ("whole", "double"):
            return Operand(f"int(epoch({self.text}, 'ms'))", "whole").cast(kind)
        if kind == "date" and self.kind in ("whole", "double"):
            return Operand(f"from_epoch({self.text}, 'ms')", kind)
        function = {"string": "str", "boolean": "bool", "whole": "int", "double": "float", "date": "date"}[kind]
        return Operand(f"{function}({self.text})", kind)

    def as_number(self) -> "Operand":
        """Return it as something that arithmetic takes."""
        return self.cast("whole") if self.kind == "date" else self.cast("double") if self.kind == "string" else self


def kind_of(field: Field | None) -> Kind:
    """Return the kind of a field's values."""
    return _KINDS.get(field.label, "other") if field else "unknown"


def spelt(name: str) -> str:
    """Return a field's name as an expression."""
    if "`" in name or "\n" in name:
        raise Error(f"an expression cannot name the field {name!r}.")
    return name if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


class Operands:
    """The fields of a flow. After an element that was not converted they are unknown, and the export's stand in."""

    def __init__(self, definition: Definition | None, definitions: ExportedDefinitions) -> None:
        self.definition, self._definitions = definition, definitions

    def __contains__(self, name: str) -> bool:
        path = _PATH.fullmatch(name)
        return not self.definition or any(
            meaning_of(spelling, self.definition) for spelling in (name, path[1] if path else name)
        )

    def __getitem__(self, name: str) -> Operand:
        path = _PATH.fullmatch(name)
        if not self.definition:
            return Operand(
                spelt(path[1]) + path[2] if path else spelt(name), kind_of(self._definitions.field_called(name))
            )
        if name not in self:
            raise Error(f"the events have no field or tag {name!r}. {suggest(name, self.definition.fields)}")
        text = spelt(path[1]) + path[2] if path and not meaning_of(name, self.definition) else spelt(name)
        return Operand(text, kind_of(compile_expression(text, self.definition).field))

    def field(self, name: str) -> str:
        """Return the name of the field that a name or a tag stands for."""
        meaning = meaning_of(name, self.definition) if self.definition else name
        return meaning if isinstance(meaning, str) else name
