"""The incident step, which turns a condition into incidents that start, go on and end."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Literal

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Resource
from geostreamz.events.definition import Definition
from geostreamz.messages import Error, about
from geostreamz.options import Holds
from geostreamz.resources.actions import ACTIONS, ActionResource
from geostreamz.steps.base.checks import single_valued
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.expression_step import ExpressionOperator, Expressions, ExpressionStep
from geostreamz.steps.incident.operator import IncidentOperator, IncidentRule
from geostreamz.steps.incident.rows import (
    IncidentRows,
)


class Incident(ExpressionStep):
    """A step that gives an event when a condition starts to hold for a track, while it goes on, and when it ends.

    The event has the fields of `INCIDENT`, then those of the event that caused it.
    """

    positional = "open"

    type: Literal["incident"] = "incident"
    open: Annotated[str, Holds.EXPRESSION]
    """The condition that starts an incident, or keeps it going."""
    close: Annotated[str | None, Holds.EXPRESSION] = None
    """The condition that ends it. Unless set, it ends when `open` is false. A null ends nothing."""
    label: str | None = None
    """What the incidents are called, in their ``name`` field. The `open` condition unless set."""
    severity: Literal["notification", "warning", "urgent"] = "notification"
    """Goes in the ``alertType`` field."""
    kind: Literal["cumulative", "point_in_time"] = "cumulative"
    """With ``point_in_time``, each event that meets `open` is an incident of its own, already ended."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields that have one incident at a time. The track id unless set."""
    open_hold: Duration | None = None
    """How long `open` must stay true before an incident starts."""
    close_hold: Duration | None = None
    """How long the closing condition must stay true before it ends."""
    expire_after: Expiry = timedelta(days=30)
    """An incident whose key is silent for this long ends."""
    escalate_after: Duration | None = None
    """An incident that nobody acknowledges in this time becomes urgent. The port ``escalated`` has those rows too."""
    ongoing: bool = True
    """Whether to give an Ongoing event for each event between the start and the end."""
    keep_source: bool = True
    """Whether to keep the events' own fields. One that has the name of an incident field gains ``source_``."""

    @property
    def hint(self) -> str:
        return self.label or self.open

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        return {**super().resources(inputs), ACTIONS: ActionResource()}

    def operator(self, source: Definition, expressions: Expressions) -> ExpressionOperator:
        key, point_in_time = self._key(source), self.kind == "point_in_time"
        for option in ("close", "open_hold", "close_hold"):
            if point_in_time and getattr(self, option) is not None:
                raise Error(f"{option}: a 'point_in_time' incident ends as it starts. Leave one of the two out.")
        with about("open"):
            opens = expressions.add(self.open, source, condition=True)
        with about("close"):
            closes = None if self.close is None else expressions.add(self.close, source, condition=True)
        if opens.crossings and not closes and not point_in_time:
            expressions.warnings.append(
                "enter() and exit() are true for one event, so each incident ends at the next. "
                "Give a close condition, or open on inside()."
            )
        if (opens.crossings and self.open_hold) or (closes and closes.crossings and self.close_hold):
            raise Error("enter() and exit() are true for one event, so they cannot hold. Use inside() or outside().")
        fixed = {
            "name": self.label or self.open,
            "type": "PointInTime" if point_in_time else "Cumulative",
            "alertType": self.severity.title(),
            "openCondition": self.open,
        }
        if not point_in_time:
            fixed["closeCondition"] = self.close or f"not ({self.open})"
        holds = [microseconds(hold or timedelta()) for hold in (self.open_hold, self.close_hold)]
        rule = IncidentRule(opens, closes, holds[0], holds[1], point_in_time, self.ongoing, "\n".join(fixed.values()))
        rows = IncidentRows(source, key, {**fixed, "definitionName": source.name}, keep_source=self.keep_source)
        return IncidentOperator(source, key, lifetime(self.expire_after), rule, rows, self.escalate_after)

    def memory_key(self, source: Definition) -> tuple[str, ...]:
        return () if source.track_id else self.key

    def _key(self, source: Definition) -> tuple[str, ...]:
        if not self.key and source.track_id is None:
            raise Error(f"key: {source.name!r} has no track id. Name the fields that have one incident at a time.")
        with about("key"):
            for name in self.key:
                single_valued(source, name)
        return tuple(dict.fromkeys(self.key)) or (str(source.track_id),)
