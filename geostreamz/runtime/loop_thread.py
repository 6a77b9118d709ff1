"""The error of a run that is over."""

from geostreamz.loop_thread import EndedError

__all__ = ["EndedError"]
