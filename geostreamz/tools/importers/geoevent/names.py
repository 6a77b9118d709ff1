"""Names from an export, made fit for an element, a file or a variable."""

import re
from itertools import count

_LONGEST = 60  # characters: at four bytes each, still within a file name's 255
_DEVICE = re.compile(r"(?i)con|prn|aux|nul|(com|lpt)\d")  # what Windows never takes as a file


def slug(text: str) -> str:
    """Return a name with no path, variable or port in it.

    >>> slug("../Field Mapper: ${HOME}")
    'Field-Mapper-HOME'
    """
    name = re.sub(r"\W+", "-", text).strip("-")[:_LONGEST].rstrip("-") or "unnamed"
    return f"{name}_" if _DEVICE.fullmatch(name) else name


def folder(*parts: str) -> str:
    """Return a relative path that leads down only."""
    return "/".join(slug(name) for part in parts for name in re.split(r"[/\\]", part) if name.strip(". "))


class UniqueNames:
    """A source of names that differ in more than letter case."""

    def __init__(self) -> None:
        self._numbers: dict[str, count[int]] = {}

    def take(self, text: str) -> str:
        """Return the slug of `text`, with a number if it is taken."""
        name = first = slug(text)
        while name.casefold() in self._numbers:
            name = f"{first}-{next(self._numbers[first.casefold()])}"
        self._numbers[name.casefold()] = count(2)
        return name
