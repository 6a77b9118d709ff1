"""The types of element and their options, for a form of one's own, and the element that a filled-in form stands for."""

from collections.abc import Mapping
from typing import Any, TypeVar

from geostreamz.contracts.element import Element
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error, about, suggest
from geostreamz.options import Holds, chosen
from geostreamz.service.files.yaml_file import parse_yaml
from geostreamz.service.model.element_types import model_for, type_names
from geostreamz.service.model.forms import Held, Option, inline_part, options_of, to_form

__all__ = ["Holds", "from_form", "model_for", "options_of", "to_form", "type_names"]

_Element = TypeVar("_Element", bound=Element)


class FormError(Error):
    """A form's mistakes. `problems` has each by its option's name, or under "" if it is of no one option."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        super().__init__(" ".join(f"{name}: {text}" if name else text for name, text in problems.items()))
        self.problems = dict(problems)


def from_form(model: type[_Element], values: Mapping[str, Any], base: Element | None = None) -> _Element:
    """Return the element that a form stands for, or raise a `FormError`.

    A blank means the default. An option that is not in `values`, or is `Held`, stays as it is in `base`.

    >>> from geostreamz.outputs import Memory
    >>> from_form(Memory, {"last": "100"})
    Memory(last=100)
    """
    options = {option.name: option for option in options_of(model)}
    given = {name: getattr(base, name) for name in base.model_fields_set} if base else {}
    parts = [name for name in model.model_fields if inline_part(model, name)]
    for part in given.keys() & parts:
        given |= {f"{part}.{name}": value for name, value in chosen(given.pop(part)).items()}
    problems = {}
    for name, value in values.items():
        if name not in options:
            raise FormError({"": f"there is no option {name!r}. {suggest(name, options)}"})
        if isinstance(value, Held):
            continue
        try:
            with about(""):
                given[name] = _parsed(options[name], value)
            if given[name] is None:
                del given[name]
        except Error as error:
            problems[name] = str(error)
    missing = {name: "this is required." for name, option in options.items() if option.required and name not in given}
    if problems := missing | problems:
        raise FormError(problems)
    for part in parts:
        inner = [name for name in given if name.startswith(f"{part}.")]
        given[part] = {name.removeprefix(f"{part}."): given.pop(name) for name in inner}
    try:
        return model(**given)
    except Error as error:
        place, _, reason = str(error).partition(": ")
        if place in parts:
            inner_place, _, reason = reason.partition(": ")
            place = f"{place}.{inner_place}"
        name, _, within = (place, "", "") if place in options else place.partition(".")
        if name not in options:
            raise FormError({"": str(error)}) from None
        raise FormError({name: f"{within}: {reason}" if within else reason}) from None


def _parsed(option: Option, value: Any) -> Any:
    """Return what the model takes for a form's value; None for a blank."""
    if value is None or (isinstance(value, str) and not (value if option.kind == "text" else value.strip())):
        return None
    choices = {str(choice): choice for choice in option.choices}
    match option.kind:
        case "yaml":
            return parse_yaml(value.encode(errors="replace"))
        case "choice":
            return choices.get(value, value)
        case "choices":
            return [choices.get(item, item) for item in value]
        case "names" | "fields":
            return [item for item in value if item.strip()] or None
        case "expressions":
            return _expressions(value) or None
        case "secret" if not VARIABLE.fullmatch(value):
            raise Error("put the secret in an environment variable, and give ${NAME} here.")
        case "path" | "number" | "function" if isinstance(value, str):
            return value.strip()
    return value


def _expressions(pairs: list[list[str]]) -> dict[str, str]:
    expressions: dict[str, str] = {}
    for name, text in pairs:
        if name in expressions:
            raise Error(f"{name!r} stands twice. Remove one of them.")
        if name.strip() and text.strip():
            expressions[name] = text
        elif name.strip() or text.strip():
            raise Error(f"{name!r} needs a value." if name.strip() else f"{text!r} needs a field's name.")
    return expressions
