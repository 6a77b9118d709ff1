"""Whether a GeofenceEditor's fences are saved, their draft, and the files that they are read from and saved to."""

from pathlib import Path
from typing import Any

import geostreamz as gs
from geostreamz.extension import FenceFile, cells
from geostreamz_widgets.shared import texts
from geostreamz_widgets.shared.draft_files import DraftFiles


class FenceSaving:
    """The saving of one collection. Its panel calls it under a lock."""

    def __init__(self, fences: gs.Geofences, *, keeps_draft: bool) -> None:
        self.fences = fences
        self._saved = self._drafted = fences.current()
        self._is_edited = False
        self.path = fences.source.path.as_given() if isinstance(fences.source, FenceFile) else ""
        """The file to offer to save to."""
        self._seen = _last_change(Path(self.path))
        key = f"fences {self.path or f'{fences.label} {cells.running_cell()}'}"
        self.drafts = DraftFiles(key, ".gpkg") if keeps_draft else None

    @property
    def is_unsaved(self) -> bool:
        """Whether they have been edited here, and are in no file as they are now."""
        return self._is_edited and self.fences.current() is not self._saved and not self.fences.origin

    def edited(self) -> None:
        """Note that the editor has changed them."""
        self._is_edited = True
        self.keep_draft()

    def keep_draft(self) -> None:
        """Bring the draft up to date."""
        version = self.fences.current()
        if self.drafts and not self.is_unsaved:
            self.drafts.discard()
        elif self.drafts and version is not self._drafted:
            self.drafts.write(gs.Geofences(version).save)
        self._drafted = version

    def save(self, path: str, *, replace: bool) -> dict[str, Any]:
        """Save them, unless that needs a question. Return the answer for static/fence_files.js."""
        if not path:
            raise gs.Error("give the file a name, such as fences.gpkg.")
        file, fences = Path(path).expanduser().absolute(), self.fences
        if "${" in path:  # it would name another file than the one that is checked here
            raise gs.Error("write the path out, without ${...}.")
        is_own = bool(self.path) and file == Path(self.path).expanduser().absolute()
        if file.exists() and not replace and not (is_own and _last_change(file) == self._seen):
            return {
                "problem": f"{path} has been changed by another program." if is_own else f"{path} exists already.",
                "exists": path,
            }
        with fences.editing():
            fences.save(file)
            is_written_back = (
                isinstance(fences.origin, FenceFile) and fences.origin.path.path.resolve() == file.resolve()
            )
            if not is_written_back and file.suffix.lower() == ".gpkg" and len(fences):
                # It keeps everything, so the Python can just read it.
                fences.origin = gs.Geofences.read(file, name="name", category="category").origin
        self._saved, self.path, self._seen = fences.current(), path, _last_change(file)
        self.keep_draft()
        outlines = " Its circles are saved as their outlines." * bool(is_written_back and any(self._saved.circles))
        return {"done": f"Saved {texts.counted(len(fences), 'fence')} to {path}.{outlines}"}


def read(path: Any, **options: str) -> gs.Geofences:
    """Read a file of fences. A column called category, which a saved file has, gives the categories."""
    fences = gs.Geofences.read(path, **options)
    if "category" not in options and "category" in fences.current().attribute_names:
        return gs.Geofences.read(path, **options, category="category")
    return fences


def columns_of(path: str, layer: str = "") -> list[str]:
    """Return the columns of a file of fences, or none if it cannot be read or is on another system."""
    try:
        file = FenceFile.model_validate({"path": path, "layer": layer or None})
        return [] if file.is_remote else file.column_names()
    except (gs.Error, OSError):
        return []


def _last_change(file: Path) -> tuple[int, int] | None:
    return (
        (status.st_mtime_ns, status.st_size)
        if (file := file.expanduser()).is_file() and (status := file.stat())
        else None
    )
