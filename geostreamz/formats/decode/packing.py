"""Python values as JSON values and back, with their types, so that they can be converted later as they came."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import shapely

from geostreamz.events.convert.values import is_null_type

_READERS: dict[str, Callable[[Any], Any]] = {
    "group": lambda members: {name: unpacked(member) for name, member in members.items()},
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "seconds": lambda seconds: timedelta(seconds=seconds),
    "decimal": Decimal,
    "bytes": bytes.fromhex,
    "shape": shapely.from_wkb,
}


def packed(value: Any) -> Any:
    """Return a value as JSON values. One of a type that no field knows becomes its text.

    >>> packed([1, {"on": date(2024, 1, 2)}])
    [1, {'group': {'on': {'date': '2024-01-02'}}}]
    """
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")  # finer ones would become bare integers
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if is_null_type(type(value)):
        return None
    match value:
        case str() | int() | float():
            return value
        case Mapping():
            return {"group": {str(name): packed(member) for name, member in value.items()}}
        case list() | tuple():
            return [packed(item) for item in value]
        case datetime():
            return {"datetime": value.isoformat()}
        case date() | time():
            return {"date" if isinstance(value, date) else "time": value.isoformat()}
        case timedelta():
            return {"seconds": value.total_seconds()}
        case Decimal():
            return {"decimal": str(value)}
        case bytes() | bytearray():
            return {"bytes": value.hex()}
        case shapely.Geometry():
            return {"shape": value.wkb_hex}
    return str(value)


def unpacked(value: Any) -> Any:
    """Return the value that `packed` was given."""
    if isinstance(value, dict):
        [(kind, inner)] = value.items()
        return _READERS[kind](inner)
    return [unpacked(item) for item in value] if isinstance(value, list) else value
