"""The command's options, and the service that they stand for."""

from pathlib import Path
from typing import Annotated, Any

import typer

import geostreamz as gs
from geostreamz.cli import terminal
from geostreamz.cli.jobs import check_together
from geostreamz.cli.running import Signals, run_here
from geostreamz.contracts.output import Output
from geostreamz.formats import Csv
from geostreamz.formats.registry import as_format
from geostreamz.messages import about
from geostreamz.tools.simulate import sources, targets
from geostreamz.tools.simulate.altering import garbling, in_cell, stamping
from geostreamz.tools.simulate.lines import Verbatim, header_of
from geostreamz.tools.simulate.playback import Playback

_Plan = tuple[gs.inputs.Generator | Playback, gs.Definition, Output]


def simulate(
    source: Annotated[Path, typer.Argument(help="A generator in YAML or SAS XML, or a file of records.")],
    to: Annotated[str, typer.Option(help=f"{targets.FORMS}.")],
    rate: Annotated[float | None, typer.Option(help="Events a second, from 1. At least a block goes.")] = None,
    events: Annotated[int | None, typer.Option(min=1, help="Stop after this many events.")] = None,
    blocksize: Annotated[int | None, typer.Option(min=1, help="How many events leave together.")] = None,
    pause: Annotated[str | None, typer.Option(help="A wait that is added to each block, such as 5s.")] = None,
    speed: Annotated[float | None, typer.Option(help="Pace by event time, at this many times real time.")] = None,
    loop: Annotated[bool, typer.Option("--loop", help="Begin a file again at its end.")] = False,
    now: Annotated[bool, typer.Option("--now", help="Put the time of sending in the time field.")] = False,
    time: Annotated[str | None, typer.Option(help="The time field, if it cannot be guessed.")] = None,
    sent_as: Annotated[str | None, typer.Option("--format", help="The format to send.")] = None,
    source_format: Annotated[str | None, typer.Option(help="The file's format, if its suffix hides it.")] = None,
) -> None:
    """Send a generator's events, or a recorded file, to an output."""
    if rate is not None and not rate >= 1:
        raise gs.Error("--rate should be 1 or more. For fewer events than one a second, give --pause, such as 5s.")
    if speed is not None and (rate or pause):
        raise gs.Error("--speed paces by event time, and --rate and --pause by count. Give one or the other.")
    given = {"rate": rate, "events": events, "blocksize": blocksize, "pause": pause, "speed": speed}
    pace = {name: value for name, value in given.items() if value is not None} | ({"loop": True} if loop else {})
    with about("--format"):
        sent = as_format(targets.plain(sent_as)) if sent_as else None
    with about("--source-format"):
        stored = as_format(targets.plain(source_format)) if source_format else None
    with about("--to"):
        target = targets.output_for(to, sent)
    generator = None if stored else sources.read_generator(source)
    if generator:
        feed, definition, target = _generated(generator, pace, target, time, now)
    else:
        feed, definition, target = _recorded(gs.inputs.File(source, format=stored), pace, target, time, now)
    if source.resolve() in target.files:
        raise gs.Error(f"--to would overwrite {source}, which is the source.")
    if target.files and feed.endless and not (feed.speed or feed.pacing.period):
        raise gs.Error("with no end and no pace, this would fill the disk. Give --events or --rate.")
    raise typer.Exit(_send(feed, definition, target))


def _generated(
    generator: gs.inputs.Generator, pace: dict[str, Any], target: Output, time: str | None, now: bool
) -> _Plan:
    if "speed" in pace:
        generator = generator.copy(rate=None, pause=None, surges=None)
    elif pace.keys() & {"rate", "pause"}:
        generator = generator.copy(speed=None)
    generator = generator.copy(**pace)
    if (faults := generator.faults) and faults.malformed:
        # As the input's rejects they would never leave, so they are spoilt on their way out.
        target = garbling(target, faults.malformed, generator.new_origin().seed)
        generator = generator.copy(faults=faults.copy(malformed=0))
    definition = generator.infer()
    if generator.speed:
        definition = definition.copy(time=sources.time_field(definition, time))
    return generator, definition, stamping(target, sources.time_field(definition, time)) if now else target


def _recorded(file: gs.inputs.File, pace: dict[str, Any], target: Output, time: str | None, now: bool) -> _Plan:
    own = sources.line_format(file)
    file = file.copy(format=own) if own else file
    held = sources.infer(file, time, timed=True) if now or "speed" in pace else None
    if own and targets.takes_lines(target) and (not now or isinstance(own, Csv)):
        playback = Playback(file=file, held=held if "speed" in pace else None, as_written=True, **pace)
        target = target.copy(format=Verbatim())
        if now and held and held.time and isinstance(own, Csv):
            place = list(held.fields).index(held.time) + own.names_definitions
            stamp = in_cell(place, own.delimiter or ",", header_of(file.path.path, own))
            target = stamping(target, "line", stamp)
        return playback, playback.infer(), target
    held = held or sources.infer(file, time, timed=False)
    return Playback(file=file, held=held, **pace), held, stamping(target, str(held.time)) if now else target


def _send(feed: gs.inputs.Generator | Playback, definition: gs.Definition, target: Output) -> int:
    service = gs.Service("simulate")
    service.input(feed, definition, name="source").output(target, name="target")
    check_together([service], None)
    code = run_here(service, None, {"send": True}, Signals())
    counts = service.stats().loc["target"]
    if not code and counts["in"] and not counts["accepted"]:
        terminal.say("error: the target took none of the events.", "red")
        return 1
    return code
