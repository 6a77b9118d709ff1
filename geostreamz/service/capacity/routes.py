"""Classify inputs, and the branches from each to its outputs."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from geostreamz.connectors.base.repeating import Repeating
from geostreamz.contracts.description import downstream_of, upstream_of
from geostreamz.contracts.input import StoredInput
from geostreamz.inputs import Kafka
from geostreamz.runtime.plan import PhysicalNode, Plan, described
from geostreamz.service.capacity.arrival_rates import Rhythm, rhythm_of
from geostreamz.service.capacity.samples import Sample
from geostreamz.service.capacity.trial import Tried

_JOURNAL_BYTES = 24  # what a journal adds to a row


def delivery(physical: PhysicalNode) -> str:
    """Return ``pull`` if the input fetches events at its own pace, and ``push`` if the source sets it."""
    return "pull" if isinstance(physical.logical.element, StoredInput | Repeating | Kafka) else "push"


def branches_frame(plan: Plan, samples: Mapping[str, Sample], tried: Mapping[str, Tried]) -> pd.DataFrame:
    """Return a row for each input and each output that it reaches."""
    description, rows = described(plan), []
    for source in (name for name, logical in description.items() if logical.kind == "input"):
        routes, below = Counter({source: 1}), downstream_of(description, source)
        for name, logical in description.items():
            routes[name] += sum(routes[link.name] for link in logical.links)
            if logical.kind != "output" or not routes[name]:
                continue
            between = below & upstream_of(description, [name])
            kept_by = [step for step, each in plan.items() if step in between and each.operator and each.operator.key]
            flow = _flow(samples.get(source), [tried[each] for each in plan[name].inputs], tried[name])
            rows.append((source, name, delivery(plan[source]), bool(kept_by), flow, routes[name], ", ".join(kept_by)))
    return pd.DataFrame(rows, columns=["input", "output", "delivery", "history", "flow", "routes", "kept_by"])


def inputs_frame(plan: Plan, samples: Mapping[str, Sample], branches: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each input."""
    rows = {}
    for name, own in branches.groupby("input", sort=False):
        sample = samples.get(name)
        rhythm = sample.rhythm if sample else Rhythm()
        rows[name] = {
            "type": plan[name].logical.type,
            "delivery": delivery(plan[name]),
            "history": bool(own["history"].any()),
            "flow": rhythm.flow,
            "routes": own["routes"].sum(),
            "usual_rate": rhythm.usual,
            "peak_rate": rhythm.peak,
            "event_bytes": sample.data.nbytes / len(sample.data) + _JOURNAL_BYTES if sample else math.nan,
            "sample": sample.origin if sample else None,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("input")


def _flow(sample: Sample | None, inputs: list[Tried], output: Tried) -> str:
    """A branch surges with its input, and may also do so alone, as when all tracks cross a fence at once."""
    if sample is None or sample.rhythm.flow != "even":
        return sample.rhythm.flow if sample else "unknown"
    fed = np.concatenate([clocks for each in inputs for clocks in each.clocks])
    if rhythm_of(fed).flow != "even":  # it is merged with an uneven input, or is paced by count and not by its times
        return "even"
    first, last = int(fed.min()), int(fed.max())
    first += (last - first) // 10  # at the start, every track is new
    clocks = np.concatenate(output.clocks)
    return rhythm_of(clocks[clocks >= first], (first, last)).flow
