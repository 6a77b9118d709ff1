"""Write a service, or any of its parts, as the Python that rebuilds it."""

import ast
import inspect
import keyword
import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
import shapely

from geostreamz import formats, inputs, outputs, steps
from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.connectors.sql.query import SqlQuery
from geostreamz.contracts.description import Description, Link, LogicalNode
from geostreamz.contracts.input import StoredInput
from geostreamz.contracts.python_objects import FrameOption, FunctionName
from geostreamz.contracts.secrets import holds_a_secret, names_a_secret
from geostreamz.contracts.step import Step
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.distances import Metres
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.options import Options, chosen
from geostreamz.resources.fence_sources import FenceSource
from geostreamz.resources.networks import Network
from geostreamz.resources.remote_tables import RemoteFile
from geostreamz.service.files.function_source import changed_names, enclosed, globals_used, source_of, submodules_used
from geostreamz.service.files.references import importable_name, secret_name, written_location
from geostreamz.service.model.forms import plain_value
from geostreamz.service.model.numbering import numbered

_WIDTH = 100
_MOST_ROWS = 1_000
_AT_TOP_LEVEL: dict[type, str] = {FeatureLayer: "gs.FeatureLayer", SqlQuery: "gs.Sql", Network: "gs.Network"}
_TAKEN = frozenset({"functools", "gs", "pd", "re", "shapely", "streamz", "sys"})


def to_python(value: Any) -> str:
    """Return the Python that rebuilds a definition, some geofences, or an input, step or output.

    Examples
    --------
    >>> print(to_python(Definition("bus", fields={"id": "string"}, track_id="id")))
    import geostreamz as gs
    <BLANKLINE>
    bus = gs.Definition("bus", fields={"id": "string"}, track_id="id")
    """
    script = _Script()
    code = script.code(value)
    if not isinstance(value, Definition | Geofences):
        script.assign(getattr(value, "type", "value"), code)
    return script.text()


def function_to_module(function: Any) -> tuple[str, str]:
    """Return the name that a function has in a module of its own, and the text of that, with all that it uses."""
    names = _Script()
    names.code(function)
    for changed in names.changed:
        raise Error(
            f"it changes {changed}, which would be saved with all that it holds by now. To remember events, use a step "
            "such as deduplicate, or write one. Or move the function to a .py file, and import it."
        )
    script = _Script(names.fixed)
    name = code if (code := script.code(function)).isidentifier() else script.assign("function", code)
    return name, script.text() + "\n"


def service_to_python(name: str, description: Description) -> str:
    """Return a script that builds a service and runs it."""
    # A function keeps its name and those that it uses, so a first pass finds the names that flows must avoid.
    return _script_of(name, description, _script_of(name, description, set()).fixed.keys()).text()


def _script_of(name: str, description: Description, avoid: Iterable[str]) -> "_Script":
    script = _Script(avoid)
    service = script.assign(name, f"gs.Service({_literal(name)})")
    flows: dict[str, str] = {}
    for logical in description.values():
        with about(f"{logical.kind} {logical.name} cannot be written as Python"):
            code = script.element(logical, service, flows)
        if logical.kind == "output" and not hasattr(logical.element, "to_pandas"):
            script.lines.append(code)
        else:
            flows[logical.name] = script.assign(logical.name, code)
    inputs = [logical.element for logical in description.values() if logical.kind == "input"]
    if any(logical.kind == "output" for logical in description.values()):
        ends = all(isinstance(source, StoredInput) and not source.endless for source in inputs)
        script.lines += ["", f"{service}.{'run' if ends else 'start'}()"]
    return script


class _Script:
    """A script that is being written, with its imports and the names that it has taken."""

    def __init__(self, avoid: Iterable[str] = ()) -> None:
        self.fixed: dict[str, Any] = {}
        """The names that functions written out here have or use, with what each stands for."""
        self.changed: list[str] = []
        """Those of them whose values the functions change."""
        self.lines: list[str] = []
        self._imports = {"import geostreamz as gs"}
        self._taken = {*_TAKEN, *avoid}
        self._aliases: dict[tuple[str, str], str] = {}
        self._variables: dict[int, str] = {}
        self._writing: set[FunctionType] = set()

    def text(self) -> str:
        return "\n".join([*sorted(self._imports, key=lambda line: (line.startswith("from"), line)), "", *self.lines])

    def assign(self, hint: str, code: str) -> str:
        word = re.sub(r"\W+", "_", hint, flags=re.ASCII).strip("_")
        word = word if word.isidentifier() and not keyword.iskeyword(word) else f"the_{word or 'value'}"
        variable = self._free(word)
        self.lines.append(f"{variable} = {code}")
        return variable

    def element(self, logical: LogicalNode, service: str, flows: Mapping[str, str]) -> str:
        element, name = logical.element, f"name={_literal(logical.name)}"
        if logical.kind == "input":
            definition = [self.code(logical.definition)] if logical.definition else []
            return _call(f"{service}.input", [self.code(element), *definition, name])
        ports = {port: _merged(links, flows) for port, links in logical.sources.items() if links}
        if not ports:
            raise Error("nothing is connected to it.")
        if not isinstance(element, Step):
            return _call(f"{next(iter(ports.values()))}.output", [self.code(element), name])
        flow = ports.pop(element.input_ports[0], None) or ""
        if element.type != "merge" and not ports and getattr(steps, type(element).__name__, None) is type(element):
            return _call(f"{flow}.{element.type}", [*self._arguments(element), name])
        return _call(f"{flow}.step", [self.code(element), name, *(f"{port}={code}" for port, code in ports.items())])

    def code(self, value: Any) -> str:
        """Return an expression for a value, after any statements that it needs."""
        if id(value) in self._variables:
            return self._variables[id(value)]
        match value:
            case CombinedDefinition():
                return f"[{', '.join(map(self.code, value.members))}]"
            case Definition():
                plain = [f"{key}={self.code(item)}" for key, item in value.to_plain().items()]
                variable = self.assign(value.name, _call("gs.Definition", [_literal(value.name), *plain]))
            case Geofences():
                variable = self._geofences(value)
            case FrameOption():
                variable = self.assign("table", self._frame(value.frame))
            case _ if type(value).__module__.startswith("streamz."):
                self._imports.add("import streamz")
                variable = self.assign("stream", "streamz.Stream()  # connect your own graph to it")
            case _ if callable(value):
                variable = self._function(value)
            case _:
                return self._expression(value)
        self._variables[id(value)] = variable
        return variable

    def _expression(self, value: Any) -> str:
        match value:
            case Field():
                return self.code(value.to_plain())
            case Coordinates():
                return self.code(value.model_dump(exclude_none=True))
            case RemoteFile():
                return self.code(chosen(value))
            case Options():
                return _call(self._class(type(value)), self._arguments(value))
            case Location():
                return _literal(written_location(value, Path.cwd()))
            case FunctionName() if value.own_file and value.folder.resolve() != Path.cwd().resolve():
                self._imports.add("import sys")
                line = f"sys.path.append({_literal(written_location(Location.of(value.folder), Path.cwd()))})"
                self.lines += [] if line in self.lines else [line]
                return _literal(plain_value(value))
            case FunctionName() | Metres() | timedelta():
                return _literal(plain_value(value))
            case date():
                self._imports.add("import pandas as pd")
                stamp = f"pd.Timestamp({_literal(value.isoformat())})"
                return stamp if isinstance(value, datetime) else f"{stamp}.date()"
            case shapely.Geometry():
                self._imports.add("import shapely")
                return f"shapely.from_wkt({_literal(shapely.to_wkt(value, rounding_precision=-1))})"
            case Mapping():
                return _bracket("{", [f"{self.code(key)}: {self.code(item)}" for key, item in value.items()], "}")
            case list() | tuple():
                return _bracket("[", [self.code(item) for item in value], "]")
        return _literal(secret_name(value) or value)

    def _arguments(self, options: Options) -> list[str]:
        given = {name: self.code(value) for name, value in chosen(options).items() if name != "type"}
        first = [given.pop(options.positional)] if options.positional in given else []
        return [*first, *(f"{name}={code}" for name, code in given.items())]

    def _class(self, model: type) -> str:
        for package in (inputs, steps, outputs, formats):
            if getattr(package, model.__name__, None) is model:
                return f"gs.{package.__name__.partition('.')[2]}.{model.__name__}"
        return _AT_TOP_LEVEL.get(model) or self._function(model)

    def _function(self, function: Any) -> str:
        if name := importable_name(function):
            module, _, path = name.partition(":")
            first, dot, rest = path.partition(".")
            alias = self._aliases[module, first] = self._aliases.get((module, first)) or self._free(first)
            self._imports.add(f"from {module} import {first}" + (f" as {alias}" if alias != first else ""))
            return alias + dot + rest
        if isinstance(function, partial):
            self._imports.add("import functools")
            keywords = [f"{key}={self._used(key, value)}" for key, value in function.keywords.items()]
            given = [self._used("", value) for value in (function.func, *function.args)]
            return _call("functools.partial", [*given, *keywords])
        if not isinstance(function, FunctionType):
            kind = type(function).__name__
            raise Error(
                f"an object of the type {kind} has no source of its own. Use a function, or import it from a .py file."
            )
        return self._written_out(function)

    def _written_out(self, function: FunctionType) -> str:
        """Write a function with all that it uses, and return an expression for it."""
        name, outer = function.__code__.co_name, enclosed(function)
        if name.isidentifier() and not outer and not self._fix(name, function):
            return name
        if function in self._writing:
            raise Error(f"{name} is defined inside a function, and calls itself. Move it to the top level.")
        self._writing.add(function)
        for used_name, value in globals_used(function).items():
            with about(f"{name} uses {used_name}"):
                self._global(used_name, value)
        with about(name):
            source = source_of(function, partial(self._used, ""))
            given = [f"{key}={self._used(key, value)}" for key, value in outer.items()]
        self._writing.remove(function)
        used = globals_used(function) | outer
        for module in filter(inspect.ismodule, used.values()):
            self._imports.update(f"import {inner}" for inner in submodules_used(function, module))
        self.changed += [own for own in changed_names(source) if own in used and not inspect.ismodule(used[own])]
        if not outer and not name.isidentifier():
            return source
        if not outer:
            self.lines += ["", "", source, ""]
            return name
        maker = self._free(f"make_{name}" if name.isidentifier() else "make_function")
        body = f"{source}\nreturn {name}" if name.isidentifier() else f"return {source}"
        made = ast.parse(f"def {maker}({', '.join(outer)}): pass")
        made.body[0].body = ast.parse(body).body  # type: ignore[attr-defined]
        self.lines += ["", "", ast.unparse(made), ""]
        return _call(maker, given)

    def _global(self, name: str, value: Any) -> None:
        is_plain_def = isinstance(value, FunctionType) and value.__code__.co_name == name and not value.__closure__
        if is_plain_def and not importable_name(value):
            self._function(value)
        elif not self._fix(name, value):
            return
        elif inspect.ismodule(value):
            self._imports.add(f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else ""))
        else:
            self.lines.append(f"{name} = {self._used(name, value)}")

    def _used(self, name: str, value: Any) -> str:
        """Return an expression for a value that a function uses by this name. Unlike an option, it keeps its type."""
        if isinstance(value, str | bytes) and value and (names_a_secret(name) or holds_a_secret(str(value))):
            raise Error(f"{name or 'a URL'} looks like a secret. Have the function read it from the environment.")
        if inspect.ismodule(value):
            self._imports.add(f"import {value.__name__}")
            return value.__name__
        if isinstance(value, pd.DataFrame):
            return self._frame(value)
        if type(value) is dict:
            pairs = [f"{self._used('', key)}: {self._used(str(key), item)}" for key, item in value.items()]
            return _bracket("{", pairs, "}")
        if type(value) in (list, tuple, set, frozenset):
            items = [self._used(name, item) for item in value]
            listed = _bracket("[", items if isinstance(value, list | tuple) else sorted(items), "]")
            return listed if type(value) is list else f"{type(value).__name__}({listed})"
        if isinstance(value, timedelta):
            self._imports.add("import pandas as pd")
            return f"pd.Timedelta({pd.Timedelta(value).value})"
        if isinstance(value, re.Pattern):
            self._imports.add("import re")
            return _call("re.compile", [_literal(value.pattern), str(value.flags)])
        if isinstance(value, np.generic):
            return self._used(name, value.item())
        if isinstance(value, Mapping | list | tuple) or type(value).__module__.startswith("streamz."):
            raise Error(f"the type {type(value).__name__} cannot be written out. Move it to a .py file, and import it.")
        return self.code(value)

    def _fix(self, name: str, value: Any) -> bool:
        """Give `name` to `value`, and tell whether it is new."""
        is_new = name not in self.fixed
        if self.fixed.setdefault(name, value) is not value:
            raise Error(f"two different things are called {name}. Rename one.")
        self._taken.add(name)
        return is_new

    def _free(self, word: str) -> str:
        name = next(candidate for candidate in numbered(word) if candidate not in self._taken)
        self._taken.add(name)
        return name

    def _frame(self, frame: pd.DataFrame) -> str:
        if len(frame) > _MOST_ROWS:
            raise Error(f"its DataFrame has more than {_MOST_ROWS:,} rows. Save it as a file, and use that.")
        self._imports.add("import pandas as pd")
        frame = frame.reset_index() if any(frame.index.names) else frame
        columns = []
        for name, column in frame.items():
            values = [None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell for cell in column.tolist()]
            dtype = "object" if column.dtype.name == "geometry" else str(column.dtype)
            columns.append(f"{self.code(name)}: {_call('pd.Series', [self.code(values), f'dtype={_literal(dtype)}'])}")
        return f"pd.DataFrame({_bracket('{', columns, '}')})"

    def _geofences(self, fences: Geofences) -> str:
        if isinstance(origin := fences.origin, FenceSource):
            options = {name: value for name, value in chosen(origin).items() if name != "fields"}
            for kind in (kind for kind in (FeatureLayer, SqlQuery) if isinstance(origin, kind)):
                options["path"] = kind(
                    **{name: options.pop(name) for name in list(options) if name in kind.model_fields}
                )
            path = self.code(options.pop("path"))
            given = [f"{name}={self.code(value)}" for name, value in options.items()]
            return self.assign(fences.label, _call("gs.Geofences.read", [path, *given]))
        if len(fences) > _MOST_ROWS:
            raise Error(f"there are more than {_MOST_ROWS:,} fences in memory. Save them as a file, and read that.")
        crs = [] if fences.crs == WGS84 else [f"crs={_literal(fences.crs)}"]
        variable = self.assign(fences.label, _call("gs.Geofences", [f"label={_literal(fences.label)}", *crs]))
        for fence in fences:
            rest = [f"category={_literal(fence.category)}"]
            rest += [f"attributes={self.code(fence.attributes)}"] if fence.attributes else []
            if fence.circle:
                shape = [*map(_literal, fence.circle), *([f"crs={_literal(WGS84)}"] if crs else [])]
            else:
                shape = [self._expression(fence.shape)]
            method = "add_circle" if fence.circle else "add"
            self.lines.append(_call(f"{variable}.{method}", [_literal(fence.name), *shape, *rest]))
        return variable


def _merged(links: tuple[Link, ...], flows: Mapping[str, str]) -> str:
    first, *others = (flows[link.name] + (f"[{_literal(link.port)}]" if link.port else "") for link in links)
    return f"{first}.merge({', '.join(others)})" if others else first


def _literal(value: Any) -> str:
    if isinstance(value, str):
        # repr escapes all that needs it. Double quotes are only what most formatters prefer.
        return f'"{repr(value)[1:-1]}"' if '"' not in value else repr(value)
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
    if isinstance(value, int | bytes | None):
        return repr(value)
    raise Error(f"the type {type(value).__name__} has no literal. Move it to a .py file, and import it from there.")


def _call(function: str, arguments: list[str]) -> str:
    return _bracket(f"{function}(", arguments, ")")


def _bracket(opening: str, items: list[str], closing: str) -> str:
    line = f"{opening}{', '.join(items)}{closing}"
    if (len(line) <= _WIDTH and "\n" not in line) or not items:
        return line
    return "\n".join([opening, *(textwrap.indent(f"{item},", "    ") for item in items), closing])
