"""An element as the Designer holds it, whether or not its form is complete."""

import builtins
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import geostreamz as gs
from geostreamz.extension import Element, FileEntry, FormError, Held, Kind, Link, LogicalNode

_keys = itertools.count(1)


class Unconverted(Element):
    """An element that was not converted. Give it a type, and it keeps its links."""

    type: Literal["unconverted"] = "unconverted"


@dataclass(frozen=True, eq=False)
class Card:
    """An immutable box of the graph."""

    name: str
    kind: Kind
    model: type[Element]
    sources: Mapping[str, tuple[Link, ...]] = field(default_factory=dict)
    key: int = field(default_factory=lambda: next(_keys))
    """What the browser knows it by. It outlasts a change of name."""
    base: Element | None = None
    """The element as a cell, a file or an editor made it."""
    typed: Mapping[str, Any] = field(default_factory=dict)
    """What the user has put in the form since, letter for letter."""
    element: Element | None = None
    """The last valid one. Until there is one, the service does not hold this card."""
    mistakes: Mapping[str, str] = field(default_factory=dict)
    """What is wrong in the form, by option."""
    definition: gs.Definition | None = None
    guessed: bool = False
    """Whether the Designer inferred the definition, which then follows the input's source."""
    named: bool = True
    reason: str = ""
    """Why the file that it came from could not make it an element. It is none until the user has seen to it."""
    place: tuple[float, float] | None = None
    """Where the user has put its box."""

    @classmethod
    def of(cls, logical: LogicalNode) -> "Card":
        """Return the card of an element of a service."""
        element = logical.element
        card = cls(logical.name, logical.kind, type(element), logical.sources, base=element, element=element)
        return replace(card, definition=logical.definition, named=logical.named)

    @classmethod
    def of_entry(cls, entry: FileEntry) -> "Card":
        """Return the card of an entry of a service file."""
        card = cls(entry.name, entry.kind, entry.model or Unconverted, base=entry.element, typed=entry.form)
        sources = {port or card.input_ports[0]: tuple(links) for port, links in entry.links.items()}
        element = None if entry.reason else entry.element
        return replace(card, sources=sources, element=element, definition=entry.definition, reason=entry.reason)

    @property
    def type(self) -> str:
        """Its type, as a service file names it."""
        return str(self.model.model_fields["type"].default)

    @property
    def input_ports(self) -> tuple[str, ...]:
        """The ports that links may end at."""
        return () if self.kind == "input" else getattr(self.model, "input_ports", ("in",))

    @property
    def optional_ports(self) -> tuple[str, ...]:
        """Those of `input_ports` that need no link."""
        return getattr(self.model, "optional_ports", ())

    @property
    def unsupplied(self) -> list[str]:
        """The options that must be set, because the optional port of the same name has no link."""
        return [port for port in self.optional_ports if port in self.model.model_fields and not self.sources.get(port)]

    @property
    def links(self) -> list[Link]:
        """All that it reads."""
        return [link for links in self.sources.values() for link in links]

    @property
    def values(self) -> dict[str, Any]:
        """What its form holds."""
        defaults = {option.name: option.default for option in gs.catalog.options_of(self.model)}
        return {**(gs.catalog.to_form(self.base) if self.base else defaults), **self.typed}

    def filled(self, changes: Mapping[str, Any]) -> "Card":
        """Return the card with these values in its form."""
        before = gs.catalog.to_form(self.base) if self.base else {}
        # A value with no text shows as a blank, so a blank brings it back.
        typed = {
            name: value
            for name, value in {**self.typed, **changes}.items()
            if not (value == "" and isinstance(before.get(name), Held))
        }
        if self.reason:
            return replace(self, typed=typed)
        try:
            element = gs.catalog.from_form(self.model, typed, self.base)
        except FormError as error:
            return replace(self, typed=typed, mistakes=error.problems)
        if missing := [name for name in self.unsupplied if getattr(element, name) is None]:
            mistakes = dict.fromkeys(missing, "this is required, unless a flow supplies it.")
            return replace(self, typed=typed, mistakes=mistakes)
        try:
            element = element.recorded() if isinstance(element, gs.steps.Step) else element
        except gs.Error as error:
            return replace(self, typed=typed, mistakes={self.model.positional or "": str(error)})
        card = replace(self, typed=typed, element=element, mistakes={})
        if not isinstance(element, gs.inputs.Input) or (self.definition and not self.guessed):
            return card
        if self.definition and isinstance(self.element, gs.inputs.Input) and element.has_source_of(self.element):
            return card
        try:
            return replace(card, definition=element.infer(guess_roles=True), guessed=True)
        except (gs.Error, OSError) as error:
            return replace(self, typed=typed, mistakes={self.model.positional or "": str(error)})

    def retyped(self, model: builtins.type[Element]) -> "Card":
        """Return the card as another type, with its links, and those of its options that the two have in common."""
        known, values = {(option.name, option.kind) for option in gs.catalog.options_of(model)}, self.values
        typed = {
            option.name: value
            for option in gs.catalog.options_of(self.model)
            if (option.name, option.kind) in known
            and (value := values[option.name]) != option.default
            and not isinstance(value, Held)
        }
        card = replace(self, model=model, base=None, typed=typed, element=None, reason="", sources={})
        for port, links in self.sources.items():
            own = port if port in card.input_ports else card.input_ports[0]
            card = replace(card, sources={**card.sources, own: (*card.sources.get(own, ()), *links)})
        return card.filled({})

    def copied(self, name: str) -> "Card":
        """Return another card like it, which reads the same."""
        return replace(self, name=name, key=next(_keys), place=None, named=True)

    def with_links(self, swap: Callable[[Link], Iterable[Link]]) -> "Card":
        """Return the card with those links in the place of each."""
        sources = {
            port: tuple(dict.fromkeys(new for link in links for new in swap(link)))
            for port, links in self.sources.items()
        }
        return replace(self, sources={port: links for port, links in sources.items() if links})

    def reading(self, port: str, links: tuple[Link, ...]) -> "Card":
        """Return the card with these links at a port."""
        card = replace(self, sources={**self.sources, port: links})
        return card.filled({}) if port in self.optional_ports else card

    def relinked(self, names: Mapping[str, str]) -> "Card":
        """Return the card with each link under its new name, and without those to what `names` leaves out."""
        return self.with_links(lambda link: [Link(names[link.name], link.port)] if link.name in names else [])
