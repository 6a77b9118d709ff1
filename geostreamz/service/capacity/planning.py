"""Make a `Capacity` of a description."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from geostreamz.connectors.arcgis.table import LayerTable
from geostreamz.contracts.description import Description, reaching_outputs
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.inputs import File
from geostreamz.messages import Error, suggest
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.service.capacity.advice import advice_frame
from geostreamz.service.capacity.model import Load, place_of
from geostreamz.service.capacity.result import Capacity, Demand
from geostreamz.service.capacity.routes import branches_frame, inputs_frame
from geostreamz.service.capacity.samples import Sample, find_samples
from geostreamz.service.capacity.trial import Tried, try_out
from geostreamz.service.model.planner import make_plan
from geostreamz.steps import Apply, Call

_FEW_EVENTS = 5_000


def plan_capacity(name: str, description: Description, batch_rows: int, sample: Any, demand: Demand) -> Capacity:
    """See `Service.plan`."""
    read = reaching_outputs(description)
    if not read:
        raise Error("there is nothing to plan: no flow has an output. Add one with flow.output(...).")
    plan = make_plan({each: logical for each, logical in description.items() if each in read})
    for each in (each for each in demand.costs if each not in plan):
        raise Error(f"costs: there is no element {each!r} on the way to an output. {suggest(each, plan)}")
    samples = find_samples(plan, sample, batch_rows)
    tried = try_out(plan, samples, list(demand.costs), batch_rows)
    weights = _weights(samples)
    loads = {each: _load(plan[each], tried, samples, weights, demand.costs.get(each)) for each in plan}
    gaps = [(each, why) for each in plan for why in _gaps(plan[each], tried[each], samples, each in demand.costs)]
    branches = branches_frame(plan, samples, tried)
    inputs = inputs_frame(plan, samples, branches)
    elements = {
        each: _row(plan[each], load, _basis(plan[each], tried[each], samples, each in demand.costs))
        for each, load in loads.items()
    }
    return Capacity(
        name,
        inputs=inputs,
        branches=branches,
        costs=pd.DataFrame.from_dict(elements, orient="index").rename_axis("element"),
        advice=advice_frame(plan, tried, loads, inputs, branches),
        unmeasured=pd.DataFrame(gaps, columns=["element", "reason"]),
        loads=loads if samples else {},
        event_bytes=sum(weight * inputs.loc[each, "event_bytes"] for each, weight in weights.items()),
        demand=demand.copy(cores=demand.cores or _cores()),
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _weights(samples: Mapping[str, Sample]) -> dict[str, float]:
    """Return each input's share of the events: by their rates, or else by the sizes of their samples."""
    sizes = {name: each.rhythm.usual for name, each in samples.items()}
    if any(map(math.isnan, sizes.values())):
        sizes = {name: len(each.data) for name, each in samples.items()}
    return {name: size / sum(sizes.values()) for name, size in sizes.items()}


def _load(
    physical: PhysicalNode,
    tried: Mapping[str, Tried],
    samples: Mapping[str, Sample],
    weights: Mapping[str, float],
    given: float | None,
) -> Load:
    own, element, operator = tried[physical.name], physical.logical.element, physical.operator
    weight = sum(weights.get(name, 0.0) for name in physical.inputs)
    scale = weight / max(sum(tried[name].rows for name in physical.inputs), 1)
    share, reads = own.rows * scale, tuple(link.name for link in physical.logical.links)
    work, wait = (own.work * scale, own.wait * scale) if own.ran else (0.0, 0.0)
    if physical.logical.kind == "input":
        reading = given if given is not None else samples[physical.name].reading if own.rows else None
        return Load(share, shared=work, own=(reading or 0.0) * share)
    on_shared_thread = operator is not None and not operator.waits
    if given is not None:
        seconds = given * share / (element.concurrency if isinstance(element, Call) else 1)
        work, wait = (seconds, 0.0) if on_shared_thread else (0.0, seconds)
    if operator is None:
        return Load(share, own=work, wait=wait, reads=reads)
    place = place_of(
        work / share if share else 0.0,
        work / weight * own.batch if weight else 0.0,
        stateful=bool(operator.key),
        keyed=own.busiest_key is not None,
        waits=operator.waits,
    )
    return Load(
        share,
        shared=work if on_shared_thread else 0.0,
        own=0.0 if on_shared_thread else work,
        wait=wait,
        in_python=isinstance(element, Apply),
        batches=weight / own.batch,
        place=place,
        busiest_key=own.busiest_key or 0.0,
        reads=reads,
    )


def _basis(physical: PhysicalNode, tried: Tried, samples: Mapping[str, Sample], given: bool) -> str:
    if given:
        return "given"
    unread = physical.name in samples and samples[physical.name].reading is None
    return "measured" if tried.ran and tried.rows and not unread else "not measured"


def _row(physical: PhysicalNode, load: Load, basis: str) -> dict[str, Any]:
    known = basis != "not measured" and load.share
    return {
        "kind": physical.logical.kind,
        "type": physical.logical.type,
        "share": load.share,
        "seconds": load.seconds / load.share if known else math.nan,
        "thread": "shared" if physical.operator and not physical.operator.waits else "own",
        "place": load.place if load.share else None,
        "basis": basis,
    }


def _gaps(physical: PhysicalNode, tried: Tried, samples: Mapping[str, Sample], given: bool) -> Iterator[str]:
    """Yield what is unknown about an element."""
    sample = samples.get(physical.name)
    if physical.logical.kind == "input":
        if sample is None:
            if physical.carried is None:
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
    if not tried.ran and physical.operator:
        cost = "" if given else " Give the seconds of one lookup as its cost."
        yield f"It was not run, so later steps saw null in the fields that it adds.{cost}"
    elif not tried.ran and not given:
        yield "Nothing was sent to it. Give the seconds that it takes for an event as its cost."
    elif not tried.rows and any(name in samples for name in physical.inputs):
        yield "No event of the sample reached it."
    elif 2 * tried.rejected > tried.rows:
        yield f"It rejected most of the sample, so its cost and what follows may be wrong. The first: {tried.reason}"
    for name, resource in physical.resources.items():
        version = physical.versions[name]
        if isinstance(resource, LayerTable) or (isinstance(version, FenceSet) and not len(version)):
            yield f"It was timed with nothing in {resource.label}. Nothing is fetched from another system."
