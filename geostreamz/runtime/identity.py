"""How a checkpoint knows an element again. Options are kept as digests, since they may name secrets."""

import hashlib
from typing import Any

from geostreamz.graph.input import Input
from geostreamz.graph.output import Output
from geostreamz.runtime.plan import Planned
from geostreamz.storage.ledger import definition_facts


def digest(text: str) -> str:
    """Return what stands for a text."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def source_digest(source: Input) -> str:
    """Return what is the same for two inputs that give the same records."""
    return digest(source.fingerprint(but=source.pace_options))


def identity_of(planned: Planned) -> dict[str, Any]:
    """Return an element's place in its service, as JSON values."""
    placed, element = planned.placed, planned.placed.element
    definitions = {"out": planned.carried} if isinstance(element, Input) else planned.incoming
    identity = {
        "name": placed.name,
        "kind": placed.kind,
        "type": element.type,
        "options": digest(element.fingerprint()),
        "reads": {port: [[link.name, link.port] for link in links] for port, links in placed.sources.items()},
        "inputs": list(planned.inputs),
        "live": planned.supply.live,
        "withheld": planned.withheld,
        "definitions": {port: each and definition_facts(each) for port, each in definitions.items()},
    }
    if isinstance(element, Input):
        identity["source"] = source_digest(element)
    if isinstance(element, Output):
        identity["destination"] = digest(element.destination)
    return identity
