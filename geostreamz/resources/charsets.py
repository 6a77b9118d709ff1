"""The ``charset`` that an HTTP message states for its body."""

import codecs
import re

from geostreamz.formats.format import Format
from geostreamz.formats.text_format import TextFormat

_XML_DECLARATION = re.compile(r"\A\ufeff?<\?xml\s[^>]*\?>")
# UTF-8 holds all of ASCII. The last three are codecs of Python's that are no character sets.
_LEFT_AS_IT_IS = {"utf-8", "ascii", "punycode", "unicode-escape", "raw-unicode-escape"}


def in_utf8(body: bytes, charset: str | None) -> bytes:
    """Return a text in UTF-8. A byte-order mark counts for more than `charset`, and an unknown one for nothing."""
    try:
        if not charset or codecs.lookup(charset).name in _LEFT_AS_IT_IS or body.startswith(codecs.BOM_UTF8):
            return body
        # Bytes that do not decode stay undecodable, so that their record alone is refused.
        text = body.decode(charset, "surrogateescape")
    except (LookupError, ValueError):
        return body
    return _XML_DECLARATION.sub("", text).encode(errors="surrogatepass")  # which may name the old encoding


def for_format(format: Format, body: bytes, charset: str | None) -> bytes:
    """Return a body as `format` expects it. A binary format, or one whose `encoding` is set, takes it as it came."""
    expects_utf8 = format.encoding == "utf-8" if isinstance(format, TextFormat) else format.media_type.endswith("xml")
    return in_utf8(body, charset) if expects_utf8 else body
