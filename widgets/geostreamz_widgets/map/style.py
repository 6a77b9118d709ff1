"""The options that say how one flow looks on a map."""

import contextlib
import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import Any

import pydantic

import geostreamz as gs
from geostreamz.extension import AnyFlow, AnyService
from geostreamz_widgets.map.data import contents
from geostreamz_widgets.map.data.remote import RemoteCache
from geostreamz_widgets.map.data.still import StillEvents

Duration = str | float | timedelta
_NUMERIC = ("short", "integer", "long", "float", "double")
_LARGEST_RADIUS = 30
_MOST_COLORS = 200


@dataclass(frozen=True)
class LayerStyle:
    """The options for drawing one layer, each of which `LiveMap` describes."""

    color: str | None = None
    colors: Mapping[Any, str] = field(default_factory=dict)
    size: str | float | None = None
    heading: str | None = None
    label: str | None = None
    trail: int | str | timedelta | None = None
    stale_after: Duration | None = "10min"
    forget_after: Duration | None = None
    last: int = 10_000

    def __post_init__(self) -> None:
        if type(self.last) is not int or self.last < 1:
            raise gs.Error(f"last should be a whole number from 1, not {self.last!r}.")
        if isinstance(self.trail, int | float) and (type(self.trail) is not int or self.trail < 2):
            raise gs.Error(
                f"trail should be a number of positions from 2, or a duration such as '10min', not {self.trail!r}."
            )
        if not isinstance(self.size, str | None) and not (
            isinstance(self.size, int | float) and 1 <= self.size <= _LARGEST_RADIUS
        ):
            raise gs.Error(f"size should be a field, or a radius of 1 to {_LARGEST_RADIUS} pixels, not {self.size!r}.")
        named = isinstance(self.colors, Mapping) and all(isinstance(color, str) for color in self.colors.values())
        if not named or len(self.colors) > _MOST_COLORS:
            raise gs.Error(
                f"colors should give up to {_MOST_COLORS} values a CSS colour each, such as {{'tug': 'red'}}, "
                f"not {self.colors!r:.80}."
            )
        if self.colors and self.color is None:
            raise gs.Error("colors are for the values of a field. Name that field with color=.")
        for option in ("forget_after", "stale_after"):
            if getattr(self, option) is not None:
                self.duration(option)
        if not isinstance(self.trail, int | None):
            self.duration("trail")

    def duration(self, option: str) -> timedelta:
        """Return an option that is a duration."""
        value = getattr(self, option)
        with contextlib.suppress(pydantic.ValidationError):
            return pydantic.TypeAdapter(gs.steps.Duration).validate_python(value)
        raise gs.Error(f"{option} should be a duration, such as '10min', '2h' or '30d', not {value!r}.")

    def check(self, sources: Iterable[object]) -> None:
        """Refuse what cannot be mapped, and fields that none of the sources has."""
        definitions = [definition for source in sources for definition in _definitions(source)]
        if not definitions:
            return
        size = self.size if isinstance(self.size, str) else None
        for option, name in {"color": self.color, "label": self.label, "size": size, "heading": self.heading}.items():
            if name is None:
                continue
            if not isinstance(name, str):
                raise gs.Error(f"{option} should be the name of a field, not {name!r:.80}.")
            try:
                found = next((definition for definition in definitions if name in definition), definitions[0])[name]
            except gs.Error as error:
                raise gs.Error(f"{option}: {error}") from None
            if option in ("size", "heading") and found.label not in _NUMERIC:
                raise gs.Error(f"{option}: {name!r} is a {found.label}. Name a field with numbers.")
            if found.type in ("geometry", "group"):
                raise gs.Error(f"{option}: {name!r} is a {found.type}. Name a field with text or numbers.")
        if self.trail and not any(definition.track_id for definition in definitions):
            raise gs.Error("trail: these events have no track id to join them by. Give their definition one.")

    def suiting(self, source: object) -> "LayerStyle":
        """Return the options without the fields that `source` lacks."""
        definitions = _definitions(source)
        changes: dict[str, Any] = {}
        for option in ("color", "size", "heading"):
            name = getattr(self, option)
            if isinstance(name, str) and definitions and not any(name in definition for definition in definitions):
                changes[option] = None
        return replace(self, **changes, colors={} if "color" in changes else self.colors)


OPTIONS = tuple(option.name for option in fields(LayerStyle))


def check_names(given: Iterable[str], known: Iterable[str], owner: str) -> None:
    """Refuse an option that is not known."""
    known = list(known)
    for name in set(given) - set(known):
        nearest = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, known, n=1))
        raise gs.Error(f"{owner} has no option {name!r}.{nearest}")


def _definitions(source: object) -> list[gs.Definition]:
    if isinstance(source, AnyFlow | StillEvents):
        if source.definition is None or source.definition.geometry is None:
            raise gs.Error(f"the flow {source.name} has no geometry to map. Give its definition x and y, or geometry.")
        return [source.definition]
    if isinstance(source, AnyService):
        flows = (source.newest[name] for name in contents.of_service(source.newest.description).positions)
        return [flow.definition for flow in flows if flow.definition]
    if isinstance(source, RemoteCache):
        return source.definitions
    raise gs.Error(f"source should be a flow, a service or a stream, not {source!r:.80}.")
