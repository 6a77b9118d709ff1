"""Print constraints that pin each of the project's requirements, and those of its extras, to its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = [needed for extra, needed in project["optional-dependencies"].items() if extra not in ("test", "lint")]
for requirement in [*project["dependencies"], *(requirement for needed in extras for requirement in needed)]:
    if bound := re.fullmatch(r"([\w.-]+)(?:\[\w+])?>=([\d.]+)(?:,.*)?", requirement):
        print(f"{bound[1]}=={bound[2]}")
