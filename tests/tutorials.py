"""Run a tutorial in a kernel of its own."""

import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import geostreamz as gs
import geostreamz_widgets as gw

ROOT = Path(__file__).parent.parent
TUTORIALS = sorted(ROOT.glob("notebooks/*.ipynb"))


def run_twice(tutorial, folder, then):
    """Run all cells, all again, and `then` some code. Return those cells, with their outputs. An error is raised."""
    notebook, again = nbformat.read(tutorial, 4), nbformat.read(tutorial, 4)
    notebook.cells = [cell for cell in notebook.cells + again.cells if cell.cell_type == "code"]
    notebook.cells.append(nbformat.v4.new_code_cell(then))
    environment = os.environ | {
        # So that the kernel imports the same packages as the tests.
        "PYTHONPATH": os.pathsep.join(str(Path(package.__file__).parent.parent) for package in (gs, gw)),
        "IPYTHONDIR": str(folder / ".ipython"),
    }
    NotebookClient(notebook, timeout=120, store_widget_state=False).execute(cwd=str(folder), env=environment)
    return notebook.cells
