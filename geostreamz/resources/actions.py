"""What people do to incidents. It reaches a step as a resource does, and so outlasts a crash and is recorded."""

import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from geostreamz.contracts.step import Resource, Snapshot
from geostreamz.messages import Error

ACTIONS = "actions"
LONGEST_TEXT = 2_000


class Action(NamedTuple):
    """One change to one incident. What is None stays as it is."""

    id: str = ""
    incident: str = ""
    acknowledges: bool = False
    assignee: str | None = None
    note: str | None = None

    @classmethod
    def on(cls, incident: str, *, acknowledges: bool = False, assignee: Any = None, note: Any = None) -> "Action":
        """Check what a user gave."""
        if not isinstance(incident, str):
            raise Error(f"an incident is named by the text in its field 'id', not {incident!r:.80}.")
        for what, text in (("a name", assignee), ("a note", note)):
            if text is not None and not (isinstance(text, str) and len(text) <= LONGEST_TEXT):
                raise Error(f"{what} should be text of up to {LONGEST_TEXT:,} characters, not {text!r:.80}.")
        if not acknowledges and assignee is None and note is None:
            raise Error("there is nothing to change. To take a name or a note away, give empty text.")
        assignee, note = (text and text.strip().encode(errors="replace").decode() for text in (assignee, note))
        return cls(uuid.uuid4().hex, incident, acknowledges, assignee, note)


_NO_ACTION = Action()


class ActionResource(Resource):
    """The actions on one step's incidents. A version is the latest of them."""

    storable = True

    def __init__(self) -> None:
        self._subscribers: list[Callable[[Action], None]] = []

    @property
    def label(self) -> str:
        return "the work on alerts"

    def load(self) -> Action:
        return _NO_ACTION

    def subscribe(self, callback: Callable[[Any], None]) -> Callable[[], None]:
        self._subscribers.append(callback)
        return lambda: self._subscribers.remove(callback)

    def offer(self, action: Action) -> None:
        """Send an action to the step."""
        for callback in self._subscribers.copy():
            callback(action)

    def pack(self, version: Action, before: Any) -> Snapshot:
        return {"action": pa.Table.from_pylist([version._asdict()])}

    def unpack(self, tables: Snapshot, before: Any) -> Action:
        return Action(**tables["action"].to_pylist()[0])
