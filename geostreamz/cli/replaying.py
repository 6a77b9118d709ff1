"""The options of ``run --replay``, and the service that they make."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import geostreamz as gs
from geostreamz.contracts.input import RangedInput, StoredInput
from geostreamz.messages import about
from geostreamz.tools.replay.replaying import claim_folder, file_in, on_the_past, past_at, service_apart

Sources = Annotated[
    list[str] | None,
    typer.Option("--replay", metavar="[INPUT=]SOURCE", help="Run on a history, a recording or a file instead."),
]
Folder = Annotated[Path | None, typer.Option("--out", help="With --replay: the folder for each output's rows.")]
Start = Annotated[str | None, typer.Option("--from", metavar="TIME", help="With --replay: the first time to replay.")]
End = Annotated[str | None, typer.Option("--until", metavar="TIME", help="With --replay: the time to stop before.")]
Calls = Annotated[bool, typer.Option("--calls", help="With --replay: let call steps send their requests.")]


@contextlib.contextmanager
def service_for(
    files: Sequence[Path],
    sources: Sequence[str] | None,
    out: Path | None,
    limits: tuple[str | None, str | None],
    *,
    calls: bool,
    batch_rows: int,
) -> Iterator[gs.Service]:
    """Yield the service that replays a file's."""
    if not (sources and out) or len(files) > 1:
        raise gs.Error("a replay takes one service file, --replay SOURCE and --out FOLDER.")
    service, given = gs.Service.load(files[0], state=False), dict[str, StoredInput]()
    with about("--replay"):
        for source in sources:
            name, equals, path = source.partition("=")
            name, path = (name, path) if equals and not Path(source).exists() and "://" not in name else ("", source)
            if name in given or (not name and len(sources) > 1):
                raise gs.Error("give each source an input of its own, as INPUT=SOURCE.")
            given[name] = _within(past_at(path), *limits)
    tried = on_the_past(service.description, given.get("") or given, partial(file_in, out.absolute()), calls=calls)
    with service_apart(service.name, tried, batch_rows=batch_rows) as replayed:
        with about("--out"):
            claim_folder(out)
        yield replayed


def _within(past: StoredInput, start: str | None, end: str | None) -> StoredInput:
    if (start or end) and not isinstance(past, RangedInput):
        raise gs.Error("--from and --until are for a history or a recording. A file is replayed whole.")
    return past.copy(start=start, end=end) if start or end else past
