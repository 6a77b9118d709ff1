"""The ``charset`` that an HTTP message states for its body."""

import codecs
import re

from geostreamz.formats.format import Format, TextFormat

_XML_DECLARATION = re.compile(r"\A\ufeff?<\?xml\s[^>]*\?>")
# UTF-8 holds all of ASCII. The last three are codecs of Python's that are no character sets.
_LEFT_AS_IT_IS = {"utf-8", "ascii", "punycode", "unicode-escape", "raw-unicode-escape"}
_JSON_START = re.compile(rb"\s*[\[{]")
_REGISTERED_NAMES = {  # IANA's, where Python's differ
    r"^cp(125\d|874)$": r"windows-\1",
    r"^iso(8859|2022)[-_]": r"iso-\1-",
    r"^(utf-\d+)-([lb]e)$": r"\1\2",
    r"^euc_": "euc-",
    r"^ascii$": "us-ascii",
    r"^cp932$": "windows-31j",
    r"^mac-roman$": "macintosh",
}


def encoding_of(charset: str | None) -> str:
    """Return the encoding that a stated charset stands for. None, or an unknown one, stands for UTF-8."""
    try:
        "".encode(name := codecs.lookup(charset or "utf-8").name)  # which raises for a codec such as base64
    except (LookupError, ValueError):
        return "utf-8"
    return "utf-8" if name in _LEFT_AS_IT_IS else name


def content_type(format: Format) -> str:
    """Return the ``Content-Type`` of a body in `format`, with the charset if that is not UTF-8."""
    name = codecs.lookup(format.encoding).name if isinstance(format, TextFormat) else "utf-8"
    for pattern, registered in _REGISTERED_NAMES.items():
        name = re.sub(pattern, registered, name)
    return format.media_type if name.startswith("utf-8") else f"{format.media_type}; charset={name}"


def in_utf8(body: bytes, charset: str | None) -> bytes:
    """Return a text in UTF-8. A byte-order mark counts for more than `charset`, and an unknown one for nothing."""
    if (encoding := encoding_of(charset)) == "utf-8" or body.startswith(codecs.BOM_UTF8) or _is_utf8_json(body):
        return body
    try:
        # Bytes that do not decode stay undecodable, so that their record alone is refused.
        text = body.decode(encoding, "surrogateescape")
    except ValueError:
        return body
    return _XML_DECLARATION.sub("", text).encode(errors="surrogatepass")  # which may name the old encoding


def _is_utf8_json(body: bytes) -> bool:
    """JSON has no charset (RFC 8259), and servers label it with their default. UTF-16 may pass for UTF-8, with NULs."""
    if not _JSON_START.match(body) or body.isascii() or b"\0" in body:
        return False
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return True


def for_format(format: Format, body: bytes, charset: str | None) -> bytes:
    """Return a body as `format` expects it. A binary format, or one whose `encoding` is set, takes it as it came."""
    expects_utf8 = format.encoding == "utf-8" if isinstance(format, TextFormat) else format.media_type.endswith("xml")
    return in_utf8(body, charset) if expects_utf8 else body
