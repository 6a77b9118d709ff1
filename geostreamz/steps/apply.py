"""Run a user's function over the events."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Function, FunctionName
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.decode.records import parse_records, to_records
from geostreamz.formats.frames import convert_column, parse_frame, unshared
from geostreamz.formats.to_frames import to_pandas
from geostreamz.messages import Error, describe, suggest
from geostreamz.options import ByName
from geostreamz.steps.base.checks import with_new_fields


class Apply(Step):
    """A step that calls a function on each DataFrame of events, or on each event as a dict.

    The function must treat rows independently, and runs in a thread of its own. An event for which
    it raises is rejected; to find that event, a function of frames is called again on smaller ones.
    """

    positional = "function"

    type: Literal["apply"] = "apply"
    function: Function
    """The function, or its name as ``module:name``."""
    adds: ByName[Field] | None = None
    """The fields that it adds, with their types. It may return just their values."""
    returns: Definition | None = None
    """The definition of what it returns, in place of `adds`."""
    reads: Definition | None = None
    """In place of `returns`: a definition by which to read what it returns, as an input reads records."""
    keep: bool = False
    """In place of `adds`: it returns whether to keep each event. The others are filtered."""
    per: Literal["frame", "record"] = "frame"
    """What it is called with: a DataFrame, or a dict."""

    @model_validator(mode="after")
    def _says_what_it_gives(self) -> Self:
        if self.keep + sum(option is not None for option in (self.adds, self.returns, self.reads)) != 1:
            raise Error(
                "say what the function gives, with one of adds={'field': 'double'}, returns=definition, "
                "reads=definition and keep=True."
            )
        return self

    @property
    def hint(self) -> str:
        return str(getattr(self.function, "__name__", getattr(self.function, "name", "")))

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return (FrameApplyOperator if self.per == "frame" else RecordApplyOperator)(self, inputs[IN])


class ApplyOperator(Operator):
    """The base of the apply step's operators, which turns a function's results into rows."""

    waits = True
    _function: Callable[[Any], Any]

    def __init__(self, step: Apply, source: Definition) -> None:
        self._step = step
        fix = "Give the new field another name or a prefix. To change a field, return it changed."
        self._target = step.returns or step.reads or with_new_fields(source, step.adds or {}, fix)
        self._owed = list(step.returns.fields if step.returns else step.adds or ())
        self.outputs = {OUT: self._target}

    def open(self) -> None:
        function = self._step.function
        self._function = function.load() if isinstance(function, FunctionName) else function

    def _lone_field(self, result: Any) -> str:
        if len(self._owed) != 1:
            wanted = ", ".join(map(repr, self._owed or self._target.fields))
            raise Error(f"the function returned a {type(result).__name__}, not {wanted}.")
        return self._owed[0]

    def _check_owed(self, names: Any) -> None:
        for name in self._owed:
            if name not in names:
                raise Error(f"the function's result has no {name!r}. {suggest(name, map(str, names))}")

    def _emit(self, batch: Batch, origins: Integers, values: Mapping[str, Any], failed: Problems, out: Emitter) -> None:
        """Pass on the results, each of which came from the row of `batch` that `origins` gives."""
        columns, found = {}, []
        for name, column in values.items():
            columns[name], unfit = convert_column(column, self._target[name])
            found.append(unfit.prefixed(f"{name}: "))
        results = batch.take(origins).with_columns(self._target, columns)
        self._pass_on(batch, origins, Problems.first_of(found), failed, results, origins, out)

    def _emit_read(self, batch: Batch, origins: Integers, read: TypedRecords, failed: Problems, out: Emitter) -> None:
        """Do as `_emit`, for results that were read as records."""
        places = np.array([reject.position - 1 for reject in read.refused], np.int64)
        unfit, sound = Problems(places, [reject.reason for reject in read.refused]), origins[read.positions - 1]
        results = batch.take(sound).with_columns(self._target, {name: read.data[name] for name in self._target.fields})
        self._pass_on(batch, origins, unfit, failed, results, sound, out)
        for notice in read.notices:
            out.notify(notice)

    @staticmethod
    def _pass_on(
        batch: Batch,
        origins: Integers,
        unfit: Problems,
        failed: Problems,
        results: Batch,
        came_of: Integers,
        out: Emitter,
    ) -> None:
        # An event is rejected whole, even if only one of several results of it is unfit.
        rows, first = np.unique(origins[unfit.rows], return_index=True)
        problems = Problems.first_of([failed, Problems(rows, [unfit.reasons[index] for index in first])])
        out.reject(batch, problems)
        out.count("filtered", len(batch) - len(np.union1d(origins, problems.rows)))
        out.emit(results.filter(~np.isin(came_of, rows)))


class FrameApplyOperator(ApplyOperator):
    """An apply operator that calls the function with a DataFrame."""

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        frame = to_pandas(batch.data, batch.definition)
        result = self._function(unshared(frame))
        if result is None:
            raise Error("the function returned None. Return the DataFrame, or the new values.")
        if self._step.keep:
            verdicts = pd.Series(result, frame.index).astype("boolean").fillna(False)
            self._emit(batch, np.flatnonzero(verdicts), {}, NO_PROBLEMS, out)
            return
        if not isinstance(result, pd.DataFrame):
            columns = result if isinstance(result, Mapping) else {self._lone_field(result): result}
            result = pd.DataFrame(columns)
        self._check_owed(result.columns)
        origins = self._origins(result, frame)
        order = np.argsort(origins, kind="stable")
        if self._step.reads:
            self._emit_read(batch, origins[order], parse_frame(result.iloc[order], self._target), NO_PROBLEMS, out)
        else:
            values = {name: result[name].iloc[order] for name in self._target.fields if name in result.columns}
            self._emit(batch, origins[order], values, NO_PROBLEMS, out)

    @staticmethod
    def _origins(result: pd.DataFrame, frame: pd.DataFrame) -> Integers:
        """Tell from the index which row each result came from."""
        index, count = result.index, len(frame)
        if count == 1 or not len(index):
            return np.zeros(len(index), np.int64)
        renumbered = index.equals(pd.RangeIndex(len(index))) and (len(index) != count or _shuffled(result, frame))
        if renumbered or not pd.api.types.is_integer_dtype(index) or index.min() < 0 or index.max() >= count:
            # Raising has the function tried on smaller frames, until there is no doubt.
            raise Error("the function's result has lost the index of its rows.")
        origins: Integers = index.to_numpy(np.int64)
        return origins


def _shuffled(result: pd.DataFrame, frame: pd.DataFrame) -> bool:
    """Tell whether a column of `frame` stands in `result` with the same values in another order."""
    for name in frame.columns.intersection(result.columns):
        before, after = frame[name], result[name]
        changed = isinstance(after, pd.Series) and after.dtype == before.dtype != object and not after.equals(before)
        if changed and after.sort_values(ignore_index=True).equals(before.sort_values(ignore_index=True)):
            return True
    return False


class RecordApplyOperator(ApplyOperator):
    """An apply operator that calls the function with each event as a dict."""

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        origins, results, failed_rows, reasons = [], [], [], []
        for row, record in enumerate(to_records(batch.data, batch.definition)):
            if self.given_up:
                break
            try:
                result = self._call(record)
            except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever it raises costs this event alone
                failed_rows.append(row)
                reasons.append(describe(error))
                continue
            if result is not None:
                origins.append(row)
                results.append(result)
        rows, failed = np.array(origins, np.int64), Problems(np.array(failed_rows, np.int64), reasons)
        if self._step.reads:
            self._emit_read(batch, rows, parse_records(results, self._target), failed, out)
        else:
            names = () if self._step.keep else self._target.fields
            self._emit(batch, rows, {name: [result.get(name) for result in results] for name in names}, failed, out)

    def _call(self, record: dict[str, Any]) -> Mapping[str, Any] | None:
        result = self._function(record)
        if self._step.keep:
            return record if result else None
        if self._step.reads:
            return result  # type: ignore[no-any-return]
        if self._step.returns and result is None:
            return None
        lone_group = len(self._owed) == 1 and self._target[self._owed[0]].type == "group"
        if result is None:
            result = {name: record.get(name) for name in self._owed}
        elif not isinstance(result, Mapping) or (lone_group and self._owed[0] not in result):
            result = {self._lone_field(result): result}
        self._check_owed(result)
        return dict(result) if self._step.returns else {**record, **result}
