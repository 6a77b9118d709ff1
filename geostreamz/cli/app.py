"""The commands and their options."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import geostreamz as gs
from geostreamz.cli import serving, terminal, tutorials
from geostreamz.cli.running import place_states, run_services
from geostreamz.cli.simulate import simulate
from geostreamz.messages import describe
from geostreamz.service.service import BATCH_ROWS
from geostreamz.service.yaml_file import to_yaml

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

ServiceFiles = Annotated[list[Path], typer.Argument(metavar="SERVICE...", help="Service files.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"geostreamz {gs.__version__}")
        raise typer.Exit


@app.callback()
def _commands(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Real-time geofencing and event processing."""


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def demo(
    context: typer.Context,
    headless: Annotated[bool, typer.Option("--headless", help="Run the service here, at full speed.")] = False,
    folder: Annotated[Path, typer.Option("--dir", help="Where to put the tutorials.")] = Path("geostreamz-tutorials"),
) -> None:
    """Watch an hour of New York Harbor in JupyterLab. Other options, such as --port, go to JupyterLab."""
    if headless and context.args:
        raise gs.Error(f"{context.args[0]} is not an option of demo --headless.")
    if headless:
        raise typer.Exit(run_services([gs.Service.load(gs.sample.SERVICE)], stats=None, send=False))
    tutorials.open_in_lab(tutorials.copy_to(folder), context.args)


@app.command()
def run(
    services: ServiceFiles,
    batch_rows: Annotated[int, typer.Option(min=1, help="The most rows that an input hands on at once.")] = BATCH_ROWS,
    stats: Annotated[Path | None, typer.Option(help="Write each element's counts to this JSON file.")] = None,
    send: Annotated[bool, typer.Option("--send", help="Let a paced replay act on other systems.")] = False,
    state: Annotated[
        Path | None, typer.Option(help="Keep state here. With a live input: NAME.state, by the file.")
    ] = None,
    no_state: Annotated[bool, typer.Option("--no-state", help="Keep no state, even with a live input.")] = False,
    api: serving.Address = None,
    folder: serving.Folder = serving.DEFAULT_FOLDER,
    cert: serving.Certificate = None,
    key: serving.Key = None,
) -> None:
    """Run services until their finite inputs end, or until SIGTERM or Ctrl-C."""
    loaded = [gs.Service.load(path, batch_rows=batch_rows) for path in services]
    place_states(loaded, services, state, no_state)
    with serving.managed(loaded, api, folder, cert, key) as open_api:
        raise typer.Exit(run_services(loaded, stats, send, open_api))


app.command()(serving.serve)


@app.command()
def check(services: ServiceFiles) -> None:
    """Check service files. This runs no code, opens no connection and writes nothing."""
    for path in services:
        service = gs.Service.load(path)
        warnings = service.check()
        for warning in warnings:
            terminal.say(f"warning: {warning}", "yellow")
        print(f"{path}: the service {service.name} is valid, with {len(service.description)} elements.")


@app.command()
def infer(
    file: Annotated[Path, typer.Argument(help="A file of records.")],
    track_id: Annotated[str | None, typer.Option(help="The field that tells tracks apart.")] = None,
    time: Annotated[str | None, typer.Option(help="The field with the event's time.")] = None,
    x: Annotated[str | None, typer.Option(help="The field with the longitude or easting.")] = None,
    y: Annotated[str | None, typer.Option(help="The field with the latitude or northing.")] = None,
    crs: Annotated[str | None, typer.Option(help="The CRS of the coordinates.")] = None,
    file_format: Annotated[str | None, typer.Option("--format", help="The format, if the suffix hides it.")] = None,
) -> None:
    """Print a file's definition, ready for a service file. Roles that are not given are guessed from names."""
    definition = gs.Definition.infer(
        file, track_id=track_id, time=time, x=x, y=y, crs=crs, format=file_format, guess_roles=True
    )
    sys.stdout.buffer.write(to_yaml({"definitions": {definition.name: definition.to_plain()}}).encode())


app.command()(simulate)


def main() -> None:
    """Run the command line. A user's mistake gives a message, not a traceback."""
    terminal.show_notices()
    try:
        app(prog_name="geostreamz")
    except (gs.Error, OSError) as error:
        terminal.say(f"error: {describe(error)}", "red")
        sys.exit(1)
