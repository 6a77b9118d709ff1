"""The arguments of a step's method, as a flow or a streamz node takes them."""

from collections.abc import Mapping
from typing import Any

from geostreamz import steps
from geostreamz.messages import Error, about, suggest


def step_and_ports(
    model: type[steps.Step], arguments: Mapping[str, Any], flow_type: type
) -> tuple[steps.Step, dict[str, Any]]:
    """Return the step, and the flows for its further ports. Each argument means what it does to the model, None too."""
    options = {key: value for key, value in arguments.items() if key in model.model_fields}
    further = (port for port in model.input_ports[1:] if port not in options or isinstance(options[port], flow_type))
    ports = {port: options.pop(port, arguments[port]) for port in further}
    if model is steps.Call and callable(options["url"]) and options["function"] is None:
        options["function"] = options.pop("url")
    if model is steps.MapFields and not options["fields"]:
        del options["fields"]
    with about(arguments["name"] or model.model_fields["type"].default):
        return model(**options), ports


def check_ports(step: object, name: str | None, ports: Mapping[str, Any], flow_type: type) -> None:
    """Refuse what is no step, and a keyword that is neither one of its ports nor a flow."""
    if not isinstance(step, steps.Step):
        raise Error(f"step() takes a step, such as gs.steps.Filter('SOG > 5'), not {step!r}.")
    with about(name or step.type):
        for port, flow in ports.items():
            if port not in step.input_ports and not isinstance(flow, flow_type):
                raise Error(f"there is no option {port!r}. {suggest(port, ['name', *step.input_ports[1:]])}")
