"""What became of each element of an export."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd
import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.messages import printable

Status = Literal["converted", "converted with a difference", "not converted"]
_MARKS: dict[Status, str] = {"converted": "ok", "converted with a difference": "~", "not converted": "NO"}
_COLOURS: dict[Status, str] = {
    "converted": "#2e9e4f",
    "converted with a difference": "#d99a00",
    "not converted": "#d33",
}
_WIDTH = 110
_ALWAYS = "Everywhere, an event that cannot be processed is a reject with a reason, where GeoEvent gave a null."
_SHARED = "Definitions, tags, geofences and the rest"


class Outcome(NamedTuple):
    """The result of converting one element."""

    service: str | None
    kind: str
    name: str
    """Its name in GeoEvent."""
    status: Status
    why: str
    becomes: str
    """Its name in the service file, or the file that holds it."""

    @classmethod
    def of(
        cls, kind: str, name: str, becomes: str = "", notes: Sequence[str] = (), failure: str = "", service: str = ""
    ) -> "Outcome":
        """Return the outcome that some notes, or a failure, amount to."""
        status: Status = "not converted" if failure else "converted with a difference" if notes else "converted"
        why = failure[:1].upper() + failure[1:] or " ".join(dict.fromkeys(notes))
        return cls(service or None, kind, name, status, why, becomes)


@dataclass(frozen=True, repr=False)
class ImportReport:
    """A report of what an import wrote and what is left to do: text in a terminal, and a table in a notebook."""

    export: Path
    services: Mapping[str, Path]
    """The file of each service."""
    problems: Mapping[str, str]
    """What `check` says of each service that fails it."""
    definitions: Mapping[str, Definition]
    """Every definition, used or not."""
    variables: Mapping[str, str]
    """The environment variables that the services read, and what each should hold."""
    elements: Sequence[Outcome]
    """What became of each element."""

    def to_pandas(self) -> pd.DataFrame:
        """Return a row for each element: `service`, `kind`, `name`, `status`, `why` and `becomes`."""
        return pd.DataFrame(list(self.elements), columns=list(Outcome._fields), dtype="string")

    def to_arrow(self) -> pa.Table:
        """Return the rows of `to_pandas` as an Arrow table."""
        return pa.Table.from_pandas(self.to_pandas())

    def __repr__(self) -> str:
        lines = [*_wrapped(self._summary()), "ok: converted   ~: converted with a difference   NO: not converted"]
        for title, outcomes in self._groups():
            lines += ["", *_wrapped(title)]
            for outcome in outcomes:
                lines += _wrapped(f"{outcome.kind} {_named(outcome)}", f"  {_MARKS[outcome.status]:4}")
                lines += _wrapped(outcome.why, " " * 8)
        if self.variables:
            lines += ["", "Set these environment variables before you run:"]
            lines += [line for name, use in self.variables.items() for line in _wrapped(f"{name}: {use}", "  ")]
        return "\n".join([*lines, "", _ALWAYS])

    def _repr_html_(self) -> str:
        def row(*cells: str) -> str:
            return f"<tr>{''.join(f'<td {left}>{cell}</td>' for cell in cells)}</tr>"

        left, rows = 'style="text-align:left;vertical-align:top"', []
        for title, outcomes in self._groups():
            rows.append(f'<tr><th colspan="4" {left}>{escape(title)}</th></tr>')
            for outcome in outcomes:
                status = f'<span style="color:{_COLOURS[outcome.status]}">●</span> {outcome.status}'
                status = f'<span style="white-space:nowrap">{status}</span>'
                rows.append(row(outcome.kind, escape(_named(outcome)), status, escape(outcome.why)))
        if self.variables:
            rows.append(f'<tr><th colspan="4" {left}>Set these environment variables before you run</th></tr>')
            rows += [row("variable", name, "", escape(use)) for name, use in self.variables.items()]
        # The classes keep a notebook from reading dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self._summary())}</p>'
            f'<table style="table-layout:auto">{"".join(rows)}</table><p>{_ALWAYS}</p></div>'
        )

    def _summary(self) -> str:
        counts = Counter(outcome.status for outcome in self.elements)
        return (
            f"{self.export.name}. Services that pass check: {len(self.services) - len(self.problems)} of "
            f"{len(self.services)}. Elements: {', '.join(f'{counts[status]} {status}' for status in _MARKS)}."
        )

    def _groups(self) -> Iterator[tuple[str, list[Outcome]]]:
        for name, path in self.services.items():
            outcomes = [outcome for outcome in self.elements if outcome.service == name]
            verdict = "passes check"
            if name in self.problems:
                unconverted = [outcome.becomes for outcome in outcomes if outcome.status == "not converted"]
                verdict = f"fails check at {', '.join(unconverted)}"
                verdict = verdict if unconverted else f"fails check: {self.problems[name]}"
            yield f"{path.name} {verdict}", outcomes
        # There may be thousands of fences, so those with the same outcome share a line.
        alike: dict[Outcome, list[str]] = {}
        for outcome in self.elements:
            if outcome.service is None:
                alike.setdefault(outcome._replace(name="", becomes=""), []).append(outcome.name)
        if alike:
            yield _SHARED, [outcome._replace(name=", ".join(names)) for outcome, names in alike.items()]


def _named(outcome: Outcome) -> str:
    return outcome.name if outcome.becomes in ("", outcome.name) else f"{outcome.name} -> {outcome.becomes}"


def _wrapped(text: str, lead: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text), _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )
