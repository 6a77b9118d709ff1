"""Write a service file."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import shapely
from pydantic import SecretStr

from geostreamz.contracts.description import Description, LogicalNode
from geostreamz.contracts.input import Input
from geostreamz.contracts.python_objects import FrameOption, FunctionName
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats import Parquet
from geostreamz.formats.frames import parse_frame
from geostreamz.formats.inference import infer_definition
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.options import Options, chosen
from geostreamz.resources.fence_sources import FenceSource
from geostreamz.service.files.loading import KINDS, VERSION
from geostreamz.service.files.python_code import function_to_module
from geostreamz.service.files.references import importable_name, imported_by, own_modules, secret_name, written_location
from geostreamz.service.files.yaml_file import to_yaml
from geostreamz.service.model.element_types import model_for, type_names
from geostreamz.service.model.forms import plain_value
from geostreamz.service.model.numbering import numbered

_SECTION = re.compile(rb"""\b(inputs|outputs)["']?\s*:""")


def write_service_file(path: Path, name: str, description: Description, *, overwrite: bool) -> None:
    """Write the file, and those that go beside it. If any element cannot be saved, nothing is written."""
    if not description:
        raise Error("there is nothing to save: the service has no elements.")
    path = path.expanduser().absolute()
    replaced = path.read_bytes() if path.is_file() and not overwrite else b""
    if replaced.strip() and not _SECTION.search(replaced):
        raise Error(f"{path} exists, and is no service file. Choose another path, or set 'overwrite' to replace it.")
    dry_run = _ServiceFileWriter(path, in_use=set(), overwrite=overwrite)
    dry_run.sections(description)
    writer = _ServiceFileWriter(path, in_use=dry_run.named_files, overwrite=overwrite)
    sections = writer.sections(description)
    document = {"version": VERSION, "name": name, "definitions": writer.definitions, "geofences": writer.fences}
    text = to_yaml({key: value for key, value in (document | sections).items() if value})
    with about(f"{path.name} cannot be saved"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            for file, write in writer.beside.items():
                write(Path(folder, file))
            Path(folder, path.name).write_text(text, encoding="utf-8")
            for file in [*writer.beside, path.name]:
                Path(folder, file).replace(path.parent / file)


class _ServiceFileWriter:
    """The writer of one document, which collects its definitions, its fences and the files to put beside it."""

    def __init__(self, path: Path, *, in_use: set[str], overwrite: bool) -> None:
        self.named_files: set[str] = set()
        self._in_use, self._overwrite = in_use, overwrite
        self.definitions: dict[str, Any] = {}
        self.fences: dict[str, Any] = {}
        self.beside: dict[str, Callable[[Path], object]] = {}
        self._path = path
        self._fence_names: dict[int, str] = {}

    def sections(self, description: Description) -> dict[str, Any]:
        sections: dict[str, Any] = {f"{kind}s": {} for kind in KINDS}
        for logical in description.values():
            with about(f"{logical.kind} {logical.name} cannot be saved"):
                sections[f"{logical.kind}s"][logical.name] = self._entry(logical)
        return sections

    def _entry(self, logical: LogicalNode) -> dict[str, Any]:
        element = logical.element
        if element.type not in type_names(logical.kind) or model_for(logical.kind, element.type) is not type(element):
            raise Error(f"a file cannot name its type. Install it behind the entry point geostreamz.{logical.kind}s.")
        if logical.kind != "input" and not any(logical.links):
            raise Error("nothing is connected to it.")
        entry: dict[str, Any] = {"type": element.type}
        sources = {
            port: str(links[0]) if len(links) == 1 else list(map(str, links)) for port, links in logical.sources.items()
        }
        if sources:
            entry["from"] = sources if len(sources) > 1 else next(iter(sources.values()))
        entry |= self._options(element, logical)
        if isinstance(logical.definition, CombinedDefinition):
            entry["definition"] = [self._definition(member, keep_name=True) for member in logical.definition.members]
        elif logical.definition:
            format = element.own_format if isinstance(element, Input) else None
            entry["definition"] = self._definition(
                logical.definition, keep_name=bool(format and format.names_definitions)
            )
        return entry

    def _options(self, options: Options, logical: LogicalNode) -> dict[str, Any]:
        plain = {}
        for name, value in chosen(options).items():
            with about(name):
                plain[name] = self._value(value, logical)
        return plain

    def _value(self, value: Any, logical: LogicalNode) -> Any:
        if isinstance(value, FunctionName) and value.folder.resolve() != self._path.parent.resolve():
            self._copy_modules(own_modules([value.module], value.folder))
        match value:
            case None | int() | float() | str() | timedelta() | Field() | FunctionName() | shapely.Geometry():
                return plain_value(value)
            case Definition():
                return self._definition(value)
            case Options():
                plain = self._options(value, logical)
                return plain["type"] if list(plain) == ["type"] else plain
            case Geofences():
                return self._geofences(value, logical)
            case FrameOption() if logical.kind == "step":
                return self._beside(logical.name, ".parquet", _table_writer(value))
            case Location():
                self.named_files.add(value.identity)
                return written_location(value, self._path.parent)
            case SecretStr():
                return secret_name(value)
            case Mapping():
                return {key: self._value(item, logical) for key, item in value.items()}
            case tuple() | list():
                return [self._value(item, logical) for item in value]
        if callable(value):
            if not (name := importable_name(value) or ""):
                return self._module_for(value, logical)
            self._copy_modules(own_modules([name.partition(":")[0]]))
            return name
        kind = "DataFrame" if isinstance(value, FrameOption) else type(value).__name__
        raise Error(f"it is a {kind} that exists only in this Python process. Use a file in its place.")

    def _definition(self, definition: Definition, *, keep_name: bool = False) -> str:
        """Return its key in the file. `keep_name` is for one that records name, should the key get a number."""
        for name in numbered(definition.name):
            plain = ({"name": definition.name} if keep_name and name != definition.name else {}) | definition.to_plain()
            # The order of fields matters, and == on dicts ignores it.
            if repr(self.definitions.setdefault(name, plain)) == repr(plain):
                break
        return name

    def _geofences(self, fences: Geofences, logical: LogicalNode) -> str:
        if id(fences) not in self._fence_names:
            name = next(name for name in numbered(fences.label) if name not in self.fences)
            self._fence_names[id(fences)] = name
            if isinstance(fences.origin, FenceSource):
                self.fences[name] = self._options(fences.origin, logical)
            else:
                file = self._beside(name, ".gpkg", fences.save)
                self.fences[name] = {"path": file, "name": "name", "category": "category"}
        return self._fence_names[id(fences)]

    def _copy_modules(self, files: list[Path]) -> None:
        for file in files:
            copy = self._path.parent / file.name
            if copy.exists() and copy.read_bytes() == file.read_bytes():
                continue
            if copy.exists() and not self._overwrite:
                raise Error(f"{copy} differs from {file}, which it needs. Set 'overwrite' to replace it.")
            self.beside[file.name] = partial(shutil.copyfile, file)

    def _module_for(self, function: Any, logical: LogicalNode) -> str:
        """Put a function that no other process could import in a module of its own, and return its name there."""
        name, text = function_to_module(function)
        self._copy_modules(own_modules(imported_by(text)))
        # Python keeps a module that it has imported, so another text needs another name.
        words = re.sub(r"\W+", "_", f"{self._path.stem}_{logical.name}", flags=re.ASCII)
        for module in numbered(f"{words}_{hashlib.sha256(text.encode()).hexdigest()[:6]}"):
            file = self._path.parent / f"{module}.py"
            if not file.exists() or file.read_text("utf-8", "replace") == text:
                break
        self.beside[file.name] = partial(Path.write_text, data=text, encoding="utf-8")
        return f"{module}:{name}"

    def _is_free(self, name: str) -> bool:
        """Tell whether nothing reads a file, and it is new or was written by the save that this one replaces."""
        file = self._path.parent / name
        if name in self.beside or str(file.resolve()) in self._in_use:
            return False
        return not file.exists() or (self._path.is_file() and name.encode() in self._path.read_bytes())

    def _beside(self, name: str, suffix: str, write: Callable[[Path], None]) -> str:
        stem = self._path.stem + "." + re.sub(r"[^\w-]", "_", name)
        file = next(candidate + suffix for candidate in numbered(stem) if self._is_free(candidate + suffix))
        self.beside[file] = write
        return file


def _table_writer(table: FrameOption) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        with path.open("wb") as file:
            encoder = Parquet().encoder(definition, file)
            encoder.write(parsed.data)
            encoder.close()

    definition = infer_definition(table.frame)
    parsed = parse_frame(table.frame, definition)
    for refused in parsed.refused:
        raise Error(f"row {refused.position}: {refused.reason}")
    return write
