"""PROJ opens the files that a CRS names, and a CRS may come in anyone's data."""

import json
import re
from collections.abc import Iterator
from typing import Any

_BARE = r"[\w@][\w@,.-]*"
# A grid or an init file by its name alone, which PROJ looks for in its own data folders.
_OF_PROJ = re.compile(
    rf"""(init={_BARE}:\w+|grids={_BARE})(?=\s|$|"\s*[],)])
    |(PARAMETERFILE\["[^"]*"|PROJ4_GRIDS")\s*,\s*"{_BARE}"(?!")""",
    re.IGNORECASE | re.VERBOSE,
)
_FILE = re.compile(r"(init|file|grids|model)\s*=|PARAMETERFILE|PROJ4_GRIDS|PROJ\s[^\"]*[/\\]", re.IGNORECASE)


def names_a_path(text: str) -> bool:
    """Tell whether a PROJ string, WKT or PROJJSON names a file that is not one of PROJ's own.

    >>> names_a_path("+proj=longlat +nadgrids=@null"), names_a_path("+proj=longlat +nadgrids=../grid.gsb")
    (False, True)
    """
    try:
        parts = list(_texts(json.loads(text))) if "{" in text else [text]  # as pyproj tells JSON
    except (ValueError, RecursionError):
        parts = [text]
    return any(_FILE.search(_OF_PROJ.sub(" ", part)) for part in parts)


def _texts(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif key == "value" and isinstance(value, str):  # in PROJJSON, a parameter that is text is a file
        yield f"grids={value}" if re.fullmatch(_BARE, value) else "file="
    else:
        yield f"{key}={value}"
