"""What may be sent through the API: plain values, in declarations of our own, with confined locations."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

import shapely
from pydantic import SecretStr

from geostreamz.connectors.notify import Notify
from geostreamz.connectors.sql.query import SqlQuery
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.options import Options
from geostreamz.service.files.yaml_file import DEEPEST, parse_yaml, too_deep


def read_document(text: str) -> dict[str, Any]:
    """Return the mapping in a YAML or JSON text."""
    document = parse_yaml(text.encode())
    if not isinstance(document, dict):
        raise Error("the body should be YAML or JSON with lines of 'key: value'.")
    vet(document)
    return document


def check_nesting(value: Any, depth: int = 0) -> None:
    """Refuse JSON that is nested further than any feature need be."""
    if depth > DEEPEST:
        raise too_deep()
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        check_nesting(item, depth + 1)


def vet(value: Any) -> None:
    """Refuse whatever is not known to be harmless, at any depth."""
    match value:
        case None | int() | float() | timedelta() | date() | shapely.Geometry():
            pass
        case Geofences():  # vetted where they are declared
            pass
        case SecretStr():
            vet(value.get_secret_value())
        case str():
            # Not only ${NAME}: a template makes that of ${{NAME}}.
            if "${" in value:
                raise Error("what is sent through the API cannot read environment variables, so it cannot hold '${'.")
        case Location() if value.bounds:
            _ = value.path
        case Notify():
            raise Error("a notify URL can reach the server's files and programs, so it cannot be sent through the API.")
        case SqlQuery():
            raise Error("a query can reach the server's files and logins, so it cannot be sent through the API.")
        case Options() if type(value).__module__.startswith("geostreamz."):
            vet(dict(value))
        case Options():
            raise Error("a plug-in may do anything with its options, so it cannot be used through the API.")
        case Mapping():
            for key, item in value.items():
                vet(key)
                with about(str(key)):
                    vet(item)
        case list() | tuple() | frozenset():
            for item in value:
                vet(item)
        case _:
            raise Error("what is sent through the API cannot run Python, or hold a Python object.")
