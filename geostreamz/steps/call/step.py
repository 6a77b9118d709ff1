"""The declaration of the call step."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field as Bounds
from pydantic import model_validator

from geostreamz.contracts.durations import Duration
from geostreamz.contracts.element import IN
from geostreamz.contracts.python_objects import Function, Names
from geostreamz.contracts.secrets import Address, Pairs
from geostreamz.contracts.step import Operator, Step
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.messages import Error
from geostreamz.options import ByName, Holds
from geostreamz.steps.call.asking import AskingFunction, AskingUrl
from geostreamz.steps.call.operator import Calling


class Call(Step):
    """Look each event up in a web service, or with a slow function, many at a time. Events keep their order."""

    positional = "url"

    type: Literal["call"] = "call"
    adds: Annotated[ByName[Field], Bounds(min_length=1)]
    """The fields to take from the answer, with their types. A field's ``column`` may be a path, as in ``a.0.b``."""
    url: Address | None = None
    """The URL to get JSON from, with ``{field}`` where an event's value goes."""
    headers: Pairs | None = None
    """Headers to send. Write a secret as ``${NAME}``."""
    function: Function | None = None
    """In place of `url`: a function, plain or async, that takes a dict of the `key` fields."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields that the function needs, which its answers are cached by. All unless set."""
    concurrency: Annotated[int, Bounds(ge=1, le=1_000)] = 100
    """The most lookups under way at once."""
    timeout: Duration = timedelta(seconds=10)
    """How long one try may take."""
    retries: Annotated[int, Bounds(ge=0, le=100)] = 2
    """How often a lookup that fails is tried again."""
    cache_size: Annotated[int, Bounds(ge=0)] = 10_000
    """The most answers to keep. 0 asks for every event."""
    cache_age: Duration = timedelta(minutes=5)
    """How long an answer is used for."""
    on_failure: Literal["reject", "null"] = "reject"
    """What becomes of an event whose lookup fails: it is rejected, or passes with nulls."""

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if (self.url is None) == (self.function is None):
            raise Error("give either 'url' or 'function'.")
        if self.url and self.key:
            raise Error("key: it is for a function, since the fields in a URL are its key. Leave it out.")
        if self.function and self.headers:
            raise Error("headers: they are for a URL, not a function. Leave them out.")
        return self

    @property
    def hint(self) -> str:
        return next(iter(self.adds))

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source = inputs[IN]
        return Calling(self, source, AskingUrl(self, source) if self.url else AskingFunction(self, source))
