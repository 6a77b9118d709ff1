"""Replay a DataFrame."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pandas as pd
from pydantic import PlainValidator

from geostreamz.contracts.input import StoredInput
from geostreamz.contracts.python_objects import FrameOption
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.frames import check_frame, parse_frame, settle_frame
from geostreamz.formats.inference import infer_definition

CHUNK_ROWS = 200_000


class Frame(StoredInput):
    """The rows of a DataFrame or a GeoDataFrame as they are now, in the order of their times."""

    positional = "frame"

    type: Literal["frame"] = "frame"
    frame: Annotated[FrameOption, PlainValidator(FrameOption.of)]
    """The DataFrame."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, frame: Any, **options: Any) -> None: ...

    def infer(self, **choices: Any) -> Definition:
        return infer_definition(self.frame.frame, **choices)

    def check(self, definition: Definition) -> None:
        super().check(definition)
        self._settled(definition)

    def _settled(self, definition: Definition) -> Definition:
        def settle() -> Definition:
            check_frame(self.frame.frame, definition)
            return settle_frame(self.frame.frame, definition)

        return self.frame.once(definition, settle)

    def signature(self) -> Any:
        frame = pd.DataFrame(self.frame.frame)
        plain = frame.astype(dict.fromkeys(frame.select_dtypes(exclude=["number", "datetime", "datetimetz"]), str))
        return zlib.crc32(pd.util.hash_pandas_object(plain, index=False).to_numpy())

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        frame, wanted = self.frame.frame, self._settled(definition)
        wanted = wanted.keeping([only]) if only else wanted
        for start in range(0, len(frame), CHUNK_ROWS):
            parsed = parse_frame(frame.iloc[start : start + CHUNK_ROWS], wanted, first=start + 1, latest=latest)
            yield replace(parsed, progress=(start + len(parsed)) / len(frame))
