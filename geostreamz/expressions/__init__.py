"""The expression language: Python's syntax, checked against a definition and run on whole columns."""

from geostreamz.expressions.compiler import Expression, compile_condition, compile_expression, meaning_of
from geostreamz.expressions.context import Capabilities, TrackMemory

__all__ = ["Capabilities", "Expression", "TrackMemory", "compile_condition", "compile_expression", "meaning_of"]
