"""The escape that keeps a spreadsheet from running a text cell as a formula, and its undoing.

An apostrophe goes before such a cell, and before one that would otherwise look escaped:
``=1`` is written ``'=1``, ``'=1`` is written ``''=1``, and ``'t Zand`` is left alone.
"""

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import joined, matching, may_start_with

_FORMULA = r"(?:[\t\r\n]|\s*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"
_FIRST_BYTES = b"'\t\r\n\f -=+@\xef"  # of all that is escaped, in UTF-8
_NEGATIVE_NUMBER = r"^-[0-9]+(?:\.[0-9]+)?$"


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
