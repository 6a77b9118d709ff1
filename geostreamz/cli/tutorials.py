"""Copy the tutorials to a folder, and open the first in JupyterLab."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import geostreamz as gs
from geostreamz.cli import terminal


def copy_to(folder: Path) -> Path:
    """Copy the tutorials that the folder lacks, and return the first. A copy that is there may hold edits."""
    tutorials = _tutorials()
    if not tutorials:
        raise gs.Error("the tutorials are missing from this installation. Install geostreamz again.")
    folder.mkdir(parents=True, exist_ok=True)
    for tutorial in tutorials:
        if not (folder / tutorial.name).exists():
            shutil.copyfile(tutorial, folder / tutorial.name)
    return (folder / tutorials[0].name).absolute()


def open_in_lab(notebook: Path, options: Sequence[str]) -> None:
    """Become JupyterLab, showing `notebook`."""
    # Only our own code runs unasked.
    is_ours = _code_of(notebook) == _code_of(_tutorials()[0])
    advice = "" if is_ours else " It has been edited, so choose Run > Run All Cells there yourself."
    terminal.say(f"Opening {notebook}.{advice} Ctrl-C here ends JupyterLab.")
    command = [sys.executable, "-m", "jupyterlab", str(notebook), f"--ServerApp.root_dir={notebook.parent}"]
    # The address that is printed, for when no browser opens by itself, leads to the tutorial too.
    command.append(f"--LabApp.default_url=/lab/tree/{notebook.name}")
    command.append(f"--LabApp.extra_labextensions_path={Path(__file__).parent / 'lab_extensions'}")
    if is_ours:
        settings = {"page_config_data": {"geostreamzDemo": notebook.name}}
        command.append(f"--ServerApp.tornado_settings={settings!r}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    command += options
    if os.name == "nt":  # there, exec would hand the terminal back while JupyterLab still runs
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def _code_of(notebook: Path) -> list[str] | None:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return [
            "".join(cell["source"])
            for cell in json.loads(notebook.read_bytes())["cells"]
            if cell["cell_type"] == "code" and cell["source"]
        ]
    return None


def _tutorials() -> list[Path]:
    checkout = Path(gs.__file__).parent.parent
    if (checkout / "pyproject.toml").exists() and (found := sorted(checkout.glob("notebooks/*.ipynb"))):
        return found
    installed = distribution("geostreamz").files or ()
    return sorted(Path(str(file.locate())) for file in installed if file.suffix == ".ipynb")
