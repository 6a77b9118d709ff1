"""The declaration of the window step."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from geostreamz.contracts.durations import Duration, microseconds, write_duration
from geostreamz.contracts.element import IN
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Operator, Step
from geostreamz.events.definition import Definition
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Holds
from geostreamz.steps.window.operator import Windowing
from geostreamz.steps.window.statistics import Statistic

_MOST_PANES = 1_440


class Window(Step):
    """Count and sum up the events of each window of time, by any key.

    A window gives one event for each key that it had, with ``window_start``, ``window_end``, ``count``, `stats` and
    ``revision``. An event that comes after its window was given has it given again, with ``revision`` one higher.
    """

    positional = "length"

    type: Literal["window"] = "window"
    length: Duration
    """How long a window is. Windows are counted from 1970 in UTC, so they begin on round times."""
    every: Duration | None = None
    """How often a window begins, for windows that slide. The same as `length` unless set."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields to group by. None unless set."""
    stats: ByName[Annotated[str, Holds.EXPRESSION]] | None = None
    """For each new field, count, distinct, sum, mean, std, min or max of an expression, as in ``mean(SOG)``."""
    lateness: Duration | None = None
    """How long after its end a window waits for delayed events. It follows the flow's recent delays unless set."""

    @model_validator(mode="after")
    def _slides_evenly(self) -> Self:
        length, every = microseconds(self.length), microseconds(self.every or self.length)
        if every > length:
            raise Error(
                f"every: {write_duration(self.every or self.length)} is longer than a window, so some events would be "
                f"in none. Make it {write_duration(self.length)} or less."
            )
        if length // math.gcd(length, every) > _MOST_PANES:
            raise Error(f"every: make 'length' a multiple of it, and at most {_MOST_PANES:,} times as long.")
        return self

    @property
    def hint(self) -> str:
        return " ".join(self.key)

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source, statistics = inputs[IN], {}
        for name in self.key:
            with about("key"):
                if source[name].many:
                    raise Error(f"{name!r} is a list. To count an event under each item, put explode({name!r}) first.")
        for name, text in (self.stats or {}).items():
            with about(name):
                statistics[name] = Statistic(text, source)
        return Windowing(self, source, statistics)
