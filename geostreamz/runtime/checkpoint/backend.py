"""What a run with no state folder leaves in memory, so that the next start in this process goes on from there."""

from typing import Any

from geostreamz.runtime.barrier import CheckpointBarrier
from geostreamz.runtime.identity import Identity, identity_of, position_digest
from geostreamz.runtime.plan import input_groups
from geostreamz.runtime.reconfigure.reused_tasks import Tasks
from geostreamz.runtime.sources.live.live_source import LiveSource

_NO_COUNTS: dict[str, Any] = {"counts": {}, "ports": {}, "rejects": []}


def stopped_state(cast: Tasks, now: int) -> list[Identity]:
    """Return the parts that a checkpoint would have, of the elements that a live input reaches or is merged with.

    Counts and rejects are those of one run, unless a step has failed: the start that mends it may be meant as an edit.
    """
    keeps_counts = any(each.broken for each in cast.steps.values())
    plan, barrier, parts = cast.plan, CheckpointBarrier(()), []
    inputs = {name for group in input_groups(plan) if any(plan[each].upstream.live for each in group) for name in group}
    for name, node in plan.items():
        if node.inputs[0] not in inputs:
            continue
        part = identity_of(node) | cast.meters[name].save()
        if isinstance(feed := cast.feeds.get(name), LiveSource):
            part |= {
                "clock": feed.clock,
                "seq": feed.seq * keeps_counts,
                "position": [position_digest(feed.source), feed.position],
                "stopped_at": now,
            }
        elif feed:
            part |= feed.save(barrier)
        elif name in cast.steps:
            part |= cast.steps[name].save()
        else:
            part |= {"position": None, "finished": cast.outputs[name].finished and not node.upstream.endless}
        if (runner := cast.senders.get(name)) and runner.deferred:
            part |= {**runner.deferred.counts_before, "deferred": runner.deferred.pages()}
        parts.append(part if keeps_counts else part | _NO_COUNTS)
    return list(parts)
