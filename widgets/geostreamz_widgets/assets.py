"""The modules and style sheets in static/, in the form that anywidget takes."""

import base64
import re
from functools import cache
from pathlib import Path

_STATIC = Path(__file__).parent / "static"
_IMPORT = re.compile(r'from "\./(\w+\.js)"')


@cache
def module(name: str) -> str:
    """Return an ES module. anywidget loads it from no folder, so the files that it imports go in as data URLs."""

    def embedded(match: re.Match[str]) -> str:
        return f'from "data:text/javascript;base64,{base64.b64encode(module(match[1]).encode()).decode()}"'

    return _IMPORT.sub(embedded, (_STATIC / name).read_text("utf-8"))


def styles(*names: str) -> str:
    """Return these style sheets, after the one that all widgets share."""
    return "\n".join((_STATIC / name).read_text("utf-8") for name in ("theme.css", *names))
