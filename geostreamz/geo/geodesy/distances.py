"""Lengths on the ground, written as ``500m``, ``2km`` or ``1nmi``."""

import re
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from geostreamz.messages import Error

METRES_IN = {"nmi": 1852.0, "km": 1000.0, "m": 1.0, "mi": 1609.344, "yd": 0.9144, "ft": 0.3048}
_WRITTEN = re.compile(rf"(\d{{1,12}}(?:\.\d+)?) ?({'|'.join(METRES_IN)})?")
_LONGEST = 20_000_000


class Metres(float):
    """A distance. It is a number of metres, and is written with a unit."""

    def __str__(self) -> str:
        unit = next((unit for unit in ("nmi", "km") if not self % METRES_IN[unit]), "m")
        return f"{self / METRES_IN[unit]:.9f}".rstrip("0").removesuffix(".") + unit


def parse_distance(value: Any) -> Metres:
    """Return the distance that a text or a number of metres stands for.

    >>> float(parse_distance("1.5km")), str(parse_distance("100ft"))
    (1500.0, '30.48m')
    """
    if isinstance(value, int | float) and not isinstance(value, bool):
        metres = float(value)
    elif written := _WRITTEN.fullmatch(str(value).strip()):
        metres = float(written[1]) * METRES_IN[written[2] or "m"]
    else:
        raise Error(f"{value!r} is not a distance. Write one as 500m, 2km, 1nmi, 3mi or 120ft.")
    if not 0.001 <= metres <= _LONGEST:
        raise Error(f"a distance is from 0.001m to {Metres(_LONGEST)}, and {value!r} is not.")
    return Metres(round(metres, 6))


Distance = Annotated[Metres, PlainValidator(parse_distance, json_schema_input_type=str | float), PlainSerializer(str)]
DistanceLike = str | float
