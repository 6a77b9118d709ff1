"""The command ``run``."""

from pathlib import Path
from typing import Annotated

import typer

import geostreamz as gs
from geostreamz.cli import logs, replaying, serving
from geostreamz.cli.jobs import Job, check_together, with_states
from geostreamz.cli.processes.standby import claim, stand_by
from geostreamz.cli.processes.supervising import SupervisedService, supervise
from geostreamz.cli.running import Signals, run_here
from geostreamz.events.batch import BATCH_ROWS

BatchRows = Annotated[int, typer.Option(min=1, help="The most rows that an input hands on at once.")]
ServiceFiles = Annotated[list[Path], typer.Argument(metavar="SERVICE...", help="Service files.")]


def run(
    files: ServiceFiles,
    batch_rows: BatchRows = BATCH_ROWS,
    stats: Annotated[Path | None, typer.Option(help="Write each element's counts to this JSON file.")] = None,
    send: Annotated[bool, typer.Option("--send", help="Let a paced replay act on other systems.")] = False,
    state: Annotated[
        Path | None, typer.Option(help="Keep state here. With a live input: NAME.state, by the file.")
    ] = None,
    no_state: Annotated[bool, typer.Option("--no-state", help="Keep no state, even with a live input.")] = False,
    standby: Annotated[bool, typer.Option("--standby", help="Wait while another copy has the state folder.")] = False,
    workers: Annotated[str | None, typer.Option(metavar="N|MIN:MAX", help="Run the steps on Dask workers.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")] = None,
    once: Annotated[
        bool, typer.Option("--scale-up-once", help="Add workers one time, not as often as needed.")
    ] = False,
    every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Run again at this interval, such as 1h.")
    ] = None,
    replay: replaying.Sources = None,
    out: replaying.Folder = None,
    start: replaying.Start = None,
    end: replaying.End = None,
    calls: replaying.Calls = False,
    log_level: logs.LevelOption = logs.LogLevel.info,
    api: serving.Address = None,
    folder: serving.Folder = serving.DEFAULT_FOLDER,
    cert: serving.Certificate = None,
    key: serving.Key = None,
) -> None:
    """Run services, each in a process, until their finite inputs end, or until SIGTERM or Ctrl-C."""
    logs.keep_log(log_level)
    chosen = workers or scheduler or once
    cluster = gs.Cluster(workers=workers, scheduler=scheduler, policy="once" if once else "follow") if chosen else None
    starting = {"send": send, "cluster": cluster, "every": every}
    if replay or out or start or end or calls:
        clashing = {"--send": send, "--state": state, "--standby": standby, "--every": every, "--api": api}
        for option in (option for option, given in clashing.items() if given):
            raise gs.Error(f"{option} does not go with --replay, which sends nothing and keeps no state.")
        with replaying.service_for(files, replay, out, (start, end), calls=calls, batch_rows=batch_rows) as service:
            check_together([service], stats)
            raise typer.Exit(run_here(service, stats, starting, Signals()))
    jobs = [Job(file, {"batch_rows": batch_rows}, starting) for file in files]
    services = [job.load() for job in jobs]
    if len(services) == 1:
        logs.keep_log(log_level, services[0].name)
    check_together(services, stats)
    jobs = with_states(jobs, services, state, no_state)
    if standby and (stateless := [service.name for service in services if not service.state]):
        raise gs.Error(f"--standby waits for a state folder, and {stateless[0]} has none. Give --state.")
    endpoint = serving.endpoint(api, folder, cert, key)  # a standby must not find its mistakes when it is needed
    folders, signals = [job.state for job in jobs if job.state], Signals()
    if (claimed := stand_by(folders, signals) if standby else claim(folders)) is None:
        raise typer.Exit(signals.exit_code(failed=False))
    with claimed:
        if standby:  # the files may have changed while it waited
            check_together(services := [job.load() for job in jobs], stats)
        if len(services) == 1:
            with serving.managed(endpoint, own=services) as open_api:
                raise typer.Exit(run_here(services[0], stats, starting, signals, open_api))
        children = [
            SupervisedService(job, service, log_level, endpoint.folder if endpoint else None)
            for job, service in zip(jobs, services, strict=True)
        ]
        with serving.managed(endpoint, children=[child.served for child in children]) as open_api:
            raise typer.Exit(supervise(children, stats, signals, open_api))
