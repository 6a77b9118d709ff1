"""The modules and style sheets in the static/ folders, in the form that anywidget takes."""

import base64
import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r'from "(\.[\w./]+\.js)"')


@cache
def module(path: str | Path) -> str:
    """Return an ES module, given its path in this package.

    anywidget loads it from no folder, so the files that it imports go in as data URLs.
    """
    file = _PACKAGE / path

    def embedded(match: re.Match[str]) -> str:
        code = module((file.parent / match[1]).resolve())
        return f'from "data:text/javascript;base64,{base64.b64encode(code.encode()).decode()}"'

    return _IMPORT.sub(embedded, file.read_text("utf-8"))


def styles(*paths: str) -> str:
    """Return these style sheets, after the one that all widgets share."""
    return "\n".join((_PACKAGE / path).read_text("utf-8") for path in ("shared/static/theme.css", *paths))
