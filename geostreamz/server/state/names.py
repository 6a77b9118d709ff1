"""Finds what an address names."""

from collections.abc import Mapping
from typing import TypeVar

from geostreamz.connectors.http.request_bodies import RefusalError
from geostreamz.messages import suggest

_Found = TypeVar("_Found")


def look_up(known: Mapping[str, _Found], name: str, kind: str) -> _Found:
    """Return what has this name, or refuse with 404."""
    if (found := known.get(name)) is None:
        raise RefusalError(404, f"there is no {kind} {name!r}. {suggest(name, list(known))}")
    return found
