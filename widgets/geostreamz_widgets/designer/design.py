"""The cards of a service, kept in step with its description, and their history."""

import graphlib
import itertools
import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import geostreamz as gs
from geostreamz.extension import Description, Kind, Link, LogicalNode, check_name
from geostreamz_widgets.designer.card import Card, Unconverted

Cards = Mapping[str, Card]
_MOST_UNDOS = 200
_SET_ASIDE = ("rejects", "late")
_IN_A_CELL = object()
_histories: dict[str, tuple[deque[Cards], Cards]] = {}
"""By the service's name, so that Undo brings a design back after its cell is run again."""


class Design:
    """The cards of a service, with their history. Each edit reaches the description at once, or raises and does not."""

    def __init__(self, service: gs.Service) -> None:
        self.service = service.newest
        self.cards: Cards = {}
        """By name, each after those that it reads. It is the same object until the next edit."""
        self.undos: deque[Cards] = deque(maxlen=_MOST_UNDOS)
        self.redos: list[Cards] = []
        self._written: Description = {}
        self._last_edit: object = _IN_A_CELL
        undos, last = _histories.get(service.name, ((), {}))
        self.follow()
        self.undos.extend(cards for cards in (*undos, last) if cards and not self._shows(cards))
        self.mark()

    def mark(self) -> None:
        """Have the next edit be undone by itself, even if it is like the last."""
        self._last_edit = None

    def _shows(self, cards: Cards) -> bool:
        return _comparable(cards) == _comparable(self.cards)

    def follow(self) -> None:
        """Take in what cells have done to the service."""
        service = self.service.newest
        description = service.description
        if description is self._written:
            return
        cards = {name: self._card_for(logical) for name, logical in description.items()}
        if service is self.service:
            cards |= {name: card for name, card in self.cards.items() if not card.element and name not in cards}
        names = {name: name for name in cards}
        self.service, self._written = service, description
        self._record(in_order(card.relinked(names) for card in cards.values()), _IN_A_CELL)

    def card(self, key: int | None) -> Card | None:
        """Return the card with this key, if it is still there."""
        return next((card for card in self.cards.values() if card.key == key), None)

    def load(self, cards: Iterable[Card]) -> None:
        """Have these cards in place of all."""
        self._record(self._write(cards), None)

    def add(self, kind: Kind, type_name: str, after: Card | None) -> Card:
        """Add an element that reads `after`, or what that reads if it is an output."""
        links = (
            [] if not after else after.links if after.kind == "output" else [Link(after.name, self.outlets(after)[0])]
        )
        self.put(card := self._new(kind, type_name, links))
        return card

    def insert(self, type_name: str, link: Link, reader: Card, port: str) -> Card:
        """Add a step between a card and one of the links that it reads."""
        card = self._new("step", type_name, [link])
        links = tuple(Link(card.name) if old == link else old for old in reader.sources.get(port, ()))
        self.load({**self.cards, card.name: card, reader.name: reader.reading(port, links)}.values())
        return card

    def copy(self, card: Card) -> Card:
        """Add a card like this one."""
        self.put(copy := card.copied(self._free_name(re.sub(r"_\d+$", "", card.name))))
        return copy

    def move(self, places: Mapping[int, tuple[float, float]]) -> None:
        """Put the boxes at these places, by key. Those with none are laid out."""
        self._record({name: replace(card, place=places.get(card.key)) for name, card in self.cards.items()}, None)

    def put(self, card: Card, edit: object = None) -> None:
        """Put a card in the place of the one with its name. A run of the same `edit` is undone as one."""
        self._record(self._write({**self.cards, card.name: card}.values()), edit)

    def fill(self, card: Card, option: str, value: Any) -> None:
        """Set an option. A run of typing in one box is undone as one."""
        typing = isinstance(value, str | list)
        new = (card if card.model is Unconverted else replace(card, reason="")).filled({option: value})
        ports = _renamed_branches(card, new)
        cards = {name: other.with_links(lambda link: [ports.get(link, link)]) for name, other in self.cards.items()}
        self._record(
            self._write({**(cards if ports else self.cards), card.name: new}.values()),
            (card.key, option) if typing else None,
        )

    def connect(self, link: Link, card: Card, port: str) -> Link | None:
        """Have a card read `link` too. If that carries on the rows of a link that it has, it takes that one's place.

        Return the link that was replaced, whose rows would otherwise come twice.
        """
        links, replaced = card.sources.get(port, ()), self._same_rows(link)
        while replaced and replaced not in links:
            replaced = self._same_rows(replaced)
        if link not in links:
            self.put(
                card.reading(
                    port, tuple(link if old == replaced else old for old in links) if replaced else (*links, link)
                )
            )
        return None if link in links else replaced

    def disconnect(self, link: Link, card: Card, port: str) -> None:
        """Have a card no longer read `link`."""
        kept = tuple(old for old in card.sources.get(port, ()) if old != link)
        self.put(card.reading(port, kept))

    def rename(self, card: Card, name: str) -> None:
        """Give a card another name, in the links to it too."""
        if name == card.name:
            return
        if name in self.cards:
            raise gs.Error(f"another element is called {name!r}.")
        check_name(name)
        names = {old: old for old in self.cards} | {card.name: name}
        cards = {**self.cards, card.name: replace(card, name=name, named=True)}
        self._record(self._write(other.relinked(names) for other in cards.values()), None)

    def delete(self, card: Card) -> None:
        """Remove a card. What read a step's rows reads what that step read."""
        above = card.sources.get(card.input_ports[0], ()) if card.input_ports else ()

        def bridged(link: Link) -> Iterable[Link]:
            return [link] if link.name != card.name else () if link.port in _SET_ASIDE else above

        self.load(other.with_links(bridged) for other in self.cards.values() if other is not card)

    def undo(self) -> None:
        """Go back by one edit, be it a cell's."""
        if self.undos:
            before = self.cards
            self._show(self._write(self.undos[-1].values()), None)
            self.undos.pop()
            self.redos.append(before)

    def redo(self) -> None:
        """Make the edit that was last undone."""
        if self.redos:
            before = self.cards
            self._show(self._write(self.redos[-1].values()), None)
            self.redos.pop()
            self.undos.append(before)

    def upstream(self, names: Iterable[str]) -> set[str]:
        """Return `names` and all that they read, however far up."""
        found = set(names)
        for card in reversed(list(self.cards.values())):
            if card.name in found:
                found.update(link.name for link in card.links)
        return found

    def flow(self, links: Iterable[Link]) -> gs.Flow | None:
        """Return the flow of these links, if they have one."""
        try:
            flows = [self.service[str(link)] for link in links]
            return (flows[0].merge(*flows[1:]) if flows[1:] else flows[0]) if flows else None
        except gs.Error:
            return None

    def outlets(self, card: Card) -> list[str | None]:
        """Return a card's output ports, the main one first. That is None unless it has a name, as a branch does."""
        flow = self.flow([Link(card.name)])
        main, *others = flow.ports if flow else ("out", "rejects")
        return [None if main == "out" else main, *others]

    def incoming(self, card: Card) -> gs.Flow | None:
        """Return the flow that reaches a card's main port."""
        return self.flow(card.sources.get(card.input_ports[0], ())) if card.input_ports else None

    def calls_function(self, names: Iterable[str]) -> bool:
        """Tell whether getting rows from these elements would run a function of the user's, or send requests."""
        models = (self.cards[name].model for name in self.upstream(names))
        return any(option.kind == "function" for model in models for option in gs.catalog.options_of(model))

    def holding(self, kind: type) -> list[Any]:
        """Return each definition, or each collection of fences, that the cards hold, once."""
        values = (value for card in self.cards.values() for value in (card.definition, *card.values.values()))
        held = [value for value in values if isinstance(value, kind)]
        return [value for place, value in enumerate(held) if value not in held[:place]]

    def _free_name(self, stem: str) -> str:
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in self.cards)

    def _new(self, kind: Kind, type_name: str, links: list[Link]) -> Card:
        name = self._free_name(type_name if kind == "step" else f"{type_name}_{kind}")
        card = Card(name, kind, gs.catalog.model_for(kind, type_name))
        return replace(card, sources={card.input_ports[0]: tuple(links)} if links and card.input_ports else {}).filled(
            {}
        )

    def _same_rows(self, link: Link) -> Link | None:
        """Return the one link whose rows a step works on to give those of `link`."""
        links = self.cards[link.name].links
        return links[0] if len(links) == 1 and link.port is None else None

    def _card_for(self, logical: LogicalNode) -> Card:
        card, written = self.cards.get(logical.name), self._written.get(logical.name)
        if card and written and written.element is logical.element and written == logical:
            return card
        return replace(Card.of(logical), key=card.key, place=card.place) if card else Card.of(logical)

    def _write(self, cards: Iterable[Card]) -> Cards:
        ordered = in_order(cards)
        held = {name: name for name, card in ordered.items() if card.element}
        self.service.description = {
            name: LogicalNode(name, card.element, card.relinked(held).sources, card.definition, card.named)
            for name, card in ordered.items()
            if card.element
        }
        self._written = self.service.description
        return ordered

    def _record(self, cards: Cards, edit: object) -> None:
        if edit is None or edit != self._last_edit:
            self.undos.append(self.cards)
        self.redos.clear()
        self._show(cards, edit)

    def _show(self, cards: Cards, edit: object) -> None:
        self.cards, self._last_edit = cards, edit
        _histories[self.service.name] = self.undos, cards


def _renamed_branches(old: Card, new: Card) -> dict[Link, Link]:
    """Return the new link of each branch of a choice whose name has been typed over."""
    before, after = (
        list(card.element.when) if isinstance(card.element, gs.steps.Choice) else [] for card in (old, new)
    )
    pairs = zip(before, after, strict=True) if len(before) == len(after) else ()
    return {Link(old.name, was): Link(old.name, now) for was, now in pairs if was not in after and now not in before}


def _comparable(cards: Cards) -> list[object]:
    return [(card.name, card.element, card.sources, card.definition) for card in cards.values()]


def in_order(cards: Iterable[Card]) -> Cards:
    """Keep the order given, but put each card after those that it reads."""
    waiting = {card.name: card for card in cards}
    reads = {name: {link.name for link in card.links} for name, card in waiting.items()}
    try:
        graphlib.TopologicalSorter(reads).prepare()
    except graphlib.CycleError as error:
        raise gs.Error(f"that link would make a circle: {' → '.join(error.args[1])}.") from None
    ordered: dict[str, Card] = {}
    while waiting:
        name = next(name for name in waiting if reads[name] <= ordered.keys())
        ordered[name] = waiting.pop(name)
    return ordered
