"""Work that has not been saved, kept beside the notebook so that it outlasts the kernel."""

import hashlib
import re
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from geostreamz_widgets.shared import texts

FOLDER = ".geostreamz-drafts"


class DraftFiles:
    """The drafts of one piece of work: the present one, and earlier ones that nobody has restored or discarded."""

    def __init__(self, key: str, suffix: str) -> None:
        words = re.sub(r"[^\w-]+", "_", key, flags=re.ASCII)[-40:]
        self.present = Path(FOLDER, f"{words}-{hashlib.sha256(key.encode()).hexdigest()[:8]}{suffix}").absolute()
        self.is_own = False
        """Whether the present draft is of what the widget shows. If not, the next `write` sets it aside."""
        self.trouble = ""
        """Why the last draft could not be kept."""

    @property
    def offered(self) -> Path | None:
        """The newest draft of other work than the widget shows."""
        if not self.is_own and self.present.is_file():
            return self.present
        return max(self.present.parent.glob(f"{self.present.stem}.*{self.present.suffix}"), default=None)

    @property
    def offer(self) -> str:
        """When that draft was kept; empty if there is none."""
        return texts.as_text(datetime.fromtimestamp(draft.stat().st_mtime, UTC)) if (draft := self.offered) else ""

    def write(self, write: Callable[[Path], object]) -> None:
        """Have `write` make the present draft. Only its owner may read the folder, and git passes it by."""
        folder = self.present.parent
        try:
            if not folder.exists():
                folder.mkdir(mode=0o700)
                (folder / ".gitignore").write_text("*\n")
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                write(new := Path(scratch, self.present.name))
                if not self.is_own and self.present.exists():
                    self.present.rename(self.present.with_stem(f"{self.present.stem}.{time.time_ns()}"))
                new.replace(self.present)
            self.is_own, self.trouble = True, ""
        except Exception as error:  # noqa: BLE001 - the work goes on, and the widget says that it is at risk
            self.trouble = f"No draft can be kept, so save your work. {texts.reason(error)}"

    def restore(self, read: Callable[[Path], object]) -> None:
        """Have `read` take in the draft that is offered, which then is the present one. The one before is set aside."""
        if draft := self.offered:
            read(draft)
            if draft != self.present:
                self.is_own = False
                self.write(draft.rename)
            self.is_own = True

    def decline(self) -> None:
        """Discard the draft that is offered."""
        if draft := self.offered:
            draft.unlink()

    def discard(self) -> None:
        """Discard the present draft, since its work is saved."""
        if self.is_own:
            self.present.unlink(missing_ok=True)
