"""The expression language: Python's syntax, checked against a definition and run on whole columns."""

from geostreamz.expressions.context import Capabilities, TrackMemory
from geostreamz.expressions.expression import Expression, compile_condition, compile_expression
from geostreamz.expressions.functions.event import meaning_of

__all__ = ["Capabilities", "Expression", "TrackMemory", "compile_condition", "compile_expression", "meaning_of"]
