"""A capacity plan, and its form as text and as HTML. Users' text is never read as markup or as terminal codes."""

import html
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

import pandas as pd
from pydantic import ByteSize, PositiveInt, model_validator
from pydantic import Field as Bounds

from geostreamz.cluster.options import MOST_WORKERS
from geostreamz.contracts.durations import Duration, DurationLike, write_duration
from geostreamz.contracts.pacing import Rate, Surges
from geostreamz.messages import Error, printable
from geostreamz.options import ByName, Options
from geostreamz.service.capacity.model import WORKERS_CORES, ElementLoad, predict, size_for

_WIDTH = 100
_Columns = Mapping[str, tuple[str, Callable[[Any], str] | None]]
"""For each column: its heading, and how a number is written."""


class Demand(Options):
    """The question that a plan answers. See `Service.plan`."""

    surge: Surges | None = None
    rate: Rate | None = None
    latency: Duration | None = None
    costs: ByName[Annotated[float, Bounds(ge=0, allow_inf_nan=False)]] = Bounds(default={})
    cores: PositiveInt | None = None

    if TYPE_CHECKING:  # it takes what users write, such as '30s'

        def __init__(self, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _has_a_surge(self) -> Self:
        if (self.rate or self.latency) and not self.surge:
            raise Error("rate and latency are for sizing a surge. Give surge too.")
        return self


@dataclass(repr=False, eq=False)
class Capacity:
    """A prediction of how many events a second a service can take, and of what it needs for more."""

    name: str
    _: KW_ONLY
    inputs: pd.DataFrame
    """Each input's `delivery`, `history`, `flow`, `routes`, `usual_rate`, `peak_rate`, `event_bytes` and `sample`."""
    branches: pd.DataFrame
    """The same classes for each input and each output that it reaches, and the steps that its history is `kept_by`."""
    costs: pd.DataFrame
    """Each element's `seconds` for a row, and its `share`: the rows that it gets for each event of the service."""
    advice: pd.DataFrame
    """The `kind` (``choice``, ``query`` or ``apart``), the `elements` and the `text` of each piece of advice."""
    unmeasured: pd.DataFrame
    """Each `element` of which something could not be measured, with the `reason`."""
    loads: Mapping[str, ElementLoad]
    event_bytes: float
    """The disk that an event takes in a journal."""
    demand: Demand
    surge: pd.DataFrame | None = field(init=False, default=None)
    """What `for_surge` gives for the surge that was asked about."""

    def __post_init__(self) -> None:
        if self.demand.surge:
            self.surge = self.for_surge(self.demand.surge, rate=self.demand.rate, latency=self.demand.latency)

    @property
    def cores(self) -> int:
        """The cores that the service's own process is taken to have."""
        return self.demand.cores or 1

    @property
    def routes(self) -> int:
        """How many ways lead from an input to an output."""
        return int(self.branches["routes"].sum())

    @property
    def rate(self) -> float | None:
        """The most that one process is predicted to take, from all inputs together. None if nothing has a sample."""
        return predict(self.loads, self.cores).rate if self.loads else None

    @property
    def limit(self) -> str | None:
        """The element, or the part of the machine, that allows no more than `rate`."""
        return predict(self.loads, self.cores).cause if self.loads else None

    @property
    def usual_rate(self) -> float:
        """The usual rate of all inputs that have a sample, or NaN if that of one is not known."""
        rates = self.inputs.loc[self.inputs["sample"].notna(), "usual_rate"]
        return float(rates.sum(skipna=False)) if len(rates) else math.nan

    def with_workers(self, *workers: int) -> pd.DataFrame:
        """Return the `rate` and its `limit` with each number of workers. With 0, there is no cluster."""
        if not all(isinstance(count, int) and count >= 0 for count in workers):
            raise Error(f"workers are whole numbers from 0, not {workers!r}.")
        counts = (workers or (0, 2, 4, 8, 16)) if self.loads else ()
        rows = [predict(self.loads, self.cores, count) for count in counts]
        return pd.DataFrame(rows, pd.Index(counts, name="workers"), ["rate", "limit"])

    def for_surge(
        self, surge: Surges | Mapping[str, Any], *, rate: float | None = None, latency: DurationLike | None = None
    ) -> pd.DataFrame:
        """Return the `workers` and the bytes of `disk` for each goal, without measuring again.

        `rate` is the usual rate, which is the samples' unless given. `workers` is null if no number is enough.
        """
        asked = Demand(surge=surge, rate=rate, latency=latency)
        if asked.surge is None:
            raise Error("give a surge, such as {'factor': 10, 'lasts': '5min', 'every': '1h'}.")
        if not self.loads:
            raise Error("a surge cannot be sized, since no input has a sample. Give one.")
        if math.isnan(usual := asked.rate or self.usual_rate):
            raise Error("the sample does not show how many events a second usually come. Give that as rate.")
        seconds = asked.latency.total_seconds() if asked.latency else None
        return size_for(self.loads, self.cores, self.event_bytes, usual, asked.surge, seconds)

    def __repr__(self) -> str:
        return _as_text(self)

    def _repr_html_(self) -> str:
        return _as_html(self)


class _Section(NamedTuple):
    """One titled part of a plan as it is shown: a table, some sentences, or both."""

    title: str
    table: pd.DataFrame | None = None
    columns: _Columns = MappingProxyType({})
    lines: tuple[str, ...] = ()

    def cells(self) -> list[list[str]]:
        """Return the headings and the rows."""
        records = [] if self.table is None else self.table.reset_index().to_dict("records")
        rows = [[_cell(record[name], write) for name, (_, write) in self.columns.items()] for record in records]
        return [[heading for heading, _ in self.columns.values()], *rows] if rows else []

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        return [write is not None for _, write in self.columns.values()]


def _as_text(plan: Capacity) -> str:
    """Return the plan for a terminal."""
    blocks = []
    for section in _sections(plan):
        cells = [list(map(printable, row)) for row in section.cells()]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        rows = [
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, width, right in zip(row, widths, section.numeric, strict=True)
            )
            for row in cells
        ]
        wrapper = textwrap.TextWrapper(_WIDTH, "  ", "    ", break_long_words=False, break_on_hyphens=False)
        lines = [wrapper.fill(printable(line)) for line in section.lines]
        blocks.append("\n".join([printable(section.title), *(f"  {row}".rstrip() for row in rows), *lines]))
    return "\n\n".join(blocks)


def _as_html(plan: Capacity) -> str:
    """Return the plan for a notebook."""
    parts = []
    for section in _sections(plan):
        parts.append(f"<h4>{html.escape(section.title)}</h4>")
        rows = [
            "".join(
                f'<{tag} style="text-align: {"right" if right else "left"}">{html.escape(cell)}</{tag}>'
                for cell, right in zip(row, section.numeric, strict=True)
            )
            for number, row in enumerate(section.cells())
            for tag in ["td" if number else "th"]
        ]
        if rows:
            body = "".join(f"<tr>{row}</tr>" for row in rows[1:])
            parts.append(
                f'<table style="margin-left: 0"><thead><tr>{rows[0]}</tr></thead><tbody>{body}</tbody></table>'
            )
        parts += [f"<p>{html.escape(line)}</p>" for line in section.lines]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _sections(plan: Capacity) -> Iterator[_Section]:
    yield _Section(f"Plan of {plan.name}", lines=_summary(plan))
    classes = _words("delivery", "history", "flow") | {"routes": ("routes", "{:,}".format)}
    rates = {"usual_rate": ("usual/s", _number), "peak_rate": ("peak/s", _number)}
    yield _Section("Inputs", plan.inputs, {**_words("input"), **classes, **rates, **_words("sample")})
    yield _Section("Branches", plan.branches, {**_words("input", "output"), **classes})
    if plan.rate:
        numbers = {"share": ("rows/event", _number), "seconds": ("us/row", lambda seconds: _number(seconds * 1e6))}
        columns = {**_words("element", "type"), **numbers, **_words("thread", "basis"), "place": ("on a cluster", None)}
        yield _Section("Costs", plan.costs, columns)
        columns = {
            "workers": ("workers", "{:,.0f}".format),
            "rate": ("events/s", _number),
            "limit": ("limited by", None),
        }
        last = predict(plan.loads, plan.cores, MOST_WORKERS)
        most = max(predict(plan.loads, plan.cores, 2**power) for power in range(MOST_WORKERS.bit_length()))
        ceiling = f"The ceiling is {_number(max(most, last).rate)} events a second, set by {last.cause}."
        yield _Section("Scaling", plan.with_workers(), columns, (ceiling,) * (last.cause != WORKERS_CORES))
    if plan.surge is not None:
        yield _surge(plan, plan.surge)
    if len(plan.advice):
        yield _Section("Advice", lines=tuple(plan.advice["text"]))
    if len(plan.unmeasured):
        yield _Section("Not measured", lines=tuple(f"{name}: {why}" for name, why in plan.unmeasured.to_numpy()))


def _summary(plan: Capacity) -> tuple[str, ...]:
    routes = f"It has {plan.routes:,} route{'s' * (plan.routes != 1)} from an input to an output."
    if not plan.rate:
        return "There is no sample, so no rate is predicted.", routes
    cores = f"{plan.cores} core{'s' * (plan.cores != 1)}"
    rate = f"About {_number(plan.rate)} events a second in one process on {cores}, limited by {plan.limit}."
    caveat = "That leaves out what is under Not measured, so it may be less."
    return (rate, caveat, routes) if len(plan.unmeasured) else (rate, routes)


def _surge(plan: Capacity, goals: pd.DataFrame) -> _Section:
    surge, usual, latency = plan.demand.surge, plan.demand.rate or plan.usual_rate, plan.demand.latency
    assert surge is not None
    title = (
        f"A surge from {_number(usual)} to {_number(usual * surge.factor)} events a second, "
        f"for {write_duration(surge.lasts)} in every {write_duration(surge.every)}"
    )
    if latency:
        goals = goals.rename({goals.index[1]: f"within {write_duration(latency)}"})
    lines = [
        f"No number of workers finishes {goal}: the most is {_number(row['rate'])} events a second, "
        f"limited by {row['limit']}. Split the events among several services."
        for goal, row in goals[goals["workers"].isna()].iterrows()
    ]
    if goals["disk"].between(0, math.inf, inclusive="neither").any():
        lines.append("Events wait on disk only with a state folder. The inputs' journal_limit must allow this much.")
    columns = {
        "goal": ("to finish", None),
        "needed_rate": ("needs/s", _number),
        "workers": ("workers", "{:,.0f}".format),
        "rate": ("gives/s", _number),
        "disk": ("disk", lambda size: ByteSize(size).human_readable(decimal=True, separator=" ")),
        "delay": ("worst delay", _time),
        "catch_up": ("catches up in", _time),
    }
    return _Section(title, goals, columns, tuple(lines))


def _words(*names: str) -> dict[str, tuple[str, Callable[[Any], str] | None]]:
    return {name: (name, None) for name in names}


def _cell(value: Any, write: Callable[[Any], str] | None) -> str:
    if pd.isna(value) or value == math.inf:
        return "-"
    return write(value) if write else ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _number(value: float) -> str:
    """Two significant digits are all that a prediction has."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def _time(seconds: float) -> str:
    unit, length = ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 120 else ("s", 1)
    return f"{_number(seconds / length)} {unit}"
