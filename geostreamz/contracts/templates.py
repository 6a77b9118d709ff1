"""Texts with ``{field}``, ``{number:.1f}`` or ``{date:%H:%M@zone}`` in them, filled in for each event."""

import re
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Batch
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, field_at
from geostreamz.expressions import Expression, compile_expression
from geostreamz.locations import expand_variables
from geostreamz.messages import Error, about

_PART = re.compile(r"\$\{\w+\}|\{\{|\}\}|\{([^{}]+)\}|([{}])")


class Template:
    """A text with fields. ``{{`` and ``}}`` stand for braces. ``${NAME}`` is not a field, and is left as it is.

    >>> Template("{id} is at {{{x}}}").fields
    ['id', 'x']
    """

    def __init__(self, text: str) -> None:
        self.texts, self.fields, position = [""], [], 0
        for part in _PART.finditer(text):
            if part[2]:
                raise Error(f"a {part[2]} stands alone. Write {{field}} for a field, and {part[2] * 2} for a brace.")
            self.texts[-1] += text[position : part.start()]
            if part[1]:
                self.fields.append(part[1])
                self.texts.append("")
            else:
                self.texts[-1] += part[0] if part[0].startswith("$") else part[0][0]
            position = part.end()
        self.texts[-1] += text[position:]

    def check(self, definition: Definition) -> None:
        """Refuse a field that `definition` lacks, and a format that does not fit its field."""
        for part in self.fields:
            _formatting(part, definition)

    def read_variables(self) -> None:
        """Put the environment's value in place of each ``${NAME}``."""
        self.texts = [expand_variables(text) for text in self.texts]

    def fill(self, batch: Batch, escape: Callable[[str], str] | None = None, empty: str | None = None) -> pa.Array:
        """Return the text for each event. Where a field is null it is `empty`, or with None the whole text is null."""
        parts = [pa.repeat(self.texts[0], len(batch))]
        for name, text in zip(self.fields, self.texts[1:], strict=True):
            formatting = _formatting(name, batch.definition)
            values = formatting.evaluate(batch)[0] if formatting else as_text(batch[name], batch.definition.at(name))
            if escape:
                distinct = values.dictionary_encode()
                values = pa.array(map(escape, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)
            parts += [values if empty is None else values.fill_null(empty), text]
        return pc.binary_join_element_wise(*parts, "")


def field_of(part: str, definition: Definition) -> str:
    """Return the field in what stands between braces. A field's own name may have a colon."""
    heads = [part, *(part[: colon.start()] for colon in re.finditer(":", part))]
    return next((head for head in heads if field_at(definition.fields, head)), heads[min(1, len(heads) - 1)])


def _formatting(part: str, definition: Definition) -> Expression | None:
    """Return the expression that writes ``field:format@zone``, or None for a bare field."""
    field = definition.at(name := field_of(part, definition))
    if name == part:
        return None
    spec, _, zone = part[len(name) + 1 :].partition("@")
    with about(f"{{{part}}}"):
        if field.label == "date":
            is_field = zone and field_at(definition.fields, zone)
            zone = _named(zone, definition) if is_field else repr(zone or "UTC")
            return _compiled(f"format_date({_named(name, definition)}, {spec or '%F %T'!r}, {zone})", definition)
        if field.label not in NUMBER_TYPES or zone:
            raise Error(f"{name!r} is a {field.label}. A format is for numbers and dates, and a zone for dates.")
        return _compiled(f"format_number({_named(name, definition)}, {spec!r})", definition)


def _named(name: str, definition: Definition) -> str:
    return ".".join(f"`{part}`" for part in ([name] if name in definition else name.split(".")))


_compiled = lru_cache(maxsize=256)(compile_expression)


def in_url(text: str) -> str:
    """Escape a value so that it is one part of a path or a query, whatever it holds."""
    return quote(text, safe="")
