"""A record that is sent as a URL's query or as a form, as phone trackers send their fixes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import parse_qsl

import numpy as np

from geostreamz.connectors.http.charsets import encoding_of
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, RawColumns
from geostreamz.formats.decode.records import raw_records

FORM = "application/x-www-form-urlencoded"
_FORM_BODY = re.compile(rb"[\w.%+\[\]-]+=[^&\r\n]*&[^\r\n]*\s*")
_MOST_FIELDS = 1_000


def is_form(media_type: str, body: bytes) -> bool:
    """Tell whether a body is a form of two fields or more. curl and urllib give any body a form's media type."""
    return media_type == FORM and bool(_FORM_BODY.fullmatch(body))


def form_record(
    query: str, form: bytes, charset: str | None, definition: Definition | None, sender: str | None
) -> RawChunk:
    """Return the one record of both. A ``token`` is the listener's, so it is no field, and no reject shows it."""
    request, encoding = f"a request from {sender}", encoding_of(charset)
    try:
        fields = _fields(query, "utf-8") + _fields(form.strip().decode(encoding), encoding)
    except ValueError:
        return RawChunk.refusing(
            request, f"a query should be UTF-8, and a form {encoding}, each with {_MOST_FIELDS:,} fields at most."
        )
    if not (record := {name: value or None for name, value in fields if name != "token"}):
        return RawChunk.refusing(request, "the request has no record, in its body or in its query.")

    def reading(read: Definition | None) -> Iterator[RawColumns]:
        yield replace(raw_records([record], read, np.array([1])), kind="text")

    return RawChunk(reading, definition, lambda: request)


def _fields(text: str, encoding: str) -> list[tuple[str, str]]:
    return parse_qsl(text, keep_blank_values=True, encoding=encoding, errors="strict", max_num_fields=_MOST_FIELDS)
