"""Long runs of an array's items to columns, with no Python for each item, which works while they are alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.json_text.columns import read_objects
from geostreamz.formats.json_text.document import Run
from geostreamz.formats.json_text.lines import decode_line

_ITEMS_STUDIED = (20, 500)


class RunReader:
    """A reader of the runs of one file, which remembers their types. `schema_of` finds those from some objects."""

    def __init__(self, schema_of: Callable[[list[dict[str, Any]]], pa.Schema | None]) -> None:
        self._schema_of = schema_of
        self._schema: pa.Schema | None = None

    def read(self, run: Run) -> RawColumns | None:
        """Return the members of the items under their own names, if all are objects that Arrow reads rightly."""
        block = b"\0".join(run)
        codes = np.frombuffer(block, np.uint8)
        if (codes[1:][codes[:-1] == 0] != ord("{")).any():
            return None
        block = block.replace(b"\0", b"\n")  # JSON holds no NUL of its own
        columns = read_objects(block, len(run), self._schema) if self._schema else None
        for count in _ITEMS_STUDIED if columns is None else ():
            studied: list[Any] = [decode_line(bytes(item))[0] for item in run[:: len(run) // count + 1]]
            schema = self._schema_of(studied) if all(isinstance(item, dict) for item in studied) else None
            if not schema:
                return None
            if schema != self._schema and (columns := read_objects(block, len(run), schema)):
                self._schema = schema
                break
        if not columns:
            return None
        return RawColumns(columns, np.arange(1, len(run) + 1), lambda row: bytes(run[row]).decode(), "json")
