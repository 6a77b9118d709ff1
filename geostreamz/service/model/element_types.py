"""The types of input, step and output that a service file can name."""

import inspect
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType

from geostreamz import inputs, outputs, steps
from geostreamz.contracts.description import Kind
from geostreamz.contracts.element import Element
from geostreamz.messages import Error, describe, suggest

_BUILT_IN: dict[Kind, ModuleType] = {"input": inputs, "step": steps, "output": outputs}


@cache
def _built_in(kind: Kind) -> dict[str, type[Element]]:
    module = _BUILT_IN[kind]
    members = (getattr(module, name) for name in module.__all__)
    models = (member for member in members if inspect.isclass(member) and issubclass(member, Element))
    typed = (model for model in models if not model.model_fields["type"].is_required())
    return {model.model_fields["type"].default: model for model in typed if not inspect.isabstract(model)}


def type_names(kind: Kind) -> list[str]:
    """Return the built-in types, then those behind the entry points ``geostreamz.steps`` and so on."""
    return list(dict.fromkeys([*_built_in(kind), *entry_points(group=f"geostreamz.{kind}s").names]))


def model_for(kind: Kind, name: str) -> type[Element]:
    """Return the class of a type."""
    if name in _built_in(kind):
        return _built_in(kind)[name]
    for point in entry_points(group=f"geostreamz.{kind}s", name=name):
        try:
            model: type[Element] = point.load()
        except Exception as error:
            raise Error(f"the plug-in {point.value} cannot be loaded: {describe(error)}") from error
        return model
    raise Error(f"there is no {kind} of the type {name!r}. {suggest(name, type_names(kind))}")
