"""Writes the reference, the JSON Schema and `Flow`'s step methods from the models. A test fails if they are stale.

python docs/generate.py
"""

import inspect
import json
import runpy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import geostreamz as gs
from geostreamz.extension import Element, Option
from geostreamz.formats.format import Format
from geostreamz.formats.registry import FORMATS
from geostreamz.options import Options
from geostreamz.service.files.loading import FENCE_SOURCES, KINDS
from geostreamz.service.files.schema import service_schema

DOCS = Path(__file__).parent
_STEP_METHODS = DOCS.parent / "geostreamz" / "service" / "step_methods.py"
_NOTE = "<!-- Written by docs/generate.py, from the models. Edit those, not this. -->"
_HOLDS = {"yaml": "", "object": "a Python object", "names": "list of text", "fields": "list of fields"}


def pages() -> dict[Path, str]:
    """Return the text of each generated file."""
    groups: dict[str, Mapping[str, type[Options]]] = {
        f"{kind}s": {name: gs.catalog.model_for(kind, name) for name in sorted(gs.catalog.type_names(kind))}
        for kind in KINDS
    }
    groups["formats"] = dict(sorted(FORMATS.items()))
    listed = [model for group in groups.values() for model in group.values()]
    others = {*_inner(listed), gs.Definition, gs.Field, gs.Coordinates, gs.Cluster, *FENCE_SOURCES}
    groups["parts"] = dict(sorted((model.__name__, model) for model in others))
    texts = {DOCS / "reference" / f"{title}.md": _page(title, group) for title, group in groups.items()}
    texts[DOCS / "service.schema.json"] = json.dumps(service_schema(), indent=1) + "\n"
    texts[_STEP_METHODS] = runpy.run_path(str(DOCS / "step_methods.py"))["source"]()
    return texts


def _inner(annotations: Iterable[Any]) -> Iterator[type[Options]]:
    """Yield the models that stand as options of others."""
    for kind in annotations:
        if inspect.isclass(kind) and issubclass(kind, Options):
            if not issubclass(kind, Element | Format):
                yield kind
            if kind is not gs.Field:
                yield from _inner(field.annotation for field in kind.model_fields.values())
        else:
            yield from _inner(get_args(kind))


def _page(title: str, models: Mapping[str, type[Options]]) -> str:
    contents = " · ".join(f"[{name}](#{name.lower()})" for name in models)
    sections = [_section(name, model, title) for name, model in models.items()]
    return "\n\n".join([_NOTE, f"# Reference: {title}", contents, *sections]) + "\n"


def _section(name: str, model: Any, title: str) -> str:
    call = "" if title == "parts" else f"`flow.{name}`. " if title == "steps" else f"`gs.{title}.{model.__name__}`. "
    about = (inspect.getdoc(model) or "").partition("\nExamples\n")[0].partition("\nParameters\n")[0].strip()
    rows = [
        f"| `{option.name}` | {_cell(_holds(option))} | {_cell(_default(option))} | {_cell(option.description)} |"
        for option in gs.catalog.options_of(model)
    ]
    table = ["| Option | Holds | Default | Meaning |\n|---|---|---|---|\n" + "\n".join(rows)] if rows else []
    return "\n\n".join([f"## {name}", call + about.replace("``", "`"), *table])


def _holds(option: Option) -> str:
    return ", ".join(f"`{choice}`" for choice in option.choices) or _HOLDS.get(option.kind, option.kind)


def _default(option: Option) -> str:
    if option.required:
        return "required"
    value = ", ".join(map(str, option.default)) if isinstance(option.default, list) else option.default
    return "" if value in (None, "") else f"`{json.dumps(value) if isinstance(value, bool) else value}`"


def _cell(text: str) -> str:
    return text.replace("``", "`").replace("|", "\\|").replace("\n", "\\n")


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
