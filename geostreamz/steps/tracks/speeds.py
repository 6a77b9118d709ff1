"""Speeds, written as ``50kn``, ``120km/h`` or ``30m/s``."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from geostreamz.geo.geodesy.distances import METRES_IN
from geostreamz.messages import Error

_UNITS = {"kn": METRES_IN["nmi"] / 3600, "km/h": METRES_IN["km"] / 3600, "mph": METRES_IN["mi"] / 3600, "m/s": 1.0}
_WRITTEN = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_UNITS)})")


def metres_a_second(speed: Any) -> float:
    """Return what a speed stands for. A bare number is refused: knots, km/h and m/s are all in daily use.

    >>> metres_a_second("36km/h")
    10.0
    """
    written = _WRITTEN.fullmatch(str(speed).strip())
    if not written or not float(written[1]):
        raise Error(f"{speed!r} is not a speed. Write one above zero with its unit: 50kn, 120km/h, 70mph or 30m/s.")
    return float(written[1]) * _UNITS[written[2]]


def _checked(speed: Any) -> str:
    metres_a_second(speed)
    return str(speed).strip().replace(" ", "")


Speed = Annotated[str, BeforeValidator(_checked)]
"""It stays text, so that forms and files show it in the unit that it was given in."""
