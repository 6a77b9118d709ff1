"""A plan as text and as HTML. Users' text is never read as markup or as terminal codes."""

import html
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
from pydantic import ByteSize

from geostreamz.contracts.durations import write_duration
from geostreamz.messages import printable

if TYPE_CHECKING:
    from geostreamz.service.capacity.result import Capacity

_WIDTH = 100
_Columns = Mapping[str, tuple[str, Callable[[Any], str] | None]]
"""For each column: its heading, and how a number is written."""


class _Section(NamedTuple):
    title: str
    table: pd.DataFrame | None = None
    columns: _Columns = MappingProxyType({})
    lines: tuple[str, ...] = ()

    def cells(self) -> list[list[str]]:
        """Return the headings and the rows."""
        records = [] if self.table is None else self.table.reset_index().to_dict("records")
        rows = [[_cell(each[name], write) for name, (_, write) in self.columns.items()] for each in records]
        return [[heading for heading, _ in self.columns.values()], *rows] if rows else []

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        return [write is not None for _, write in self.columns.values()]


def as_text(plan: "Capacity") -> str:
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


def as_html(plan: "Capacity") -> str:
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


def _sections(plan: "Capacity") -> Iterator[_Section]:
    yield _Section(f"Plan of {plan.name}", lines=_summary(plan))
    classes = _words("delivery", "history", "flow") | {"routes": ("routes", "{:,}".format)}
    rates = {"usual_rate": ("usual/s", _number), "peak_rate": ("peak/s", _number)}
    yield _Section("Inputs", plan.inputs, {**_words("input"), **classes, **rates, **_words("sample")})
    yield _Section("Branches", plan.branches, {**_words("input", "output"), **classes})
    if plan.rate:
        numbers = {"share": ("rows/event", _number), "seconds": ("us/row", lambda each: _number(each * 1e6))}
        columns = {**_words("element", "type"), **numbers, **_words("thread", "basis"), "place": ("on a cluster", None)}
        yield _Section("Costs", plan.costs, columns)
        columns = {
            "workers": ("workers", "{:,.0f}".format),
            "rate": ("events/s", _number),
            "limit": ("limited by", None),
        }
        yield _Section("Scaling", plan.with_workers(), columns)
    if plan.surge is not None:
        yield _surge(plan, plan.surge)
    if len(plan.advice):
        yield _Section("Advice", lines=tuple(plan.advice["text"]))
    if len(plan.unmeasured):
        yield _Section("Not measured", lines=tuple(f"{name}: {why}" for name, why in plan.unmeasured.to_numpy()))


def _summary(plan: "Capacity") -> tuple[str, ...]:
    routes = f"It has {plan.routes:,} route{'s' * (plan.routes != 1)} from an input to an output."
    if not plan.rate:
        return "There is no sample, so no rate is predicted.", routes
    cores = f"{plan.cores} core{'s' * (plan.cores != 1)}"
    rate = f"About {_number(plan.rate)} events a second in one process on {cores}, limited by {plan.limit}."
    return (
        rate,
        *["That leaves out what is under Not measured, so it may be less."] * bool(len(plan.unmeasured)),
        routes,
    )


def _surge(plan: "Capacity", goals: pd.DataFrame) -> _Section:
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
