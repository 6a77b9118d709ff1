"""The declaration of the window step."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Operator, Step
from geostreamz.events.definition import Definition
from geostreamz.events.field import zone_name
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Holds, chosen
from geostreamz.steps.base.checks import need_roles, single_valued
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.window.bounds import WindowLength, bounds_for
from geostreamz.steps.window.operator import WindowOperator
from geostreamz.steps.window.presence import PresenceOperator
from geostreamz.steps.window.rows import WindowRows
from geostreamz.steps.window.sessions import SessionOperator

_NOT_WITH = {"gap": ("length", "every", "timezone", "present"), "present": ("every", "lateness")}


class Window(Step):
    """A step that counts and sums up the events of each window of time, or of each session, by any key.

    A window gives one event for each key that it had, with ``window_start``, ``window_end``, ``count``, `stats` and
    ``revision``. An event that comes after its window was given has it given again, with ``revision`` one higher.
    """

    positional = "length"

    type: Literal["window"] = "window"
    length: WindowLength | None = None
    """How long a window is, such as ``10min``, ``1d``, ``1w`` or ``1mo``. Windows begin on round times."""
    every: WindowLength | None = None
    """How often a window begins, for windows that slide. The same as `length` unless set."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields to group by. None unless set; for sessions, the track id."""
    stats: ByName[Annotated[str, Holds.EXPRESSION]] | None = None
    """For each new field, a statistic such as ``mean(SOG)`` or ``percentile(SOG, 95)``, or arithmetic between them."""
    lateness: Duration | None = None
    """How long after its end a window waits for delayed events. It follows the flow's recent delays unless set."""
    timezone: Annotated[str | None, AfterValidator(zone_name)] = None
    """The zone, such as ``America/New_York``, by whose clocks windows begin. UTC unless set."""
    gap: Duration | None = None
    """In place of `length`: a window is a session, which ends when its key has had no event for longer than this."""
    present: bool = False
    """Count each track that is present at the window's end, by its last event, in place of the window's events."""
    expire_after: Expiry = timedelta(days=30)
    """With `present`: a track that is silent for this long is no longer present."""

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        given = chosen(self)
        for option, others in _NOT_WITH.items():
            for other in (other for other in others if option in given and other in given):
                raise Error(f"{other}: it does not go with {option!r}. Leave one of the two out.")
        if "expire_after" in given and not self.present:
            raise Error("expire_after: it is for counting what is present, so set present too.")
        if self.length is None and self.gap is None:
            raise Error("length: say how long a window is, such as 10min. For sessions, give a gap instead.")
        if self.length is not None:
            bounds_for(self.length, self.every, self.timezone)
        return self

    @property
    def hint(self) -> str:
        return " ".join(self.key)

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source, key = inputs[IN], self.key
        lateness = None if self.lateness is None else microseconds(self.lateness)
        with about("key"):
            for name in key:
                if source.at(name).many:
                    raise Error(f"{name!r} is a list. To count an event under each item, put explode({name!r}) first.")
                if self.gap:
                    single_valued(source, name)
            if self.gap and not key and source.track_id is None:
                raise Error(f"{source.name!r} has no track id. Name the fields that have one session at a time.")
        if self.gap:
            rows = WindowRows(source, key or (str(source.track_id),), self.stats or {})
            return SessionOperator(rows, microseconds(self.gap), lateness or 0)
        assert self.length is not None
        rows, bounds = WindowRows(source, key, self.stats or {}), bounds_for(self.length, self.every, self.timezone)
        if self.present:
            need_roles(source, "track_id")
            return PresenceOperator(rows, bounds, lifetime(self.expire_after))
        return WindowOperator(rows, bounds, lateness)
