"""Steps that keep events, or send them down branches, by conditions."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np

from geostreamz.contracts.element import IN, OUT, REJECTS
from geostreamz.contracts.step import Emitter
from geostreamz.events.batch import Batch
from geostreamz.events.columns import flags
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Holds
from geostreamz.steps.base.expression_step import ExpressionOperator, Expressions, Formula, KeyedExpressionStep

OTHERWISE = "otherwise"


class Filter(KeyedExpressionStep):
    """A step that keeps the events for which a condition is true. Where it is false or null, they are filtered."""

    positional = "where"
    keeps_values = True

    type: Literal["filter"] = "filter"
    where: Annotated[str, Holds.EXPRESSION]
    """The condition, such as ``SOG > 5 and Status == 0``."""

    @property
    def hint(self) -> str:
        return self.where

    def operator(self, source: Definition, expressions: Expressions) -> ExpressionOperator:
        return FilterOperator(self.where, source, expressions)


class FilterOperator(ExpressionOperator):
    """The operator of the filter step."""

    def __init__(self, where: str, definition: Definition, expressions: Expressions) -> None:
        self._condition = expressions.add(where, definition, condition=True)
        self.outputs = {OUT: definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        verdicts, problems = self.expressions.evaluate(self._condition, batch, out)
        kept = batch.filter(flags(verdicts))
        out.reject(batch, problems)
        out.count("filtered", len(batch) - len(kept) - len(problems))
        out.emit(kept)


class Choice(KeyedExpressionStep):
    """A step that sends each event to the first branch whose condition is true, or else to ``otherwise``."""

    positional = "when"
    keeps_values = True

    type: Literal["choice"] = "choice"
    when: ByName[Formula]
    """The condition of each branch, in order. Each branch is an output port."""

    @property
    def hint(self) -> str:
        return next(iter(self.when), "")

    def operator(self, source: Definition, expressions: Expressions) -> ExpressionOperator:
        if not self.when:
            raise Error("when: give at least one branch and its condition.")
        for name in self.when:
            if not name or name in (IN, OTHERWISE, REJECTS):
                raise Error(f"when: a branch cannot be called {name!r}. Choose another name.")
        return ChoiceOperator(self.when, source, expressions)


class ChoiceOperator(ExpressionOperator):
    """The operator of the choice step."""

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
