"""From an export to a folder of service files."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from geostreamz.locations import Location, relative_to
from geostreamz.messages import Error, about
from geostreamz.service.files.loading import read_service_file
from geostreamz.service.model.planner import make_plan
from geostreamz.tools.importers.geoevent.credentials import Credentials
from geostreamz.tools.importers.geoevent.definitions import ExportedDefinitions
from geostreamz.tools.importers.geoevent.export import Sections, below, label_of, read_export
from geostreamz.tools.importers.geoevent.fences import ExportedFences
from geostreamz.tools.importers.geoevent.names import UniqueNames
from geostreamz.tools.importers.geoevent.report import ImportReport, Outcome
from geostreamz.tools.importers.geoevent.services import ServiceConversion
from geostreamz.tools.importers.geoevent.tables import ExportedTables
from geostreamz.tools.importers.geoevent.task import SharedSections

_REPORT = "report.txt"


def import_geoevent(
    path: str | os.PathLike[str], out: str | os.PathLike[str], *, overwrite: bool = False
) -> ImportReport:
    """Write a service file for each service of a GeoEvent Server export. This opens no connection.

    Parameters
    ----------
    path
        The export's XML file. Put the files of its Field Enrichers beside it.
    out
        The folder for the service files, the geofences, the tables, every definition and the report.
    overwrite
        Replace files there that differ. Unless set, one such file is an error, and nothing is written.

    Examples
    --------
    >>> import tempfile, geostreamz as gs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report = gs.import_geoevent(gs.sample.GEOEVENT_EXPORT, folder)
    >>> list(report.services), list(report.problems)
    (['harbor-alerts', 'arrival-times'], ['arrival-times'])
    """
    export, folder = Location.of(path).existing_file(), Location.of(out).path
    sections, names = read_export(export), UniqueNames()
    credentials, definitions = Credentials(sections), ExportedDefinitions(sections)
    with tempfile.TemporaryDirectory() as scratch, relative_to(Path(scratch)):
        fences, tables = ExportedFences(sections, credentials), ExportedTables(export.parent, Path(scratch))
        shared = SharedSections(sections, definitions, fences, tables, credentials, {}, {}, {})
        services = [
            ServiceConversion(entry, names.take(label_of(entry)), shared) for entry in sections["geoEventServices"]
        ]
    texts = {f"{conversion.file.name}.yaml": conversion.file.text() for conversion in services}
    outcomes = [outcome for conversion in services for outcome in conversion.outcomes]
    report = ImportReport(
        export,
        services={conversion.file.name: folder / f"{conversion.file.name}.yaml" for conversion in services},
        problems={},
        definitions=definitions.by_name,
        variables={name: use for name, use in credentials.variables.items() if _is_read(name, texts)},
        elements=[*outcomes, *definitions.outcomes, *fences.outcomes, *_unused(sections)],
    )
    texts |= fences.files | {name: definition.to_json() + "\n" for name, definition in definitions.files.items()}
    files = {name: text.encode() for name, text in texts.items()} | tables.files
    watched = [name for conversion in services for name in conversion.file.watched]
    with about(""):
        _refuse_to_leave(folder, [*files, *watched, _REPORT])
        if not overwrite:
            _refuse_to_replace(folder, files)
        for name in ("", *watched):
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            _write(folder / name, content)
        report = replace(report, problems=dict(_problems(report.services)))
        content = f"{report}\n".encode()
        _write(_report_path(folder, content, overwrite=overwrite), content)
    return report


def _refuse_to_leave(folder: Path, names: Sequence[str]) -> None:
    for name in names:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise Error(f"{folder / name} is a link that leads out of the folder. Remove it, or choose another folder.")


def _refuse_to_replace(folder: Path, files: Mapping[str, bytes]) -> None:
    if differing := [name for name, content in files.items() if _differs(folder / name, content)]:
        more = f" and {len(differing) - 1} more" * (len(differing) > 1)
        raise Error(
            f"this would replace {folder / differing[0]}{more}, so nothing was written. "
            "Choose another folder, or give --overwrite (in Python, overwrite=True)."
        )


def _differs(path: Path, content: bytes) -> bool:
    return os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content)


def _report_path(folder: Path, content: bytes, *, overwrite: bool) -> Path:
    """Return a place for the report that holds no other, such as that of another export."""
    paths = (folder / (f"report-{number}.txt" if number > 1 else _REPORT) for number in count(1))
    return next(path for path in paths if overwrite or not _differs(path, content))


def _write(path: Path, content: bytes) -> None:
    if _differs(path, content) or not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)


def _is_read(variable: str, files: Mapping[str, str]) -> bool:
    return any(f"${{{variable}}}" in text for text in files.values())


def _unused(sections: Sections) -> Iterator[Outcome]:
    for kind in ("input", "output"):
        listed = (entry for service in sections["geoEventServices"] for entry in below(service, f"{kind}s", kind))
        used = {entry.attributes.get("ref") for entry in listed}
        for entry in sections[f"{kind}s"]:
            if entry.attributes.get("name") not in used:
                yield Outcome.of(kind, label_of(entry), failure="no service uses it.")


def _problems(services: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
    """Check each file as it is written, without making a `Service`, which would take over any of that name."""
    for name, path in services.items():
        try:
            make_plan({node.name: node.physical.logical for node in read_service_file(path)[1]})
        except Error as error:
            yield name, str(error)
