"""A route, a request to it, and the answer."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from geostreamz.messages import Error, suggest
from geostreamz.server.state.server_state import ServerState

JSON, XML, YAML = "application/json", "application/xml", "application/yaml"


class Access(IntEnum):
    """The things that a token may do. Each takes in those before it."""

    read = 1
    alerts = 2
    manage = 3


@dataclass(frozen=True)
class Request:
    """A request that has been let in and read."""

    state: ServerState
    path: Mapping[str, str]
    query: Mapping[str, Any]
    body: bytes
    media_type: str
    access: Access | None

    @property
    def name(self) -> str:
        """The name in the path."""
        return self.path["name"]

    @property
    def text(self) -> str:
        """The body."""
        try:
            return self.body.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Error("the body is not UTF-8. Save it as UTF-8.") from None


class Response(NamedTuple):
    """A body, which is bytes or else what JSON can hold, and its status."""

    body: Any
    status: int = 200
    media_type: str | None = None
    """Its route's unless set."""

    def encoded(self) -> bytes:
        """Return the body as it is sent."""
        return self.body if isinstance(self.body, bytes) else json.dumps(self.body, default=str).encode()


class Parameter(NamedTuple):
    """A parameter in the query."""

    kind: Any
    meaning: str
    required: bool = False


@dataclass(frozen=True)
class Route:
    """One operation. Its summary is the docstring of `answer`, which may block."""

    method: str
    path: str
    answer: Callable[[Request], Response]
    query: Mapping[str, Parameter] = field(default_factory=dict)
    takes: tuple[str, ...] = ()
    needs_body: bool = True
    gives: str = JSON
    statuses: tuple[int, ...] = (200,)
    most_bytes: int = 1 << 20
    public: bool = False
    works_alerts: bool = False

    @property
    def needs(self) -> Access:
        """The least access that it takes. Only a GET is for readers."""
        return Access.read if self.method == "GET" else Access.alerts if self.works_alerts else Access.manage

    def read_query(self, given: Mapping[str, str]) -> dict[str, Any]:
        """Return the parameters that are given, typed."""
        for name in given.keys() - self.query.keys():
            raise Error(f"there is no parameter {name!r}. {suggest(name, self.query)}")
        typed = {}
        for name, parameter in self.query.items():
            if name in given or parameter.required:
                try:
                    typed[name] = TypeAdapter(parameter.kind).validate_python(given.get(name, ""))
                except ValidationError as error:
                    reason = error.errors()[0]["msg"].replace("Input should", "it should")
                    raise Error(f"{name}: {reason}, not {given.get(name, '')[:80]!r}.") from None
        return typed
