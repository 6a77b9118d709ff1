"""An element's identity: what a later plan is compared with. Options are digests, since they may name secrets."""

import hashlib
from collections.abc import Mapping
from typing import Any

from geostreamz.contracts.input import Input, LiveInput
from geostreamz.contracts.output import Output
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.storage.record_table import definition_metadata

Identity = Mapping[str, Any]
"""What `identity_of` gives. An element's part of a checkpoint is one, with its state added."""


def digest(text: str) -> str:
    """Return the first half of the SHA-256 of a text."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def source_digest(source: Input) -> str:
    """Return what is the same for two inputs that give the same records."""
    return digest(source.fingerprint(but=source.pace_options))


def position_digest(source: LiveInput) -> str:
    """Return what is the same for two inputs if one can go on from the other's position."""
    return digest(source.fingerprint(but=source.pace_options | source.access_options))


def identity_of(node: PhysicalNode) -> dict[str, Any]:
    """Return an element's place in its service, as JSON values."""
    logical, element = node.logical, node.logical.element
    definitions = {"out": node.input_definition} if isinstance(element, Input) else node.incoming
    identity = {
        "name": logical.name,
        "kind": logical.kind,
        "type": element.type,
        "options": node.earlier_options or digest(element.fingerprint()),
        "plain_options": node.plain_options,
        "reads": {port: [[link.name, link.port] for link in links] for port, links in logical.sources.items()},
        "inputs": list(node.inputs),
        "live": node.upstream.live,
        "withheld": node.withheld,
        "definitions": {
            port: definition and definition_metadata(definition) for port, definition in definitions.items()
        },
    }
    if isinstance(element, Input):
        identity["source"] = source_digest(element)
    if isinstance(element, Output):
        identity["destination"] = digest(element.destination)
    return identity
