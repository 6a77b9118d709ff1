"""A Schema Registry: the options that reach it, and the schemas that it has given."""

import asyncio
import base64
import json
import time
import uuid
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Self
from urllib.parse import quote

import aiohttp
from pydantic import BeforeValidator, SecretStr, model_validator
from yarl import URL

from geostreamz.connectors.http.client import RequestError, WebAddress, json_of, new_session, request, web_url
from geostreamz.connectors.kafka.avro import AvroSchema
from geostreamz.connectors.net.listeners import is_loopback
from geostreamz.connectors.net.sent_texts import revealed_text
from geostreamz.connectors.net.tls import BrokerTls, client_context
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.link_errors import LinkError, backoff
from geostreamz.contracts.secrets import as_written, revealed
from geostreamz.extras import needed
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error, describe
from geostreamz.options import Options

ID_BYTES = {b"\0": 5, b"\1": 17}
"""By its first byte, the length of what names a schema: a number or a GUID, and that byte."""
_NOT_FOUND = (40401, 40402, 40403)  # the registry's own codes, for a subject, a version and a schema
_SECONDS_UNKNOWN = 5.0  # for which a schema that the registry lacks is not asked for again
_MOST_REFERENCES = 1_000
_PROTOBUF = "its schema is Protobuf, and only Avro and JSON are read from a Schema Registry. Convert the topic to one."

Schema = AvroSchema | Error | None
"""How to read a message: as Avro, not at all for this reason, or with None as JSON."""


class SchemaRegistry(Options):
    """A Schema Registry with Confluent's API, which has the schema that each Kafka message names."""

    positional = "url"

    url: WebAddress
    """The registry, such as ``https://registry.example.org:8081``."""
    username: str | None = None
    """Who to log in as, or an API key."""
    password: SecretStr | None = None
    """The password, or the key's secret. Write it as ``${NAME}``."""
    token: SecretStr | None = None
    """A bearer token, in place of those two. Write it as ``${NAME}``."""
    tls: BrokerTls = None
    """For https: the files of a private CA and of a client certificate. With false, a login may go over http."""
    timeout: Duration = timedelta(seconds=10)
    """How long one request may take."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise Error("give both 'username' and 'password', or neither.")
        if self.token and self.username:
            raise Error("give 'token', or 'username' and 'password', not both.")
        if not VARIABLE.search(as_written(self.url)):
            self.address()
        return self

    def address(self) -> URL:
        """Return its URL, with any variable read now."""
        url = web_url(revealed_text(self.url))
        is_bare = url.scheme == "http" and self.tls is not False and not is_loopback(url.host or "")
        if is_bare and (self.password or self.token or url.user):
            raise Error(
                f"the login would reach {url.host} unencrypted. Use https, or set tls to false if that is meant."
            )
        return url


RegistryOption = Annotated[
    SchemaRegistry | None,
    BeforeValidator(
        lambda value: {"url": value} if isinstance(value, str | SecretStr) else value,
        json_schema_input_type=SchemaRegistry | str | None,
    ),
]
"""An option that takes a `SchemaRegistry`, or just its URL."""


class SchemaCache:
    """The schemas that one input has fetched, by the bytes that name them. The input's loop owns it."""

    def __init__(self, registry: SchemaRegistry) -> None:
        needed("fastavro", "kafka")
        self.schemas: dict[bytes, Schema] = {}
        self.trouble: str | None = None
        """Why the schemas that are wanted cannot be had for now."""
        self._url, self._seconds = registry.address(), registry.timeout.total_seconds()
        self._tls = client_context(registry.tls or None)
        self._headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if registry.token:
            self._headers["Authorization"] = f"Bearer {revealed(registry.token)}"
        elif registry.username and registry.password:
            login = f"{revealed(registry.username)}:{revealed(registry.password)}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._unknown: dict[bytes, float] = {}

    async def check(self) -> None:
        """Raise a `LinkError` if the registry is down, or refuses the login. It may keep this one path from us."""
        async with new_session(1, self._tls) as session:
            try:
                await self._get(session, "schemas/types")
            except RequestError as error:
                if error.status not in (403, 404):
                    raise

    def lacking(self, ids: Iterable[bytes]) -> set[bytes]:
        """Return those that have to be fetched."""
        for schema_id in [found for found, until in self._unknown.items() if until < time.monotonic()]:
            del self._unknown[schema_id], self.schemas[schema_id]
        return set(ids) - self.schemas.keys()

    async def fetch(self, ids: set[bytes]) -> None:
        """Get these schemas, and go on trying for as long as the registry gives no answer about one."""
        failures = 0
        while not ids <= self.schemas.keys():
            try:
                async with new_session(1, self._tls) as session:
                    for schema_id in ids - self.schemas.keys():
                        self.schemas[schema_id] = await self._schema(session, schema_id)
            except LinkError as error:
                self.trouble, failures = describe(error), failures + 1
                await asyncio.sleep(max(backoff(failures), error.wait or 0))
        self.trouble = None

    async def _schema(self, session: aiohttp.ClientSession, schema_id: bytes) -> Schema:
        name = uuid.UUID(bytes=schema_id[1:]) if schema_id[0] else int.from_bytes(schema_id)
        try:
            entry = await self._entry(session, f"schemas/{'guids' if schema_id[0] else 'ids'}/{name}")
            if (kind := entry.get("schemaType") or "AVRO") != "AVRO":
                return None if kind == "JSON" else Error(_PROTOBUF if kind == "PROTOBUF" else f"its schema is {kind}.")
            references: dict[str, str] = {}
            await self._gather(session, entry, references, set())
        except RequestError as error:
            if not _says_not_found(error):
                raise
            self._unknown[schema_id] = time.monotonic() + _SECONDS_UNKNOWN
            return Error(f"the registry lacks the message's schema, {name}, or one that it refers to.")
        try:
            return AvroSchema(entry["schema"], list(dict.fromkeys(references.values())))
        except Error as error:
            return error

    async def _gather(
        self, session: aiohttp.ClientSession, entry: dict[str, Any], texts: dict[str, str], seen: set[str]
    ) -> None:
        """Add the schemas that an entry refers to, each after those that it refers to itself."""
        for reference in entry.get("references") or ():
            path = f"subjects/{quote(str(reference['subject']), '')}/versions/{quote(str(reference['version']), '')}"
            if path not in seen and len(seen) < _MOST_REFERENCES:
                seen.add(path)
                # A version that has been deleted since may still be in use.
                await self._gather(session, other := await self._entry(session, path, deleted="true"), texts, seen)
                texts[path] = other["schema"]

    async def _entry(self, session: aiohttp.ClientSession, path: str, **query: str) -> dict[str, Any]:
        match await self._get(session, path, **query):
            case {"schema": str()} as entry if all(
                isinstance(reference, dict) and {"subject", "version"} <= reference.keys()
                for reference in entry.get("references") or ()
            ):
                return dict(entry)
        raise LinkError(f"schema_registry: {self._url.host} did not answer with a schema. Check the URL.")

    async def _get(self, session: aiohttp.ClientSession, path: str, **query: str) -> Any:
        url = self._url.joinpath(path, encoded=True).with_query({**self._url.query, **query})
        try:
            return json_of(await request(session, "GET", url, seconds=self._seconds, headers=self._headers), url)
        except RequestError as error:
            advice = {401: " Check its login.", 403: " Check its login.", 404: " Check its URL."}.get(error.status or 0)
            error.args = (f"schema_registry: {error}{advice or ''}",)
            raise


def _says_not_found(error: RequestError) -> bool:
    """Tell the registry's own word that it has no such thing from the 404 of a wrong URL, or of a proxy."""
    try:
        return error.status == 404 and json.loads(error.body)["error_code"] in _NOT_FOUND
    except (ValueError, TypeError, KeyError, RecursionError):
        return False
