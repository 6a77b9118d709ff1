"""Send each event down one of several branches."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from geostreamz.contracts.element import IN, REJECTS
from geostreamz.contracts.step import Emitter
from geostreamz.events.batch import Batch
from geostreamz.events.columns import flags
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.messages import Error, about
from geostreamz.options import ByName
from geostreamz.steps.base.expression_step import Evaluating, Expressions, ExpressionStep
from geostreamz.steps.fields.calculate import Formula

OTHERWISE = "otherwise"


class Choice(ExpressionStep):
    """Send each event to the first branch whose condition is true, or else to ``otherwise``."""

    positional = "when"

    type: Literal["choice"] = "choice"
    when: ByName[Formula]
    """The condition of each branch, in order. Each branch is an output port."""

    @property
    def hint(self) -> str:
        return next(iter(self.when), "")

    def operator(self, source: Definition, expressions: Expressions) -> Evaluating:
        if not self.when:
            raise Error("when: give at least one branch and its condition.")
        for name in self.when:
            if not name or name in (IN, OTHERWISE, REJECTS):
                raise Error(f"when: a branch cannot be called {name!r}. Choose another name.")
        return _Choosing(self.when, source, expressions)


class _Choosing(Evaluating):
    def __init__(self, when: Mapping[str, str], definition: Definition, expressions: Expressions) -> None:
        self._conditions = {}
        for name, text in when.items():
            with about(name):
                self._conditions[name] = expressions.add(text, definition, condition=True)
        self.outputs = dict.fromkeys([*when, OTHERWISE], definition)

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        undecided = np.ones(len(batch), bool)
        chosen, found = [], []
        for name, condition in self._conditions.items():
            verdicts, problems = self.expressions.evaluate(condition, batch, out)
            # A condition that fails does not matter to a row that an earlier branch has taken.
            mattering = np.flatnonzero(undecided[problems.rows]).tolist()
            found.append(Problems(problems.rows[mattering], [f"{name}: {problems.reasons[i]}" for i in mattering]))
            undecided[problems.rows] = False
            chosen.append(np.flatnonzero(undecided & flags(verdicts)))
            undecided[chosen[-1]] = False
        chosen.append(np.flatnonzero(undecided))
        out.reject(batch, Problems.first_of(found))
        # The rows are copied once, and each branch gets a view of its own.
        by_branch, start = batch.take(np.concatenate(chosen)), 0
        for name, rows in zip(self.outputs, chosen, strict=True):
            out.emit(by_branch.slice(start, start + len(rows), batch.end), name)
            start += len(rows)
