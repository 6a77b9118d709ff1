"""The parts of a request, with ``{cursor}``, ``{page}``, ``{last_time}`` and ``{now}`` filled in."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from pydantic import SecretStr

from geostreamz.connectors.net.sent_texts import revealed_text, texts_in
from geostreamz.contracts.secrets import as_written, revealed_structure
from geostreamz.messages import Error, suggest

NAMES = ("cursor", "page", "last_time", "now")
_PLACE = re.compile(r"(?<!\$)\{(cursor|page|last_time|now)(?::([^{}]+))?\}")
_WORD = re.compile(r"(?<!\$)\{(\w+)(?::%[^{}]+)?\}")


def names_in(value: Any) -> set[str]:
    """Return the names that an option asks for."""
    places = [place for text in map(as_written, texts_in(value)) for place in _PLACE.finditer(text)]
    for place in places:
        if place[2] and (place[1] in NAMES[:2] or not ("%" in place[2] or place[2] in ("s", "ms"))):
            raise Error(f"{place[0]}: only a time has a format, which is s, ms, or codes such as %Y-%m-%d.")
    return {place[1] for place in places}


def check_names(value: Any) -> None:
    """Refuse a name in braces that nothing fills."""
    for name in {word[1] for text in map(as_written, texts_in(value)) for word in _WORD.finditer(text)}.difference(
        NAMES
    ):
        raise Error(f"nothing fills {{{name}}}. {suggest(name, NAMES)}")


def filled(value: Any, values: Mapping[str, Any]) -> Any:
    """Return JSON or pairs, filled in. A member that needs a value which there is not yet is left out."""
    if isinstance(value, Mapping):
        members = {name: filled(member, values) for name, member in value.items()}
        return {name: member for name, member in members.items() if member is not None or value[name] is None}
    if isinstance(value, list):
        return [filled(member, values) for member in value]
    if not isinstance(text := revealed_structure(value), str):
        return text
    if any(values.get(place[1]) is None for place in _PLACE.finditer(text)):
        return None
    return _written(alone, values) if (alone := _PLACE.fullmatch(text)) else _fill(text, values, str)


def filled_text(text: str | SecretStr, values: Mapping[str, Any], escape: Callable[[str], str]) -> str:
    """Return a URL or a body, filled in with escaped values."""
    return _fill(revealed_text(text), values, escape)


def _fill(text: str, values: Mapping[str, Any], escape: Callable[[str], str]) -> str:
    return _PLACE.sub(lambda place: escape(str(_written(place, values))), text)


def as_pairs(pairs: Mapping[str, Any] | None, values: Mapping[str, Any]) -> dict[str, str]:
    """Return parameters or headers, filled in."""
    return {name: str(value) for name, value in filled(pairs or {}, values).items()}


def _written(place: re.Match[str], values: Mapping[str, Any]) -> Any:
    value = values.get(place[1])
    if not isinstance(value, datetime):
        return "" if value is None else value
    if place[2] in ("s", "ms"):
        return int(value.timestamp() * (1000 if place[2] == "ms" else 1))
    return value.strftime(place[2] or "%Y-%m-%dT%H:%M:%SZ")
