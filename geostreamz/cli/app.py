"""The commands and their options."""

import json
import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import geostreamz as gs
from geostreamz.cli import logs, serving, terminal, tutorials
from geostreamz.cli.plan import plan
from geostreamz.cli.run import ServiceFiles, run
from geostreamz.cli.running import Signals, run_here
from geostreamz.cli.simulate import simulate
from geostreamz.cli.view import view
from geostreamz.connectors.net.connections import raise_file_limit
from geostreamz.messages import about, describe
from geostreamz.service.files.schema import service_schema
from geostreamz.service.files.yaml_file import to_yaml
from geostreamz.tools.simulate.targets import plain

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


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
        raise typer.Exit(run_here(gs.Service.load(gs.sample.SERVICE), None, {}, Signals()))
    tutorials.open_in_lab(tutorials.copy_to(folder), context.args)


app.command()(run)
app.command()(serving.serve)
app.command()(view)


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
    file: Annotated[str, typer.Argument(help="A file of records, or its URL.")],
    track_id: Annotated[str | None, typer.Option(help="The field that tells tracks apart.")] = None,
    time: Annotated[str | None, typer.Option(help="The field with the event's time.")] = None,
    x: Annotated[str | None, typer.Option(help="The field with the longitude or easting.")] = None,
    y: Annotated[str | None, typer.Option(help="The field with the latitude or northing.")] = None,
    z: Annotated[str | None, typer.Option(help="The field with the height.")] = None,
    geometry: Annotated[str | None, typer.Option(help="The field with the shape, in place of x and y.")] = None,
    crs: Annotated[str | None, typer.Option(help="The CRS of the coordinates.")] = None,
    file_format: Annotated[
        str | None, typer.Option("--format", help="The format's name, or its options: '{type: excel, sheet: Ships}'.")
    ] = None,
) -> None:
    """Print a file's definition, ready for a service file. Roles that are not given are guessed from names."""
    with about("--format"):
        source = gs.inputs.File(file, format=plain(file_format) if file_format else None)
    definition = source.infer(track_id=track_id, time=time, x=x, y=y, z=z, geometry=geometry, crs=crs, guess_roles=True)
    document: dict[str, Any] = {"definitions": {definition.name: definition.to_plain()}}
    format = source.settled(definition).format
    if format and len(options := format.model_dump(mode="json", exclude_defaults=True)) > 1:
        entry = {"type": "file", "path": str(file), "format": options, "definition": definition.name}
        document["inputs"] = {definition.name: entry}
    sys.stdout.buffer.write(to_yaml(document).encode())


@app.command("import")
def import_export(
    export: Annotated[Path, typer.Argument(help="A configuration export of GeoEvent Server, as XML.")],
    out: Annotated[Path, typer.Option(help="The folder for the service files and the report.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files there that differ.")] = False,
) -> None:
    """Write a service file for each service of a GeoEvent export, and report on each element."""
    print(gs.import_geoevent(export, out, overwrite=overwrite))


app.command()(plan)
app.command()(simulate)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a service file, with the plug-ins that are installed."""
    print(json.dumps(service_schema(), indent=1))


def main() -> None:
    """Run the command line. A user's mistake gives a message, not a traceback."""
    terminal.show_any_text()
    logs.show_notices()
    raise_file_limit()
    try:
        app(prog_name="geostreamz")
    except (gs.Error, OSError) as error:
        logging.getLogger(__name__).error("%s", describe(error))
        sys.exit(1)
