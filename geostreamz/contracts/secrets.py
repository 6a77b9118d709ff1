"""Options that may hold a secret. One that names a variable can be saved and shown; a literal one cannot."""

import json
import re
import zlib
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import PlainValidator, SecretStr

from geostreamz.locations import VARIABLE, expand_variables
from geostreamz.messages import Error

_SECRET_NAME = re.compile(
    r"(?i).*(authorization|cookie|token|secret|password|passwd|passphrase|pwd|signature|credentials?|(?-i:Key))"
    r"|(.*[-_])?((api|app|access|auth|rl|resource)?key|sig|auth|pass|jwt|appid)"
)
_SHORTEST_SECRET_CODE = 32
_PARAMETER = re.compile(r"[?&]([^=&]+)=([^&]*)|://[^/@:]*(:)([^/]*)@")
# A token in the place of a web user's name, or a password with a slash that is not escaped.
_ODD_LOGIN = re.compile(r"(?i)(http|ws)s?://[^/?:$]+@|\w+://[^/@:\[]*:(?!(\d*|\$\{\w+\})[/?@])[^/@]*/.*@")
_SCHEME_AND_HOST = re.compile(r"^([^:/?]*://)?(?:[^/?]*@)?([^/?]*).*", re.DOTALL)
_NAMES_A_VALUE = re.compile(r".*\$\{\w+\}.*|\{[^{}]+\}|")


class _SecretNumber(SecretStr):
    """A literal number under a name such as ``password``. JSON still sends it as a number."""


class SecretAmongWords(SecretStr):
    """A text of which only some words are secret. `rest` has the others, and is not for showing."""

    def __init__(self, text: str, rest: str) -> None:
        super().__init__(text)
        self.rest = rest


def revealed(value: str | SecretStr) -> str:
    """Return an option's text, with ``${NAME}`` read from the environment. A literal secret is left as it is."""
    if isinstance(value, str):
        return expand_variables(value)
    text = value.get_secret_value()
    return expand_variables(text) if VARIABLE.fullmatch(text) else text


def as_written(value: str | SecretStr) -> str:
    """Return an option's text, variables unread. It is not for showing."""
    return value if isinstance(value, str) else value.get_secret_value()


def names_a_secret(name: str) -> bool:
    """Tell whether a header or a parameter of this name holds a secret."""
    return bool(_SECRET_NAME.fullmatch(name))


def _guarded(name: str, value: Any) -> str | SecretStr:
    if isinstance(value, SecretStr):
        return value
    text = str(value).lower() if isinstance(value, bool) else str(value)
    is_long_code = name == "code" and len(text) >= _SHORTEST_SECRET_CODE  # as Azure Functions name their keys
    return SecretStr(text) if (names_a_secret(name) or is_long_code) and not _NAMES_A_VALUE.fullmatch(text) else text


def _pairs(value: Any) -> dict[str, str | SecretStr]:
    if not isinstance(value, Mapping):
        raise Error(f"it should be a mapping of names to texts, not a {type(value).__name__}.")
    return {str(name): _guarded(str(name), member) for name, member in value.items()}


def _address(value: Any) -> str | SecretStr:
    if not isinstance(value, str | SecretStr):
        raise Error(f"it should be a URL, not a {type(value).__name__}.")
    text = as_written(value).strip()
    parts = [
        _guarded("password" if colon else name, word or given) for name, given, colon, word in _PARAMETER.findall(text)
    ]
    return SecretStr(text) if _ODD_LOGIN.match(text) or any(isinstance(part, SecretStr) for part in parts) else text


def holds_a_secret(url: str) -> bool:
    """Tell whether a text is a URL with a literal password, token or signature in it."""
    return ("://" in url or url.startswith("${")) and isinstance(_address(url), SecretStr)


def _structure(value: Any, name: str = "") -> Any:
    match value:
        case Mapping():
            return {str(key): _structure(member, str(key)) for key, member in value.items()}
        case list() | tuple():
            return [_structure(item, name) for item in value]
        case str() | SecretStr():
            return _guarded(name, value)
        case None | bool():
            return value
        case int() | float():
            return _SecretNumber(json.dumps(value)) if names_a_secret(name) else value
    raise Error(f"it should be what JSON can hold, not a {type(value).__name__}.")


def revealed_structure(value: Any) -> Any:
    """Do as `revealed`, for each text in a `Structure`."""
    if isinstance(value, Mapping):
        return {name: revealed_structure(member) for name, member in value.items()}
    if isinstance(value, list):
        return [revealed_structure(item) for item in value]
    if isinstance(value, _SecretNumber):
        return json.loads(value.get_secret_value())
    return revealed(value) if isinstance(value, str | SecretStr) else value


def shown_address(url: str | SecretStr) -> str:
    """Return text that tells one URL from another, and holds no secret."""
    if isinstance(url, str):
        return url
    text = url.get_secret_value()
    return _SCHEME_AND_HOST.sub(r"\1\2", text) + f" #{zlib.crc32(text.encode()) % 10_000}"


def without_secret(value: SecretStr) -> str | SecretStr:
    """Return what stays the same when a secret is renewed: of a URL, all but its login and its secret parameters."""
    if isinstance(value, SecretAmongWords):
        return value.rest
    if not re.match(r"[\w+]+://", text := value.get_secret_value()):
        return value
    text = _PARAMETER.sub(lambda found: "" if _SECRET_NAME.fullmatch(found[1] or "password") else found[0], text)
    return text.rpartition("@")[2] if _ODD_LOGIN.match(value.get_secret_value()) else text


Structure = Annotated[Any, PlainValidator(lambda value: _structure(value), json_schema_input_type=Any)]
"""Text, or mappings and lists to send as JSON. A literal value under a name such as ``token`` is a secret."""
Pairs = Annotated[Mapping[str, str | SecretStr], PlainValidator(_pairs, json_schema_input_type=dict[str, str])]
"""Headers or parameters. A literal value under a name such as ``token`` is a secret."""
Address = Annotated[str | SecretStr, PlainValidator(_address, json_schema_input_type=str)]
"""A URL. One that holds a literal password or token is a secret."""
