"""Errors that have a status of their own. Any other `Error` is a bad request."""

from collections.abc import Mapping
from typing import TypeVar

from geostreamz.messages import Error, suggest

_Found = TypeVar("_Found")


class RefusalError(Error):
    """A request that cannot be met."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def look_up(known: Mapping[str, _Found], name: str, kind: str) -> _Found:
    """Return what has this name, or refuse with 404."""
    if (found := known.get(name)) is None:
        raise RefusalError(404, f"there is no {kind} {name!r}. {suggest(name, list(known))}")
    return found
