"""A copy of a service that reads the past in place of its inputs, and leaves all that the service has alone."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from geostreamz import inputs, outputs, steps
from geostreamz.connectors.history.folder import HistoryFolder
from geostreamz.contracts.description import Description, Link, LogicalNode, reaching_outputs
from geostreamz.contracts.element import IN
from geostreamz.contracts.input import Input, StoredInput
from geostreamz.contracts.output import Output
from geostreamz.events.definition import Definition
from geostreamz.messages import Error, about, notify, suggest
from geostreamz.service.deployment import Deployment
from geostreamz.service.inspect.mapped import histories_in
from geostreamz.service.service import Service
from geostreamz.storage.recordings import HEADER

Past: TypeAlias = StoredInput | str | PathLike[str]
"""A history, a recording or a file, or the path of one."""
_MARK = ".geostreamz-replay"
_numbers = itertools.count(1)


def past_at(past: Past) -> StoredInput:
    """Return the input that replays a history, a recording or a file."""
    if isinstance(past, StoredInput):
        return past
    if not isinstance(past, str | PathLike):
        raise Error(f"the past is a history, a recording or a file, such as gs.History('a.history'), not {past!r:.80}.")
    if HistoryFolder(Path(past)).exists:
        return inputs.History(past)
    if Path(past).is_dir() and not (Path(past) / HEADER).exists():
        raise Error(f"{past} is neither a history nor a recording.")
    return inputs.Recording(past) if Path(past).is_dir() else inputs.File(past)


def own_pasts(description: Description) -> dict[str, StoredInput]:
    """Return for each input the history that reads it directly, or its recording, or itself if it has an end."""
    pasts: dict[str, StoredInput] = {}
    for name, logical in description.items():
        source = logical.element
        if isinstance(source, StoredInput) and not _once(source).endless:
            pasts[name] = _once(source)
        elif isinstance(source, inputs.LiveInput) and source.record:
            pasts[name] = inputs.Recording(source.record.path)
    for name, history in histories_in(description).items():
        (link, *others) = description[name].links
        if not (others or link.port) and isinstance(description[link.name].element, inputs.LiveInput):
            pasts[link.name] = history
    return pasts


def on_the_past(
    description: Description,
    replay: Past | Mapping[str, Past],
    output_for: Callable[[LogicalNode], Output],
    *,
    calls: bool,
) -> Description:
    """Return a description with the past in place of its live inputs, and with other outputs."""
    needed = reaching_outputs(description)
    elements = {name: logical for name, logical in description.items() if name in needed}
    if not elements:
        raise Error("it has no outputs, so there is nothing to try.")
    given = _by_input(elements, replay)
    for name, logical in elements.items():
        with about(f"{logical.kind} {name}"):
            if isinstance(logical.element, Input):
                elements[name] = _input(logical, logical.element, given.get(name))
            elif isinstance(logical.element, Output):
                elements[name] = replace(logical, element=output_for(logical))
            elif isinstance(logical.element, steps.Call) and not calls:
                raise Error(
                    "it would send requests, and a replay sends nothing. Allow them with calls=True or --calls."
                )
    return {name: replace(logical, named=True) for name, logical in elements.items()}


@contextlib.contextmanager
def service_apart(name: str, description: Description, **options: int) -> Iterator[Service]:
    """Yield a service that has a name of its own and no state, and is forgotten afterwards."""
    service = Service(f"{name} (replay {next(_numbers)})", state=False, **options)
    try:
        service.description = description
        yield service
    finally:
        service.stop(drain=False)
        Deployment.forget(service.name)


def file_in(folder: Path, logical: LogicalNode) -> Output:
    """Return the file that stands for an output: in its own format if it is a file, and otherwise CSV."""
    if isinstance(own := logical.element, outputs.File):
        suffixes = Path(own.path.text).suffixes
        suffix = "".join(suffixes[-2:] if suffixes[-1:] == [".gz"] else suffixes[-1:])
        return outputs.File(folder / f"{logical.name}{suffix}", format=own.format)
    return outputs.File(folder / f"{logical.name}.csv")


def claim_folder(folder: Path) -> None:
    """Refuse a folder that holds anything but an earlier replay's files."""
    if folder.exists() and not (folder / _MARK).exists() and (folder.is_file() or any(folder.iterdir())):
        raise Error(f"{folder} holds other files, which a replay might replace. Name an empty or a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()


def _once(source: StoredInput) -> StoredInput:
    """Return an input that is played once, at full speed, and not recorded."""
    return source.copy(record=None, speed=None, loop=False)


def _by_input(description: Description, replay: Past | Mapping[str, Past]) -> dict[str, StoredInput]:
    own = [name for name, logical in description.items() if logical.kind == "input"]
    if not isinstance(replay, Mapping):
        live = [name for name in own if not isinstance(description[name].element, StoredInput)]
        if len(live or own) != 1:
            raise Error(f"it has several inputs, so say whose past this is, by its name: {', '.join(live or own)}.")
        replay = {(live or own)[0]: replay}
    for name in replay.keys() - set(own):
        raise Error(f"there is no input {name!r} to replay. {suggest(name, own)}")
    return {name: past_at(past) for name, past in replay.items()}


def _input(logical: LogicalNode, own: Input, past: StoredInput | None) -> LogicalNode:
    if past is None:
        if not isinstance(own, StoredInput) or _once(own).endless:
            raise Error("it has no end, and was given no past. Give one for each such input, by its name.")
        return replace(logical, element=_once(own))
    if past.endless or past.record:
        raise Error("its past should neither loop nor be recorded.")
    definition = own.gives(logical.definition) if logical.definition else past.infer(name=logical.name)
    if isinstance(past, inputs.File) and not past.format and isinstance(own, inputs.File):
        past = past.copy(format=own.format) if Path(past.path.text).suffix == Path(own.path.text).suffix else past
    kept = past.infer() if isinstance(past, inputs.History | inputs.Recording) else None
    if definition and kept and (lacking := [name for name in definition.fields if name not in kept]):
        notify(f"the past of {logical.name} lacks these fields, so they are null: {', '.join(lacking)}.")
    return replace(logical, element=past, definition=definition)


def as_history(past: Past, folder: Path, definition: Definition | None = None) -> inputs.History:
    """Return a history that has the events of the past. That of a recording or a file is written in `folder`."""
    if isinstance(source := past_at(past), inputs.History):
        return source
    source = _once(source)
    definition = definition or source.infer(**{"guess_roles": True} if isinstance(source, inputs.File) else {})
    elements = [
        LogicalNode("past", source, {}, definition),
        LogicalNode("history", outputs.History(folder), {IN: (Link("past"),)}),
    ]
    with service_apart("timeline", {logical.name: logical for logical in elements}) as service:
        service.run()
    return inputs.History(folder)
