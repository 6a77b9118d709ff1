"""A recording: a folder with a header, and a log of all that an input handed to its service."""

import json
from pathlib import Path
from typing import NamedTuple

from geostreamz.events.definition import Definition
from geostreamz.messages import Error
from geostreamz.storage import files
from geostreamz.storage.record_table import definition_from, definition_metadata

VERSION = 1
HEADER = "recording.json"


class RecordingHeader(NamedTuple):
    """The description of what a recording holds."""

    definition: Definition | None
    live: bool
    """Whether its clock was the wall clock."""

    @classmethod
    def read(cls, folder: Path) -> "RecordingHeader":
        """Return the header of the recording in a folder."""
        if not (path := folder / HEADER).is_file():
            raise Error(f"there is no recording in {folder}. An input makes one when it is given record=.")
        try:
            metadata = json.loads(path.read_bytes())
            if metadata["version"] <= VERSION:
                return cls(metadata["definition"] and definition_from(metadata["definition"]), metadata["live"])
        except (ValueError, LookupError, TypeError):
            raise Error(f"{path} is damaged.") from None
        raise Error(
            f"{folder} was recorded by a newer geostreamz, in format {metadata['version']}. Upgrade geostreamz."
        )

    def write(self, folder: Path) -> None:
        """Begin a recording, or give it a new definition."""
        files.make_folder(folder, mode=files.OWNER_ONLY)
        metadata = {
            "version": VERSION,
            "live": self.live,
            "definition": self.definition and definition_metadata(self.definition),
        }
        files.replace(folder / HEADER, json.dumps(metadata, indent=2).encode())


def check_recordable(folder: Path, *, live: bool) -> None:
    """Refuse a place at which recording would spoil something."""
    if (folder / HEADER).exists():
        if RecordingHeader.read(folder).live and not live:
            raise Error(f"record: {folder} holds a recording of a live input. Choose another folder.")
    elif folder.exists() and (not folder.is_dir() or any(child.name != f"{HEADER}.new" for child in folder.iterdir())):
        raise Error(f"record: {folder} is not a recording. Name an empty or a new folder.")
