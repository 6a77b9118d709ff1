"""The nodes that streamz finds through its entry points: `define`, `step`, `merge`, and one for each type of step."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from streamz import Stream

from geostreamz import steps
from geostreamz.contracts.element import IN
from geostreamz.messages import about
from geostreamz.service.model.step_calls import check_ports, step_and_ports
from geostreamz.service.pipelines.carrying import typed
from geostreamz.service.pipelines.define import define
from geostreamz.service.pipelines.step_node import StepNode
from geostreamz.service.step_methods import StepMethods

__all__ = ["define", "merge", "step"]


class step(StepNode):
    """A node that runs any step, such as a plug-in's. This stream goes to its first port, and `ports` to the others."""

    def __init__(self, upstream: Stream, step: steps.Step, *, name: str | None = None, **ports: Any) -> None:
        name = ports.pop("stream_name", name)
        check_ports(step, name, ports, Stream)
        with about(name or step.type):
            sources = {step.input_ports[0]: upstream, **ports}
            super().__init__(step, name, {port: (typed(stream),) for port, stream in sources.items()})


class merge(StepNode):
    """A node that gives these streams as one, in order. They need the same roles; a field that one lacks is null."""

    def __init__(self, *upstreams: Stream, name: str | None = None, **options: Any) -> None:
        with about("merge"):
            super().__init__(steps.Merge(), name, {IN: tuple(map(typed, upstreams))}, **options)


class _StepCall(StepMethods):
    """A call of the method that `Flow` has for a step, which yields the step and what its further ports read."""

    def _add(self, model: type[steps.Step], arguments: Mapping[str, Any]) -> Any:
        return *step_and_ports(model, arguments, Stream), arguments["name"]


@cache
def __getattr__(name: str) -> type[StepNode]:
    """Return the class of node for a type of step, which takes what the method of `Flow` does."""
    if name.startswith("_") or not (method := getattr(StepMethods, name, None)):
        raise AttributeError(name)

    def __init__(self: step, upstream: Stream, *values: Any, **options: Any) -> None:
        named = {"name": options.pop("stream_name")} if "stream_name" in options else {}
        element, ports, chosen_name = method(_StepCall(), *values, **named, **options)
        step.__init__(self, upstream, element, name=chosen_name, **ports)

    members = {"__doc__": method.__doc__, "__signature__": inspect.signature(method), "__module__": __name__}
    return type(name, (step,), {"__init__": __init__, **members})
