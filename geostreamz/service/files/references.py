"""How a service file or a script refers to what it does not hold: a function, a place or a secret."""

import ast
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from geostreamz.contracts.secrets import holds_a_secret, names_a_secret
from geostreamz.locations import VARIABLE, Location
from geostreamz.messages import Error


def importable_name(function: Any) -> str | None:
    """Return ``module:name`` for a function or a class that another process can import."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "")
    found: Any = sys.modules.get(module or "") if module != "__main__" else None
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}:{name}" if found == function else None


def own_modules(names: Iterable[str], folder: Path | None = None) -> list[Path]:
    """Return the files of those modules that lie in a folder, and of all such that they use. None may hold a secret.

    Unless set, the folder is that of the notebook or the script.
    """
    folders, files, waiting = [folder] if folder else [Path.cwd(), Path(sys.path[0])], list[Path](), list(names)
    for name in waiting:
        file = next((file for place in folders if (file := place.resolve() / f"{name}.py").is_file()), None)
        if file and file not in files:
            files.append(file)
            source = file.read_text("utf-8", "replace")
            for key in _literal_secrets(source):
                raise Error(f"{key} in {file.name} looks like a secret. Have it read from the environment.")
            waiting += imported_by(source)
    return files


def _literal_secrets(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=value)
            ):
                text = value.value if isinstance(value, ast.Constant) else None
                if isinstance(text, str) and text and (names_a_secret(name) or holds_a_secret(text)):
                    yield name


def imported_by(source: str) -> list[str]:
    """Return the modules that some Python imports."""
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    return [getattr(node, "module", None) or alias.name for node in imports for alias in node.names]


def written_location(location: Location, folder: Path) -> str:
    """Return how a file in `folder` spells a location."""
    if holds_a_secret(location.text):
        raise Error("its URL holds a secret. Put that in an environment variable, and give ${NAME} in its place.")
    return location.written_from(folder)


def secret_name(value: Any) -> str | None:
    """Return the ``${NAME}`` that a secret stands for, or None for what is no secret."""
    if not isinstance(value, SecretStr):
        return None
    if not VARIABLE.fullmatch(value.get_secret_value()):
        raise Error("it is a secret. Put it in an environment variable, and give ${NAME} in its place.")
    return value.get_secret_value()
