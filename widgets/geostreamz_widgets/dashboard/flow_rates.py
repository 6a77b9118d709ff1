"""The flow graph's figures: the rate on each link, each element's cost, and which is the bottleneck."""

from collections import deque
from typing import Any, NamedTuple

import pandas as pd

from geostreamz.extension import Description, StreamzNode

_WINDOW_SECONDS = 3.0


class _Totals(NamedTuple):
    """A service's counts at one moment."""

    moment: float
    records: dict[str, int]
    seconds: dict[str, float]
    carried: dict[tuple[str, str | None, str], int]


class FlowRates:
    """The rates of a service's links: over the last seconds while it runs, and over the whole run after."""

    def __init__(self) -> None:
        self._totals: deque[_Totals] = deque()

    def graph(
        self, description: Description, stats: pd.DataFrame, links: pd.DataFrame, now: float, *, active: bool
    ) -> dict[str, Any]:
        """Return the nodes and the links to draw."""
        carried = {(source, port, target): int(rows) for source, port, target, rows in links.itertuples(index=False)}
        totals = _Totals(now, stats["in"].to_dict(), stats["seconds"].to_dict(), carried)
        before = self._earlier(totals) if active else _Totals(now, {}, {}, {})
        spent = {name: seconds - before.seconds.get(name, 0.0) for name, seconds in totals.seconds.items()}
        taken = {name: records - before.records.get(name, 0) for name, records in totals.records.items()}
        busiest = max(filter(taken.get, spent), key=spent.__getitem__, default=None)
        health, errors = stats["health"].to_dict(), stats["error"].dropna().to_dict()
        types = stats["type"].to_dict()
        nodes = [
            {
                "name": name,
                "kind": "streamz" if is_streamz_node(logical) else logical.kind,
                "type": types.get(name, logical.type),
                "cost": spent[name] / taken[name] if taken.get(name) else None,
                "share": spent[name] / sum(spent.values()) if spent.get(name) else 0,
                "bottleneck": name == busiest and len(spent) > 1,
                "health": health.get(name),
                "error": errors.get(name),
            }
            for name, logical in description.items()
        ]
        edges = []
        for name, logical in description.items():
            for link in logical.links:
                # A link with no port means the main one, which is the only other that the two can share.
                others = {other.port for other in logical.links if other.name == link.name} - {link.port}
                keys = [key for key in carried if key[::2] == (link.name, name) and key[1] not in others]
                rows = sum(carried[key] - before.carried.get(key, 0) for key in keys[:1]) if keys else None
                rate = rows / max(now - before.moment, 1.0) if active and rows is not None else None
                edges.append({"source": link.name, "port": link.port, "target": name, "rate": rate, "rows": rows})
        return {"nodes": nodes, "links": edges}

    def _earlier(self, totals: _Totals) -> _Totals:
        kept = self._totals
        last = kept[-1] if kept else totals
        if last.carried.keys() != totals.carried.keys() or any(
            records < last.records.get(name, 0) for name, records in totals.records.items()
        ):
            kept.clear()  # an edit, or a new run
        kept.append(totals)
        while len(kept) > 2 and totals.moment - kept[1].moment >= _WINDOW_SECONDS:
            kept.popleft()
        return kept[0]


def is_streamz_node(logical: object) -> bool:
    """Tell one of streamz's own nodes from an element. Those of a remote service come without their options."""
    return isinstance(getattr(logical, "element", None), StreamzNode)
