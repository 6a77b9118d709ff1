"""Copies of remote files in a temporary folder, since formats read local ones."""

import contextlib
import filecmp
import os
import re
import shutil
import tempfile
import threading
import weakref
from functools import cache
from pathlib import Path

import filelock

from geostreamz.connectors.remote.s3 import S3Store
from geostreamz.connectors.remote.store import MissingFileError, Store
from geostreamz.connectors.remote.web import WebStore
from geostreamz.locations import DOWNLOADERS
from geostreamz.messages import Error

MOST_BYTES_KEPT = 1 << 30
_MOST_KEPT = 1_000
_PREFIX = "geostreamz-downloads-"
_LONGEST_NAME = 60
_SHAPEFILE = {".shx": True, ".dbf": True, ".prj": False, ".cpg": False}  # and whether each is needed
_kept: dict[str, "Download"] = {}  # by URL, the last one used last
_lock = threading.Lock()


class Download(type(Path())):  # type: ignore[misc]
    """The path of a copy, which is removed once nothing refers to this object."""

    tags: dict[str, str | None]
    """The tag of each file in its folder, by name."""
    size: int


def store_of(url: str) -> Store:
    """Return the store of an http, https or s3 URL."""
    return S3Store(url) if url.lower().startswith("s3:") else WebStore(url)


def download(url: str, afresh: bool) -> Path:
    """Return a copy of a file: the same one for as long as the file stays the same.

    A file that has no tag can be compared only by fetching it again. That is left out unless `afresh`.
    """
    old = _kept.get(url)
    if old and not old.exists():  # systems clear their temporary folders
        old = None
    copy = old if old and not afresh and None in old.tags.values() else _fetch(store_of(url), old)
    with _lock:
        _kept.pop(url, None)
        _kept[url] = copy
        size = sum(other.size for other in _kept.values())
        while len(_kept) > _MOST_KEPT or (size > MOST_BYTES_KEPT and len(_kept) > 1):
            size -= _kept.pop(next(iter(_kept))).size
    return copy


def _fetch(store: Store, old: Download | None) -> Download:
    name = re.sub(r"[^\w .+=,()-]", "_", store.name)[-_LONGEST_NAME:].lstrip(".") or "download"
    _own_folder().mkdir(mode=0o700, exist_ok=True)
    new = Download(tempfile.mkdtemp(dir=_own_folder()), name)
    folder, known = Path(new).parent, old.tags if old else {}
    remove = weakref.finalize(new, shutil.rmtree, folder, ignore_errors=True)
    try:
        new.tags = {name: store.download(folder / name, known.get(name))}
        if new.suffix.lower() == ".shp":
            new.tags |= _fetch_sidecars(store, Path(new), known)
        if old and _is_same(old, new):
            old.tags = new.tags
            return old
        for unchanged in (file for file in new.tags if not (folder / file).exists()):
            shutil.copyfile(Path(old or "").with_name(unchanged), folder / unchanged)
    except BaseException:
        remove()
        raise
    new.size = sum(file.stat().st_size for file in folder.iterdir())
    return new


def _is_same(old: Download, new: Download) -> bool:
    """The new copy lacks the files that their tags show to be unchanged."""
    fetched = Path(new).parent.iterdir()
    return old.tags.keys() == new.tags.keys() and all(
        filecmp.cmp(file, Path(old).with_name(file.name), shallow=False) for file in fetched
    )


def _fetch_sidecars(store: Store, shapes: Path, known: dict[str, str | None]) -> dict[str, str | None]:
    tags = {}
    for suffix, is_needed in _SHAPEFILE.items():
        file = shapes.with_suffix(suffix.upper() if shapes.suffix.isupper() else suffix)
        try:
            tags[file.name] = store.beside(store.name[:-4] + file.suffix).download(file, known.get(file.name))
        except MissingFileError as error:
            file.unlink(missing_ok=True)
            if is_needed:
                raise Error(f"its {suffix} file cannot be had: {error} Put it beside the .shp, or zip them.") from None
    return tags


@cache
def _own_folder() -> Path:
    """Return this process's folder of copies, and remove those of processes that were killed."""
    for held in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/held"):
        with contextlib.suppress(OSError), filelock.FileLock(held.with_name("lock"), timeout=0):
            shutil.rmtree(held.parent, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    (lock := filelock.FileLock(folder / "lock", thread_local=False)).acquire()
    (folder / "held").touch()
    weakref.finalize(Download, _remove_own, folder, lock, os.getpid())  # at exit
    return folder


def _remove_own(folder: Path, lock: filelock.BaseFileLock, process: int) -> None:
    if os.getpid() == process:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


DOWNLOADERS["url"] = download
