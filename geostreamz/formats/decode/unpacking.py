"""Data sets of several files, and temporary copies of those that are zipped or cannot be read in place."""

import io
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import IO

from geostreamz.formats.decode.files import BLOCK_SIZE, Payload, Readable, opened, suffixes_of
from geostreamz.messages import Error

MOST_UNPACKED_BYTES = 1 << 30
MOST_MEMBERS = 100_000
SHAPEFILE_MEMBERS = (".shp", ".shx", ".dbf", ".prj", ".cpg")


def files_of(path: Path) -> tuple[Path, ...]:
    """Return the files that hold a data set: the file itself, a Shapefile's members, or those in a geodatabase."""
    if path.is_dir():  # ArcGIS leaves locks there while it merely reads
        return tuple(sorted(file for file in path.iterdir() if file.is_file() and file.suffix != ".lock"))
    others = [Path(f"{path}-wal")]
    if path.suffix.lower() == ".shp":
        others = [path.with_suffix(spelt) for suffix in SHAPEFILE_MEMBERS[1:] for spelt in (suffix, suffix.upper())]
    return (path, *(file for file in others if file.exists()))


def version_of(path: Readable) -> object:
    """Return something that changes when a data set does."""
    if isinstance(path, Payload):
        return None
    found = ((file.stat(), file.name.endswith("-wal")) for file in files_of(path))
    # SQLite sets the owner of its log, and so its ctime, whenever the database is merely opened.
    return tuple((own.st_ino, own.st_size, own.st_mtime_ns, is_log or own.st_ctime_ns) for own, is_log in found)


class TemporaryCopy:
    """A data set in a temporary folder, which is removed when nothing refers to this any more."""

    def __init__(self, name: str) -> None:
        folder = Path(tempfile.mkdtemp(prefix="geostreamz-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = folder / name


@contextmanager
def opened_zip(path: Readable) -> Iterator[zipfile.ZipFile]:
    """Open a zip. Whatever is wrong with it is an error that names it."""
    try:
        with opened(path) as source, zipfile.ZipFile(source.stream) as archive:
            if len(archive.filelist) > MOST_MEMBERS:
                raise Error(f"{path.name} holds more than {MOST_MEMBERS:,} files. Unpack the one that is wanted.")
            if any(entry.flag_bits & 1 for entry in archive.filelist):
                raise Error(f"{path.name} has a password. Unpack it first.")
            yield archive
    except NotImplementedError:
        raise Error(f"{path.name} is compressed by a method that is not supported. Unpack it first.") from None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"{path.name} cannot be read as a zip ({error}).") from None


def _entries(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    entries = {PurePosixPath(entry.filename.replace("\\", "/")): entry for entry in archive.filelist}
    return {
        name: entry
        for name, entry in entries.items()
        if not entry.is_dir() and not any(part == "__MACOSX" or part.startswith(".") for part in name.parts)
    }


def data_sets_in(path: Readable) -> list[PurePosixPath]:
    """Return the names of the files in a zip. A geodatabase counts as one."""
    with opened_zip(path) as archive:
        names = list(_entries(archive))
    return list(dict.fromkeys(name.parent if name.parent.suffix.lower() == ".gdb" else name for name in names))


def unzipped(path: Readable, member: PurePosixPath) -> TemporaryCopy:
    """Return one of the `data_sets_in` a zip. The last two are kept, since a source is read several times."""
    return (_unzipped.__wrapped__ if isinstance(path, Payload) else _unzipped)(path, version_of(path), member)


@lru_cache(maxsize=2)
def _unzipped(path: Readable, version: object, member: PurePosixPath) -> TemporaryCopy:
    beside = SHAPEFILE_MEMBERS if member.suffix.lower() == ".shp" else ()
    own = _plain_name(member.name)
    with opened_zip(path) as archive:
        wanted = {}
        for name, entry in _entries(archive).items():
            if member in (name, name.parent):
                wanted[own if name == member else f"{own}/{_plain_name(name.name)}"] = entry
            elif (
                str(name.with_suffix("")).lower() == str(member.with_suffix("")).lower()
                and name.suffix.lower() in beside
            ):
                wanted[str(PurePosixPath(own).with_suffix(name.suffix.lower()))] = entry
        # zipfile gives no more of a member than the size that the archive states.
        if sum(entry.file_size for entry in wanted.values()) > MOST_UNPACKED_BYTES:
            raise _too_large(path)
        return _copy(own, {name: partial(archive.open, entry) for name, entry in wanted.items()})


def plain_copy(path: Readable, suffix: str) -> TemporaryCopy:
    """Return a data set unpacked, under a name that has this suffix and no odd characters."""
    name = _plain_name(Path(path.name.removesuffix(".gz")).stem) + suffix
    if isinstance(path, Path) and (path.is_dir() or path.suffix.lower() == ".shp"):
        names = {
            f"{name}/{file.name}" if path.is_dir() else str(Path(name).with_suffix(file.suffix.lower())): file
            for file in files_of(path)
        }
        return _copy(name, {target: partial(io.FileIO, file) for target, file in names.items()})
    copy = TemporaryCopy(name)
    with opened(path) as source, copy.path.open("wb") as file:
        while block := source.stream.read(BLOCK_SIZE):
            file.write(block)
            if suffixes_of(path)[1] and file.tell() > MOST_UNPACKED_BYTES:
                raise _too_large(path)
    return copy


def _copy(name: str, sources: Mapping[str, Callable[[], AbstractContextManager[IO[bytes]]]]) -> TemporaryCopy:
    copy = TemporaryCopy(name)
    for target, open_source in sources.items():
        (path := copy.path.parent / target).parent.mkdir(exist_ok=True)
        with open_source() as source, path.open("wb") as file:
            shutil.copyfileobj(source, file)
    return copy


def _plain_name(name: str) -> str:
    stem, suffix = PurePosixPath(name).stem, PurePosixPath(name).suffix.lower()
    return "".join(letter if letter.isalnum() or letter in "._- " else "_" for letter in stem[:100] + suffix)


def _too_large(path: Readable) -> Error:
    return Error(f"{path.name} unpacks to more than {MOST_UNPACKED_BYTES / 2**30:.0f} GB. Unpack it first.")
