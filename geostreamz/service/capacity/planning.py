"""Make a `Capacity` of a description: each element's load, and the classes of its inputs and branches."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from geostreamz.cluster.placement import Placement, place
from geostreamz.connectors.base.polling_input import PollingInput
from geostreamz.contracts.description import Description, downstream_of, reaching_outputs, upstream_of
from geostreamz.contracts.input import StoredInput
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.inputs import File, Kafka
from geostreamz.messages import Error, suggest
from geostreamz.resources.remote_tables import RemoteTable
from geostreamz.runtime.plan import PhysicalNode, Plan, described, input_groups
from geostreamz.service.capacity.advice import advice_frame
from geostreamz.service.capacity.model import ElementLoad
from geostreamz.service.capacity.result import Capacity, Demand
from geostreamz.service.capacity.samples import ArrivalRates, InputSample, arrival_rates, find_samples
from geostreamz.service.capacity.trial import Measurement, measure
from geostreamz.service.model.planner import make_plan
from geostreamz.steps import Apply, Call

_FEW_EVENTS = 5_000
_JOURNAL_BYTES = 24  # what a journal adds to a row


def plan_capacity(name: str, description: Description, batch_rows: int, sample: Any, demand: Demand) -> Capacity:
    """See `Service.plan`."""
    read = reaching_outputs(description)
    if not read:
        raise Error("there is nothing to plan: no flow has an output. Add one with flow.output(...).")
    plan = make_plan({element: logical for element, logical in description.items() if element in read})
    for element in (element for element in description if element in read and element not in plan):
        raise Error(f"{element}: list the 'fields' of its table or fences, since a plan does not fetch them.")
    for element in (element for element in demand.costs if element not in plan):
        raise Error(f"costs: there is no element {element!r} on the way to an output. {suggest(element, plan)}")
    samples = find_samples(plan, sample, batch_rows)
    measured = measure(plan, samples, list(demand.costs), batch_rows)
    weights = _weights(samples)
    merged = {element for group in input_groups(plan) if len(group) > 1 for element in group}
    placements = place(plan, {element for element in merged if not plan[element].upstream.live})
    loads = {key: _load(plan[key], placements[key], measured, samples, weights, demand.costs.get(key)) for key in plan}
    gaps = [(key, why) for key in plan for why in _gaps(plan[key], measured[key], samples, key in demand.costs)]
    branches = branches_frame(plan, samples, measured)
    inputs = inputs_frame(plan, samples, branches)
    rows = {key: _row(plan[key], load, measured[key], samples, demand) for key, load in loads.items()}
    return Capacity(
        name,
        inputs=inputs,
        branches=branches,
        costs=pd.DataFrame.from_dict(rows, orient="index").rename_axis("element"),
        advice=advice_frame(plan, measured, loads, inputs, branches),
        unmeasured=pd.DataFrame(gaps, columns=["element", "reason"]),
        loads=loads if samples else {},
        event_bytes=sum(weight * inputs.loc[element, "event_bytes"] for element, weight in weights.items()),
        demand=demand.copy(cores=demand.cores or _cores()),
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _weights(samples: Mapping[str, InputSample]) -> dict[str, float]:
    """Return each input's share of the events: by their rates, or else by the sizes of their samples."""
    sizes = {name: sample.rates.usual for name, sample in samples.items()}
    if any(map(math.isnan, sizes.values())):
        sizes = {name: len(sample.data) for name, sample in samples.items()}
    return {name: size / sum(sizes.values()) for name, size in sizes.items()}


def _load(
    physical: PhysicalNode,
    placement: Placement,
    measured: Mapping[str, Measurement],
    samples: Mapping[str, InputSample],
    weights: Mapping[str, float],
    given: float | None,
) -> ElementLoad:
    own, element, operator = measured[physical.name], physical.logical.element, physical.operator
    weight = sum(weights.get(name, 0.0) for name in physical.inputs)
    scale = weight / max(sum(measured[name].rows for name in physical.inputs), 1)
    share, reads = own.rows * scale, tuple(link.name for link in physical.logical.links)
    work, wait = (own.work * scale, own.wait * scale) if own.ran else (0.0, 0.0)
    if physical.logical.kind == "input":
        reading = given if given is not None else samples[physical.name].reading if own.rows else None
        return ElementLoad(share, shared=work, own=(reading or 0.0) * share, place=placement.place, moves_rows=True)
    on_shared_thread = operator is not None and not operator.waits
    if given is not None:
        seconds = given * share / (element.concurrency if isinstance(element, Call) else 1)
        work, wait = (seconds, 0.0) if on_shared_thread else (0.0, seconds)
    if operator is None:
        return ElementLoad(share, own=work, wait=wait, place=placement.place, reads=reads)
    return ElementLoad(
        share,
        shared=work if on_shared_thread else 0.0,
        own=0.0 if on_shared_thread else work,
        wait=wait,
        in_python=isinstance(element, Apply),
        place=placement.place,
        moves_rows=placement.moves_rows,
        busiest_key=own.busiest_key or 0.0,
        reads=reads,
    )


def _row(
    physical: PhysicalNode, load: ElementLoad, measured: Measurement, samples: Mapping[str, InputSample], demand: Demand
) -> dict[str, Any]:
    unread = physical.name in samples and samples[physical.name].reading is None
    timed = measured.ran and measured.rows and not unread
    basis = "given" if physical.name in demand.costs else "measured" if timed else "not measured"
    known = basis != "not measured" and load.share
    return {
        "kind": physical.logical.kind,
        "type": physical.logical.type,
        "share": load.share,
        "seconds": load.seconds / load.share if known else math.nan,
        "thread": "shared" if physical.operator and not physical.operator.waits else "own",
        "place": load.place,
        "basis": basis,
    }


def _gaps(
    physical: PhysicalNode, measured: Measurement, samples: Mapping[str, InputSample], given: bool
) -> Iterator[str]:
    """Yield what is unknown about an element."""
    sample = samples.get(physical.name)
    if physical.logical.kind == "input":
        if sample is None:
            if physical.input_definition is None:
                yield "It has no definition to read a sample by, so its events are left out."
            elif physical.upstream.live:
                yield "It is live and has no sample, so its events are left out. Give a sample, or set its record."
            else:
                yield "It has no records, so it is left out. Give a sample."
            return
        if physical.upstream.live and not given:
            what = "Receiving and reading its records is" if sample.reading is None else "Its transport is"
            yield f"{what} not timed, nor is a journal."
        if isinstance(physical.logical.element, File) and math.isinf(sample.chunk) and not given:
            yield "Its file is small, so opening it is much of its cost. A longer one takes less for each event."
        if len(sample.data) < _FEW_EVENTS:
            yield f"Its sample has only {len(sample.data):,} events, so costs are rough. Give {_FEW_EVENTS:,} or more."
        return
    if not measured.ran and physical.operator:
        cost = "" if given else " Give the seconds of one lookup as its cost."
        yield f"It was not run, so later steps saw null in the fields that it adds.{cost}"
    elif not measured.ran and not given:
        yield "Nothing was sent to it. Give the seconds that it takes for an event as its cost."
    elif not measured.rows and any(name in samples for name in physical.inputs):
        yield "No event of the sample reached it."
    elif 2 * measured.rejected > measured.rows:
        yield f"It rejected most of the sample, so its cost and what follows may be wrong. The first: {measured.reason}"
    for name, resource in physical.resources.items():
        version = physical.versions[name]
        if isinstance(resource, RemoteTable) or (isinstance(version, FenceSet) and not len(version)):
            yield f"It was timed with nothing in {resource.label}. Nothing is fetched from another system."


def delivery(physical: PhysicalNode) -> str:
    """Return ``pull`` if the input fetches events at its own pace, and ``push`` if the source sets it."""
    return "pull" if isinstance(physical.logical.element, StoredInput | PollingInput | Kafka) else "push"


def branches_frame(plan: Plan, samples: Mapping[str, InputSample], measured: Mapping[str, Measurement]) -> pd.DataFrame:
    """Return a row for each input and each output that it reaches."""
    description, rows = described(plan), []
    for source in (name for name, logical in description.items() if logical.kind == "input"):
        routes, below = Counter({source: 1}), downstream_of(description, source)
        for name, logical in description.items():
            routes[name] += sum(routes[link.name] for link in logical.links)
            if logical.kind != "output" or not routes[name]:
                continue
            between = below & upstream_of(description, [name])
            kept_by = [step for step, node in plan.items() if step in between and node.operator and node.operator.key]
            flow = _flow(samples.get(source), [measured[feeder] for feeder in plan[name].inputs], measured[name])
            rows.append((source, name, delivery(plan[source]), bool(kept_by), flow, routes[name], ", ".join(kept_by)))
    return pd.DataFrame(rows, columns=["input", "output", "delivery", "history", "flow", "routes", "kept_by"])


def inputs_frame(plan: Plan, samples: Mapping[str, InputSample], branches: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each input."""
    rows = {}
    for name, own in branches.groupby("input", sort=False):
        sample = samples.get(name)
        rates = sample.rates if sample else ArrivalRates()
        rows[name] = {
            "type": plan[name].logical.type,
            "delivery": delivery(plan[name]),
            "history": bool(own["history"].any()),
            "flow": rates.flow,
            "routes": own["routes"].sum(),
            "usual_rate": rates.usual,
            "peak_rate": rates.peak,
            "event_bytes": sample.data.nbytes / len(sample.data) + _JOURNAL_BYTES if sample else math.nan,
            "sample": sample.origin if sample else None,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("input")


def _flow(sample: InputSample | None, inputs: list[Measurement], output: Measurement) -> str:
    """A branch surges with its input, and may also do so alone, as when all tracks cross a fence at once."""
    if sample is None or sample.rates.flow != "even":
        return sample.rates.flow if sample else "unknown"
    fed = np.concatenate([clocks for source in inputs for clocks in source.clocks])
    if (
        arrival_rates(fed).flow != "even"
    ):  # it is merged with an uneven input, or is paced by count and not by its times
        return "even"
    first, last = int(fed.min()), int(fed.max())
    first += (last - first) // 10  # at the start, every track is new
    clocks = np.concatenate(output.clocks)
    return arrival_rates(clocks[clocks >= first], (first, last)).flow
