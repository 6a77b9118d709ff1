"""The encoding of text that does not state one."""

import codecs
import re
from functools import lru_cache
from itertools import islice

from geostreamz.messages import notify

FOUND = ("utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be")
"""The encodings that need no option. Where one of these is set, a file's own bytes decide."""
SAMPLE_BYTES = 1000
_ACCENTED = re.compile(rb"[\x80-\xff][^\r\n]{0,400}[\x80-\xbf]{0,3}")
_AROUND = 200
_LINES_STUDIED = 20
# Short lines with symbols such as £ score up to 0.7, and Cyrillic or Greek that is read as Windows-1252 from 0.9.
_MOST_CHAOS = 0.8


def is_utf8(data: bytes) -> bool:
    """Tell whether bytes are valid UTF-8."""
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def is_wide(start: bytes) -> bool:
    """Tell whether the start of a text has the byte-order mark of UTF-16, or its zero in every other byte."""
    start = start[:SAMPLE_BYTES]
    return start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or start.count(0) > len(start) / 3


def encoding_of(text: bytes) -> str | None:
    """Return the encoding of a text, unless it is ASCII or nothing fits.

    >>> encoding_of("id,name\\n1,Málaga".encode("cp1252")), encoding_of(b"id,name")
    ('cp1252', None)
    """
    if is_wide(text):
        return _best_for(text[:SAMPLE_BYTES], FOUND[2:])
    found = islice(_ACCENTED.finditer(text), _LINES_STUDIED)
    lines = [text[max(text.rfind(b"\n", 0, at.start()) + 1, at.start() - _AROUND) : at.end()] for at in found]
    # The first line decides for UTF-8, so that one damaged line further on does not garble all the others.
    if not lines or is_utf8(lines[0]):
        return "utf-8" if lines else None
    return _best_for(b"\n".join(lines), FOUND[1:2])


@lru_cache(maxsize=64)
def _best_for(sample: bytes, among: tuple[str, ...]) -> str | None:
    import charset_normalizer  # late, since UTF-8 does not need it

    allowed = [name.replace("-", "_") for name in among]
    best = charset_normalizer.from_bytes(sample, cp_isolation=allowed, threshold=_MOST_CHAOS).best()
    return codecs.lookup(best.encoding).name if best else None


_told: set[tuple[str, str]] = set()


def tell_encoding(name: str, encoding: str) -> None:
    """Say which encoding was found for a file, once for all files whose names differ only in their digits."""
    if (kind := (re.sub(r"\d", "", name), encoding)) not in _told:
        _told.add(kind)
        notify(f"{name} is read as {encoding}. If its accents look wrong, set the format's 'encoding'.")
