"""An element as the Designer holds it, whether or not its form is complete."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import geostreamz as gs
from geostreamz.extension import Element, FormError, Held, Kind, Link, LogicalNode

_keys = itertools.count(1)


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

    @classmethod
    def of(cls, logical: LogicalNode) -> "Card":
        """Return the card of an element of a service."""
        element = logical.element
        card = cls(logical.name, logical.kind, type(element), logical.sources, base=element, element=element)
        return replace(card, definition=logical.definition, named=logical.named)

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

    def reading(self, port: str, links: tuple[Link, ...]) -> "Card":
        """Return the card with these links at a port."""
        card = replace(self, sources={**self.sources, port: links})
        return card.filled({}) if port in self.optional_ports else card

    def relinked(self, names: Mapping[str, str]) -> "Card":
        """Return the card with each link under its new name, and without those to what `names` leaves out."""
        sources = {
            port: tuple(Link(names[link.name], link.port) for link in links if link.name in names)
            for port, links in self.sources.items()
        }
        return replace(self, sources={port: links for port, links in sources.items() if links})
