"""A state folder: its lock, its one checkpoint, and the last moment at which its service was alive."""

import contextlib
import json
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock

from geostreamz.messages import Error
from geostreamz.storage import files
from geostreamz.storage.blobs import Blob, BlobStore

VERSION = 2
_LOCK = "geostreamz.lock"
RUN_LOCK = "run.lock"
"""Held by ``geostreamz run`` for as long as it lives, whether or not its service is running."""
_BLOB = "$parcel"
_MOST_RESERVE = 64 << 20


class InUseError(Error):
    """The error for a folder that another copy of the service has."""


def lock(path: Path, name: str = _LOCK) -> filelock.BaseFileLock:
    """Take a state folder, making it if need be. The system lets go of the lock when the process dies."""
    if path.exists() and not (path / _LOCK).exists() and not (path / "checkpoint.json").exists():
        ours = ("lost+found", _LOCK, RUN_LOCK, "data", "journals")
        foreign = [child.name for child in path.iterdir() if child.name not in ours]
        if foreign or any(path.glob("data/*")):
            raise Error(f"{path} holds other files, so it is no state folder. Name an empty or a new folder.")
    files.make_folder(path, mode=files.OWNER_ONLY)
    held = filelock.FileLock(path / name, thread_local=False)
    try:
        held.acquire(blocking=False)
    except filelock.Timeout:
        raise InUseError(
            f"the state folder {path} is in use by a running service. Stop that first, or wait for it with --standby."
        ) from None
    return held


def has_state(path: Path) -> bool:
    """Tell whether a run has kept anything in a folder."""
    return (path / "checkpoint.json").exists() or any(path.glob("journals/*/*"))


def clear(path: Path, service: str) -> None:
    """Remove all that a service has kept in its state folder. Other files stay."""
    if not has_state(path):
        return
    with contextlib.ExitStack() as exits:
        exits.callback(lock(path).release)
        with contextlib.suppress(OSError, json.JSONDecodeError, UnicodeError, LookupError, TypeError):  # it is damaged
            check_service(path, json.loads((path / "checkpoint.json").read_bytes())["content"], service)
        for name in ("journals", "versions"):  # first, since they would be replayed without the checkpoint
            shutil.rmtree(path / name, ignore_errors=True)
        for file in (path / "checkpoint.json", path / "alive", *path.glob("opened-*.json"), *path.glob("data/*")):
            file.unlink(missing_ok=True)


def check_service(path: Path, checkpoint: Mapping[str, Any], service: str) -> None:
    """Refuse the folder of another service."""
    if checkpoint.get("service", service) != service:
        raise Error(f"{path} holds the state of the service {checkpoint['service']}. Give each its own.")


class StateFolder:
    """A state folder. Opening one locks it and checks its checkpoint, and nothing changes unless that is sound."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.blobs = BlobStore(path / "data")
        self._lock = lock(path)
        self._held: dict[str, Blob] = {}
        try:
            self.saved: dict[str, Any] = self._load()
            """What the last run committed, or nothing."""
            files.make_folder(path / "data", mode=files.OWNER_ONLY)
            self.blobs.sweep(self._held)
            (path / "alive").touch()
            self._alive = (path / "alive").open("r+b", buffering=0)
        except BaseException:
            self.blobs.close()
            self._lock.release()
            raise
        self.last_alive = int.from_bytes(self._alive.read(8), "little")
        """When the last run was last known to work, in microseconds."""

    def note_alive(self, stamp: int) -> None:
        """Record that the clock may have reached this time. It outlasts the process, if not a power cut."""
        try:
            self._alive.seek(0)
            self._alive.write(stamp.to_bytes(8, "little"))
        except OSError:
            pass  # on a full disk, the journal's last entry stands for it

    def is_nearly_full(self) -> bool:
        """Tell whether the rest of the disk must be left to checkpoints, without which no room is ever freed."""
        disk = shutil.disk_usage(self.path)
        return disk.free < min(_MOST_RESERVE, disk.total // 10)

    def commit(self, content: dict[str, Any]) -> None:
        """Replace the checkpoint, whole or not at all. `content` is JSON, with blobs anywhere in it."""
        held = {}

        def stored(blob: Blob) -> dict[str, str]:
            held[name := self.blobs.store(blob, durably=True)] = blob
            return {_BLOB: name}

        plain = json.loads(json.dumps(content, default=stored))
        files.sync(self.path / "data")
        whole = {"version": VERSION, "checksum": _checksum(plain), "content": plain}
        self._held |= held  # if it fails on the way, either may be the one on the disk
        files.replace(self.path / "checkpoint.json", json.dumps(whole).encode())
        self._held = held

    def close(self) -> None:
        """Let another run have it."""
        self.blobs.close()
        self._alive.close()
        self._lock.release()

    def _load(self) -> dict[str, Any]:
        path = self.path / "checkpoint.json"
        if not path.exists():
            return {}
        advice = f"The folder is left as it is. Restore it from a copy, or move {self.path} away to begin afresh."
        try:
            whole = json.loads(path.read_bytes())
            newer = whole["version"] > VERSION
            sound = newer or whole["checksum"] == _checksum(whole["content"])
        except (ValueError, LookupError, TypeError):
            newer = sound = False
        if newer:
            raise Error(
                f"{path} was written by a newer geostreamz, in format {whole['version']}; this one reads {VERSION}. "
                "It is left as it is. Upgrade geostreamz."
            )
        if not sound:
            raise Error(f"the checkpoint {path} is damaged. {advice}")
        try:
            content: dict[str, Any] = json.loads(json.dumps(whole["content"]), object_hook=self._with_blob)
        except Error as error:
            raise Error(f"the checkpoint is damaged: {error} {advice}") from None
        return content

    def _with_blob(self, value: dict[str, Any]) -> Any:
        if list(value) != [_BLOB]:
            return value
        if (name := value[_BLOB]) not in self._held:
            self._held[name] = self.blobs.find(name)
        return self._held[name]


def _checksum(content: Any) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
