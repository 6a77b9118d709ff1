"""The expression language: Python's syntax, checked against a definition and run on whole columns."""

from geostreamz.expressions.expression import Expression, compile_condition, compile_expression

__all__ = ["Expression", "compile_condition", "compile_expression"]
