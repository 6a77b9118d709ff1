"""What a flow's step methods stand on."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from geostreamz.contracts.step import Step
from geostreamz.messages import about


class StepMethods(ABC):
    """A method has the name of its step's type, and a keyword for each option."""

    @abstractmethod
    def step(self, step: Step, *, name: str | None = None, **ports: Any) -> Self:
        """Add any step."""

    def _add(self, model: type[Step], arguments: Mapping[str, Any], **ports: Any) -> Self:
        """Add a step with the options among a method's `arguments`. Each means what it does to the model, None too."""
        options = {key: value for key, value in arguments.items() if key in model.model_fields}
        with about(arguments["name"] or model.model_fields["type"].default):
            step = model(**options)
        return self.step(step, name=arguments["name"], **ports)
