"""What a pipeline's nodes take and emit: a dict for each row, or one frame of the kind that came in."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Literal

import pandas as pd

from geostreamz.events.batch import Batch
from geostreamz.formats.decode.records import to_records
from geostreamz.formats.frames import is_frame
from geostreamz.formats.to_frames import has_geometry, to_arrow, to_geopandas, to_pandas

ItemKind = Literal["dicts", "DataFrames", "GeoDataFrames", "Arrow tables"]


def kind_of_item(item: Any) -> ItemKind:
    """Return what is emitted for the rows of such an item."""
    if type(item) is dict:
        return "dicts"
    if isinstance(item, pd.DataFrame):
        return "GeoDataFrames" if hasattr(type(item), "active_geometry_name") else "DataFrames"
    return "Arrow tables" if is_frame(item) else "dicts"


def messages_in(item: Any) -> Sequence[Any]:
    """Return an item as records, lists of them and frames. Nodes such as `partition` put those in one more list."""
    if hasattr(item, "_asdict") or isinstance(item, pd.Series):  # one row of a DataFrame
        return [dict(item) if isinstance(item, pd.Series) else item._asdict()]
    if not isinstance(item, list | tuple) or set(map(type, item)) <= {dict}:
        return [item]
    messages: list[Any] = []
    for part in item:
        if is_frame(part) or (isinstance(part, list | tuple) and all(isinstance(one, dict) for one in part)):
            messages.append(part)
        else:
            messages.append(messages_in(part) if hasattr(part, "_asdict") or isinstance(part, pd.Series) else [part])
    return messages if any(map(is_frame, messages)) else [list(chain.from_iterable(messages))]


def as_items(batch: Batch, kind: ItemKind) -> list[tuple[Any, range]]:
    """Return each item to emit, with the rows of the batch that it holds."""
    data, definition = batch.data, batch.definition
    if kind == "dicts":
        return [(record, range(row, row + 1)) for row, record in enumerate(to_records(data, definition))]
    is_located = kind == "GeoDataFrames" and has_geometry(definition)
    convert = to_arrow if kind == "Arrow tables" else to_geopandas if is_located else to_pandas
    return [(convert(data, definition), range(len(batch)))]
