"""Arrays of records, in which compiled loops keep several numbers together, and their form in a snapshot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

RecordArray = NDArray[Any]
"""An array with a structured dtype. A rule's parameter is annotated as ``Annotated[RecordArray, dtype]``."""
PLACE = {"x": "f8", "y": "f8", "z": "f8"}
"""The members of a point, in metres from the centre of the earth."""


def record_type(members: Mapping[str, Any]) -> np.dtype[Any]:
    """Return the dtype with these members."""
    return np.dtype(list(members.items()), align=True)


def records_of(kind: np.dtype[Any], count: int, **members: Any) -> RecordArray:
    """Return so many records, with these values in some members and zeros in the others."""
    records = np.zeros(count, kind)
    for name, values in members.items():
        records[name] = values
    return records


def as_column(values: NDArray[Any]) -> pa.Array:
    """Return numbers, records or rows of either as one column."""
    if values.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(as_column(values.reshape(-1)), values.shape[1])
    if names := values.dtype.names:
        return pa.StructArray.from_arrays([as_column(values[name]) for name in names], names)
    return pa.array(values)


def copy_column(values: NDArray[Any], places: NDArray[np.int64], column: pa.Array | pa.ChunkedArray) -> None:
    """Undo `as_column`, into some places of an array."""
    if pa.types.is_struct(column.type):
        for member, own in zip(column.type, column.flatten(), strict=True):
            copy_column(values[member.name], places, own)
    elif pa.types.is_fixed_size_list(column.type):
        for at in range(values.shape[1]):
            copy_column(values[:, at], places, pc.list_element(column, at))
    else:
        values[places] = np.asarray(column)
