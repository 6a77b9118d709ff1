"""What would make a service faster or steadier."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import permutations

import numpy as np
import pandas as pd

from geostreamz.contracts.description import upstream_of
from geostreamz.contracts.element import OUT
from geostreamz.inputs import FeatureLayer, Poll
from geostreamz.runtime.plan import PhysicalNode, Plan, described
from geostreamz.service.capacity.model import ElementLoad
from geostreamz.service.capacity.sql import as_sql
from geostreamz.service.capacity.trial import Measurement
from geostreamz.steps import Filter

Advice = tuple[str, tuple[str, ...], str]
"""Its kind, the elements that it is about, and its text."""
_HEAVY_SECONDS, _HEAVY_TIMES = 5e-6, 10  # a heavy branch takes this long for an event, and this many times the rest


def advice_frame(
    plan: Plan,
    measured: Mapping[str, Measurement],
    loads: Mapping[str, ElementLoad],
    inputs: pd.DataFrame,
    branches: pd.DataFrame,
) -> pd.DataFrame:
    """Return a row for each piece of advice."""
    rows = [*_choices(plan, measured), *_queries(plan, measured), *_unlike_inputs(plan, inputs)]
    return pd.DataFrame([*rows, *_heavy_branches(plan, loads, branches)], columns=["kind", "elements", "text"])


def _choices(plan: Plan, measured: Mapping[str, Measurement]) -> Iterator[Advice]:
    """A choice gives an event to one branch alone, so filters that share an event are left as they are."""
    parallel = defaultdict(list)
    for name, physical in plan.items():
        if isinstance(element := physical.logical.element, Filter):
            ports = tuple((link.name, plan[link.name].port_of(link)) for link in physical.logical.links)
            parallel[ports, id(element.fences)].append(name)
    for names in parallel.values():
        kept = {name: np.concatenate([np.empty(0, np.int64), *measured[name].kept]) for name in names}
        apart: list[str] = []
        for name in sorted(names, key=lambda name: len(kept[name])):
            if not any(np.isin(kept[name], kept[other]).any() for other in apart):
                apart.append(name)
        if len(apart := [name for name in names if name in apart]) > 1:
            seen = (
                "No event of the sample passes two. If none ever does"
                if measured[apart[0]].rows
                else "If no event passes two"
            )
            text = f"The filters {', '.join(apart)} each test the same events. {seen}, make them one choice."
            yield "choice", tuple(apart), text


def _queries(plan: Plan, measured: Mapping[str, Measurement]) -> Iterator[Advice]:
    for name, physical in plan.items():
        source = physical.logical.element
        # To a snapshot, a row that leaves the query has been removed.
        if not isinstance(source, FeatureLayer | Poll) or source.snapshot:
            continue
        clause, filters = _wanted(plan, physical)
        if not clause:
            continue
        lead = f"The source of {name} could do the work of {', '.join(filters)}, and send less"
        if isinstance(source, Poll):
            yield "query", (name, *filters), f"{lead}, if its URL takes a parameter that means: {clause}"
        else:
            clause = clause if source.where == "1=1" else f"({source.where}) AND ({clause})"
            yield "query", (name, *filters), f"{lead}. Set the input's where to: {clause}"


def _wanted(plan: Plan, physical: PhysicalNode) -> tuple[str | None, list[str]]:
    """Return a clause that keeps all the rows of an element that anything uses, and the filters that it is made of."""
    clauses, filters = [], []
    for reader in plan.values():
        if not any(link.name == physical.name and physical.port_of(link) == OUT for link in reader.logical.links):
            continue
        element, definition = reader.logical.element, physical.outgoing[OUT]
        if not (isinstance(element, Filter) and definition and reader.operator and not reader.operator.key):
            return None, []
        own, (further, others) = as_sql(element.where, definition), _wanted(plan, reader)
        if not (own or further):
            return None, []
        clauses.append(f"({own}) AND ({further})" if own and further else str(own or further))
        filters += [reader.name] * bool(own) + others
    return " OR ".join(f"({clause})" if len(clauses) > 1 else clause for clause in clauses) or None, filters


def _unlike_inputs(plan: Plan, inputs: pd.DataFrame) -> Iterator[Advice]:
    needed_together = [set(node.inputs) for node in plan.values() if node.operator and node.operator.key]
    delayed = defaultdict(list)
    for (name, own), (other, its) in permutations(inputs.iterrows(), 2):
        if any({name, other} <= group for group in needed_together) or its["flow"] == "uneven":
            continue
        if own["flow"] == "uneven" and (its["flow"] == "even" or its["delivery"] == "push"):
            delayed[name, "its surges"].append(other)
        elif (own["delivery"], its["delivery"]) == ("pull", "push"):
            delayed[name, "each chunk that it fetches"].append(other)
    for (name, cause), others in delayed.items():
        text = (
            f"Run {name} in a service of its own: {cause} will hold up {', '.join(others)}, since steps share a thread."
        )
        yield "apart", (name, *others), text


def _heavy_branches(plan: Plan, loads: Mapping[str, ElementLoad], branches: pd.DataFrame) -> Iterator[Advice]:
    description = described(plan)
    above = {name: upstream_of(description, [name]) for name in branches["output"].unique()}
    steps = [name for name, node in plan.items() if node.operator]
    heavy = max(steps, key=lambda name: loads[name].shared, default=None)
    others = [name for name, own in above.items() if heavy not in own]
    if heavy is None or not others:
        return
    rest = sum(loads[name].shared for name in set().union(*(above[output] for output in others)))
    if loads[heavy].shared > max(_HEAVY_SECONDS, _HEAVY_TIMES * rest):
        share = loads[heavy].shared / sum(load.shared for load in loads.values())
        text = (
            f"{heavy} takes {share:.0%} of the thread that steps share, and holds up {', '.join(others)}. "
            "Run its branch in a service of its own, or use workers."
        )
        yield "apart", (heavy, *others), text
