"""Rows as lines of delimited text, with the escape that keeps a spreadsheet from running a cell as a formula.

An apostrophe goes before such a cell, and before one that would otherwise look escaped. Readers undo it:
``=1`` is written ``'=1``, ``'=1`` is written ``''=1``, and ``'t Zand`` is left alone.
"""

from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import joined, matching, may_be_padded, may_hold, may_start_with
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field

_FORMULA = r"(?:[\t\r\n]|\s*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"
_FIRST_BYTES = b"'\t\r\n\f -=+@\xef"  # of all that is escaped, in UTF-8
_LINE_END = pa.scalar("\n")
_NEGATIVE_NUMBER = r"^-[0-9]+(?:\.[0-9]+)?$"


@lru_cache(maxsize=256)
def header_of(names: tuple[str, ...], delimiter: str) -> str:
    """Return the header for these fields, with no line end."""
    return delimiter.join(cells_of(pa.array(names), Field("string"), delimiter).to_pylist())


def lines_of(definition: Definition, delimiter: str, data: pa.RecordBatch) -> pa.Array:
    """Return a line for each row."""
    cells = [cells_of(data.column(name), field, delimiter) for name, field in definition.fields.items()]
    return pc.binary_join_element_wise(*cells[:-1], joined(cells[-1], _LINE_END), pa.scalar(delimiter, pa.string()))


def cells_of(values: pa.Array, field: Field, delimiter: str) -> pa.Array:
    """Return a column as cells, quoted where they need it."""
    texts = as_text(values, field)
    if field.label == "string":
        texts = escaped(texts)
    # A spreadsheet may split at another delimiter than ours, and so find a formula within a cell.
    marks = f'",;\t\r\n{delimiter}'.encode()
    if may_hold(texts, marks + b" ") and (may_hold(texts, marks) or may_be_padded(texts)):
        special = matching(texts, "[" + "".join(rf"\x{mark:02x}" for mark in marks) + "]|^ | $")
        texts = pc.if_else(special, joined('"', pc.replace_substring(texts, '"', '""'), '"'), texts)
    return texts.fill_null("") if texts.null_count else texts


def escaped(texts: pa.Array) -> pa.Array:
    """Return the texts as they are safe to write."""
    if not may_start_with(texts, _FIRST_BYTES):
        return texts
    risky = matching(texts, f"^'*{_FORMULA}")
    return pc.if_else(risky & ~matching(texts, _NEGATIVE_NUMBER), joined("'", texts), texts)


def unescaped(texts: pa.Array) -> pa.Array:
    """Return the texts that `escaped` was given."""
    if not may_start_with(texts, b"'"):
        return texts
    return pc.replace_substring_regex(texts, f"^'('*{_FORMULA})", r"\1", max_replacements=1)


def unescaped_name(name: str) -> str:
    """Do as `unescaped` for one name."""
    return str(unescaped(pa.array([name]))[0].as_py()) if name.startswith("'") else name
