"""Where on a cluster each element of a plan runs, and where its rows must move between workers.

Rows are dealt by track at their input, and stay on their worker for as long as they can. The rows that one event has
caused share a place in the order, so nothing could order them again if they were parted. Where a step's key would
part them, it runs on one worker.
"""

from collections.abc import Container, Mapping
from typing import Literal, NamedTuple

from geostreamz.connectors.kafka.input import Kafka
from geostreamz.contracts.description import downstream_of
from geostreamz.contracts.element import IN
from geostreamz.contracts.input import StoredInput
from geostreamz.contracts.output import Output
from geostreamz.contracts.step import Step
from geostreamz.events.batch import Batch
from geostreamz.events.combined import CombinedDefinition
from geostreamz.runtime.plan import PhysicalNode, Plan, described
from geostreamz.steps.base.partitioning import follows_tracks, key_texts, repeats_rows, result_key

Place = Literal["driver", "anywhere", "by key", "one worker"]


class Placement(NamedTuple):
    """The place of one element, and how the rows that it gives lie."""

    place: Place
    moves_rows: bool = False
    """Whether rows go between workers on their way to it."""
    by_track: frozenset[str] = frozenset()
    """The ports whose rows are each on the worker of their track."""
    is_on_one: bool = False
    """Whether all its rows are on the first worker."""
    moved_at: Mapping[str, str] = {}
    """For each input upstream, the element at which its rows last moved."""
    tie_key: tuple[str, ...] = ()
    """The fields that order its timers' rows."""


def can_be_split(node: PhysicalNode) -> bool:
    """Tell whether an input is of a kind that workers read."""
    element, definition = node.logical.element, node.input_definition
    is_plain = definition is not None and not isinstance(definition, CombinedDefinition)
    has_pieces = isinstance(element, StoredInput) and element.has_pieces
    return is_plain and (has_pieces or isinstance(element, Kafka))


def shared_key(node: PhysicalNode) -> tuple[str, ...] | None:
    """Return the fields by which workers divide an output's rows, or None if they cannot write it."""
    element, definition = node.logical.element, node.incoming.get(IN)
    return element.shared_key(definition) if isinstance(element, Output) and definition and not node.withheld else None


def place(plan: Plan, at_driver: Container[str] = (), on_one: Container[str] = ()) -> dict[str, Placement]:
    """Return the placement of each element. Some inputs and outputs may be kept `at_driver`, and steps `on_one`."""
    placed: dict[str, Placement] = {}
    for name, node in plan.items():
        if node.logical.kind == "input":
            placed[name] = _of_input(node, plan, at_driver)
        elif node.operator or (
            shared_key(node) is not None
            and name not in at_driver
            and any(placed[link.name].place != "driver" for link in node.logical.links)
        ):
            placed[name] = _on_workers(node, plan, placed, name in on_one)
        else:
            placed[name] = Placement("driver")
    return placed


def _of_input(node: PhysicalNode, plan: Plan, at_driver: Container[str]) -> Placement:
    """Where nothing needs a track's rows together they are dealt in turn, so that even one track is spread."""
    below = [plan[name] for name in downstream_of(described(plan), node.name)]
    is_needed = any(_is_split(other) if other.operator else shared_key(other) for other in below)
    ports = [port for port, definition in node.outgoing.items() if is_needed and definition and definition.track_id]
    is_read_there = can_be_split(node) and node.name not in at_driver
    return Placement("anywhere" if is_read_there else "driver", False, frozenset(ports), False, {node.name: node.name})


def _on_workers(node: PhysicalNode, plan: Plan, placed: Mapping[str, Placement], must_be_on_one: bool) -> Placement:
    operator, element, links = node.operator, node.logical.element, list(node.logical.links)
    above = [placed[link.name] for link in links]
    moved_at = {source: at for placement in above for source, at in placement.moved_at.items()}
    may_be_parted = any(moved_at[source] != at for placement in above for source, at in placement.moved_at.items())
    tie_key = result_key(operator) if operator and operator.key else above[0].tie_key
    is_on_one = all(placement.is_on_one for placement in above)
    if is_on_one or may_be_parted or must_be_on_one or (operator and operator.key and not _is_split(node)):
        return Placement("one worker", not is_on_one, frozenset(), True, dict.fromkeys(moved_at, ""), tie_key)
    definition = next(iter(node.incoming.values()))
    track = definition and definition.track_id
    by_track = all(plan[link.name].port_of(link) in placed[link.name].by_track for link in links)
    is_keyed = bool(operator.key if operator else shared_key(node))
    if is_keyed:
        wants_tracks = follows_tracks(operator, node.incoming) if operator else shared_key(node) == (track,)
        moves_rows, by_track = not (by_track and wants_tracks), wants_tracks
    else:
        moves_rows = False
    keeps_tracks = by_track and track and isinstance(element, Step) and element.keeps(track)
    ports = frozenset(port for port, own in node.outgoing.items() if keeps_tracks and own and own.track_id == track)
    if operator and repeats_rows(operator):
        return Placement("by key", moves_rows, frozenset(), True, dict.fromkeys(moved_at, ""), tie_key)
    moved_at = dict.fromkeys(moved_at, node.name) if moves_rows else moved_at
    return Placement("by key" if is_keyed else "anywhere", moves_rows, ports, False, moved_at, tie_key)


def _is_split(node: PhysicalNode) -> bool:
    """Tell whether a step has state that can be divided by key."""
    port, definition = next(iter(node.incoming.items()))
    assert node.operator is not None
    assert definition is not None
    return key_texts(node.operator, port, Batch.empty(definition)) is not None
