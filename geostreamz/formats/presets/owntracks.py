"""OwnTracks: each location is a record."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import parse_qsl

from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.presets.phones import AppFormat, AppRequest, json_values
from geostreamz.messages import Error

_LOCATION = Definition(
    "owntracks",
    fields={"id": "string", "time": "date"}
    | dict.fromkeys(["lon", "lat", "alt", "acc", "vac", "vel", "cog", "batt"], "double")
    | dict.fromkeys(["tid", "t", "conn"], "string")
    | {"inregions": Field("string", many=True)},
    track_id="id",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)
_OBJECT = re.compile(rb'\s*\{(?=\s*")')


class OwnTracks(AppFormat):
    """The messages of the OwnTracks app, over HTTP or MQTT. Only a location is a record."""

    type: Literal["owntracks"] = "owntracks"

    media_type = "application/json"
    fixed = _LOCATION
    answer = "[]"

    def in_request(self, request: AppRequest) -> list[Record]:
        query, headers = dict(parse_qsl(request.query)), request.headers
        user = query.get("u") or headers.get("X-Limit-U") or request.user
        device = query.get("d") or headers.get("X-Limit-D")
        records = self.found_in(request.body)
        for record, _ in records:
            if isinstance(record, dict) and user and (device or not record.get("topic")):
                record["id"] = "/".join(str(name) for name in (user, device or record["tid"]) if name)
        return records

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        for message, text in json_values(source, path):
            kind = message.get("_type") if isinstance(message, dict) else None
            if kind == "location":
                yield _record(message), text
            elif kind == "encrypted":
                yield Error("the message is encrypted. Clear the app's encryption key, and use TLS."), text
            elif kind is None:
                yield message if isinstance(message, Error) else Error("an OwnTracks message has a '_type'."), text


def with_topic(message: bytes, topic: str) -> bytes:
    """Return a message that came by MQTT with its topic in it, as the app sends one over HTTP."""
    if not (start := _OBJECT.match(message)):
        return message
    return b'{"topic":%b,%b' % (json.dumps(topic).encode(), message[start.end() :])


def _record(message: dict[str, Any]) -> dict[str, Any]:
    # A topic is owntracks/user/device. The tid is only two letters, so two phones may well share it.
    name = str(message.get("topic") or "").removeprefix("owntracks/") or message.get("tid")
    return dict.fromkeys(_LOCATION.fields) | message | {"id": name, "time": message.get("tst")}
