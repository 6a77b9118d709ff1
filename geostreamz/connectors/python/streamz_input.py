"""Take events from a user's own streamz graph."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from geostreamz.contracts.input import LiveInput, SourceContext
from geostreamz.contracts.python_objects import UserStream
from geostreamz.formats.decode.chunks import RawChunk, Records
from geostreamz.formats.frames import as_pandas

_NESTED = (dict, list)


class Streamz(LiveInput):
    """An input that takes what a `streamz.Stream` emits: dicts, lists of dicts, DataFrames or Arrow tables.

    While the service is too far behind, the stream's ``emit`` waits.
    """

    positional = "stream"

    type: Literal["streamz"] = "streamz"
    stream: UserStream
    """The stream."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, stream: Any, **options: Any) -> None: ...

    @property
    def hint(self) -> str:
        return str(self.stream.name or "stream")

    def listen(self, context: SourceContext) -> Callable[[], None]:
        destroy: Callable[[], None] = self.stream.sink(lambda item: context.put(copied_records(item))).destroy
        return destroy


def copied_records(item: Any) -> Records:
    """Return a copy of one record or of many, since the sender may go on to change what it sent."""
    if type(item) is dict:
        return [_copied(item)]
    if isinstance(item, RawChunk):
        return item
    if isinstance(item := as_pandas(item), pd.DataFrame):
        return item.copy()  # typed rows share a frame's numbers, which pandas would not know of
    return [_copied(record) for record in (item if isinstance(item, list | tuple) else [item])]


def _copied(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    nested = any([issubclass(kind, _NESTED) for kind in set(map(type, record.values()))])  # noqa: C419 - quicker
    return copy.deepcopy(record) if nested else dict(record)
