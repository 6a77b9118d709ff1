"""The command that plans a service's capacity."""

from pathlib import Path
from typing import Annotated

import typer

import geostreamz as gs
from geostreamz.cli.run import BatchRows
from geostreamz.contracts.durations import parse_duration
from geostreamz.events.batch import BATCH_ROWS
from geostreamz.messages import about


def plan(
    file: Annotated[Path, typer.Argument(metavar="SERVICE", help="A service file.")],
    sample: Annotated[
        list[str] | None, typer.Option(metavar="[INPUT=]PATH", help="A file or a recording of an input's events.")
    ] = None,
    surge: Annotated[float | None, typer.Option(help="Size a surge of this many times the usual rate.")] = None,
    lasts: Annotated[str | None, typer.Option(help="How long a surge lasts, such as 5min.")] = None,
    every: Annotated[str | None, typer.Option(help="The time from one surge to the next, such as 1h.")] = None,
    rate: Annotated[float | None, typer.Option(help="The usual events a second. The sample's unless set.")] = None,
    latency: Annotated[str | None, typer.Option(help="The longest that an event may wait, such as 30s.")] = None,
    cost: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TIME", help="An element's time for an event. It is not run.")
    ] = None,
    cores: Annotated[int | None, typer.Option(min=1, help="The service's cores. This machine's unless set.")] = None,
    batch_rows: BatchRows = BATCH_ROWS,
) -> None:
    """Predict a service's events a second, and size it for a surge. This runs its steps on a sample, but no output."""
    if len({option is None for option in (surge, lasts, every)}) > 1:
        raise gs.Error("--surge, --lasts and --every go together, as in --surge 10 --lasts 5min --every 1h.")
    service = gs.Service.load(file, batch_rows=batch_rows)
    print(
        service.plan(
            sample=_samples(sample or []),
            surge=None if surge is None else {"factor": surge, "lasts": lasts, "every": every},
            rate=rate,
            latency=latency,
            costs=dict(map(_cost, cost or [])),
            cores=cores,
        )
    )


def _samples(texts: list[str]) -> str | dict[str, str] | None:
    if len(texts) == 1 and ("=" not in texts[0] or Path(texts[0]).exists()):
        return texts[0]
    if not all("=" in text for text in texts):
        raise gs.Error("--sample: with several, write each as INPUT=PATH.")
    return dict(text.split("=", 1) for text in texts)


def _cost(text: str) -> tuple[str, float]:
    name, _, time = text.rpartition("=")
    if not name:
        raise gs.Error(f"--cost: write NAME=TIME, such as lookup=80ms or lookup=0.08, not {text!r}.")
    try:
        return name, float(time)
    except ValueError:
        with about("--cost"):
            return name, parse_duration(time).total_seconds()
