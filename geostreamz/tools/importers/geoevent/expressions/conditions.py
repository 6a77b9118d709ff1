"""Translates the conditions of filters and incident detectors."""

import math
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.formats.decode.files import Payload, opened
from geostreamz.formats.xml.elements import XmlElement, elements
from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.expressions.operands import Operand, Operands

TRUE, FALSE = Operand("True", "boolean"), Operand("False", "boolean")
_SIGNS = {"=": "==", **{sign: sign for sign in ("==", "!=", "<", "<=", ">", ">=")}}
RELATIONS = "inside|outside|enter|exit|contains|crosses|disjoint|equals|intersects|overlaps|touches|within".split("|")  # noqa: SIM905
_RELATION = re.compile(f"({'|'.join(RELATIONS)})[ _]?(any|all)?")
_FIELD = re.compile(r"\$\{([^{}]+)\}")


def parse_condition(text: str) -> list[XmlElement]:
    """Return a condition that is written as XML within a setting."""
    with opened(Payload(text.encode())) as source:
        return [root for (root, _), _ in elements(source, "its condition", lambda within: len(within) == 1)]


class Conditions:
    """A translator of conditions on the events of one definition."""

    def __init__(self, operands: Operands, definition: str | None, notes: list[str], *, one_of_several: bool) -> None:
        self.patterns: list[str] = []
        """The fences that the conditions so far select."""
        self._operands, self._definition, self._notes = operands, definition, notes
        self._one_of_several = one_of_several

    def all_of(self, conditions: Sequence[XmlElement]) -> Operand:
        """Return what is true when each condition is."""
        return self._joined(conditions, "and", FALSE, TRUE)

    def _joined(self, conditions: Sequence[XmlElement], word: str, decisive: Operand, idle: Operand) -> Operand:
        if not conditions:
            raise Error("its condition is empty.")
        parts = []
        for condition in conditions:
            if (part := self._one(condition)) == decisive:
                return part
            parts += [part] * (part != idle)
        if len(parts) < 2:
            return parts[0] if parts else idle
        return Operand(f" {word} ".join(part.tight for part in parts), "boolean", compound=True)

    def _one(self, condition: XmlElement) -> Operand:
        operator, operand = (condition.attributes.get(name, "").strip() for name in ("operator", "operand"))
        match condition.name, operator.upper():
            case "logicalCondition", "AND" | "":
                return self.all_of(condition.children)
            case "logicalCondition", "OR":
                return self._joined(condition.children, "or", TRUE, FALSE)
            case "logicalCondition", "NOT":
                part = self.all_of(condition.children)
                # GeoEvent's conditions are never null, so NOT passes whatever its condition does not.
                return {TRUE: FALSE, FALSE: TRUE}.get(part, Operand(f"not coalesce({part.text}, False)", "boolean"))
            case "attributeCondition", word:
                return self._attribute(operand, word.replace(" ", ""), condition.attributes.get("value", ""))
            case "spatialCondition", _ if relation := _RELATION.fullmatch(operator.lower()):
                name = "_".join(filter(None, relation.groups()))
                return self._spatial(operand, name, condition.attributes.get("geofence", ""))
        raise Error(f"a <{condition.name}> with the operator {operator!r} has no equivalent here.")

    def _attribute(self, operand: str, operator: str, value: str) -> Operand:
        if operand == "$DEFINITION_NAME":
            return TRUE if self._is_named(operator, value) else FALSE
        if operator == "EXISTS":
            if not self._operands.definition:
                raise Error("it asks whether a field exists, in the events of an element that was not converted.")
            return TRUE if operand in self._operands else FALSE
        if operand == "$RECEIVED_TIME":
            field = Operand("received_time()", "date")
        elif self._one_of_several and operand not in self._operands:
            return FALSE
        else:
            field = self._operands[operand]
        if operator == "ISNULL":
            return Operand(f"{field.text} is None", "boolean")
        if operator == "MATCHES":
            return Operand(f"matches({field.cast('string').text}, {value!r})", "boolean")
        if operator == "IN":
            items = ", ".join(self._value(item.strip(), field) for item in value.split(","))
            return Operand(f"{field.text} in [{items}]", "boolean")
        if operator not in _SIGNS:
            raise Error(f"the operator {operator!r} has no equivalent here.")
        return Operand(f"{field.text} {_SIGNS[operator]} {self._value(value, field)}", "boolean")

    def _is_named(self, operator: str, value: str) -> bool:
        if self._definition is None:
            raise Error(
                f"it tests for the definition {value!r}, in the events of an element that was not converted. "
                "A flow has one definition here, so read the flow that has it."
            )
        if operator == "MATCHES":
            try:
                return bool(pc.match_substring_regex(self._definition, f"^(?:{value})$").as_py())
            except pa.ArrowInvalid:
                raise Error(f"{value!r} is not a pattern that RE2 takes.") from None
        if operator not in ("=", "==", "!=", "IN"):
            raise Error(f"a definition's name cannot be tested with {operator!r}.")
        names = [name.strip() for name in value.split(",")] if operator == "IN" else [value]
        return (self._definition in names) != (operator == "!=")

    def _value(self, value: str, field: Operand) -> str:
        """Return an untyped value as one of the field's type."""
        if other := _FIELD.fullmatch(value):
            part = self._operands[other[1]]
            return (part if {part.kind, field.kind} == {"whole", "double"} else part.cast(field.kind)).text
        word = value.strip().lower()
        if field.kind in ("boolean", "unknown") and word in ("true", "false"):
            return word.title()
        if field.kind in ("whole", "double", "date", "unknown") and re.fullmatch(r"[-+]?[0-9]{1,19}", word):
            return f"from_epoch({int(word)}, 'ms')" if field.kind == "date" else str(int(word))
        if field.kind in ("whole", "double", "unknown") and re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?", word):
            return repr(float(word)) if math.isfinite(float(word)) else repr(value)
        return repr(value)

    def _spatial(self, operand: str, relation: str, fences: str) -> Operand:
        events = self._operands.definition
        if events and not events.geometry and self._one_of_several:
            return FALSE
        if operand != "GEOMETRY" and not (events and self._operands.field(operand) == events.geometry):
            raise Error(f"it tests {operand} against geofences, and only the field tagged GEOMETRY can be.")
        if "${" in fences:
            raise Error("it builds a geofence's pattern from a field. Here a field names a fence, as in inside(home).")
        if relation in ("outside", "disjoint"):
            self._notes.append(f"{relation.upper()} is true of an event that meets none of the geofences.")
        self.patterns.append(fences)
        return Operand(f"{relation}({fences!r})", "boolean")
