"""The one thread that refreshes every open widget. It runs only while there is one."""

import threading
import time
from collections.abc import Callable

_TICK_SECONDS = 0.05

_lock = threading.Lock()
_callbacks: list[Callable[[], None]] = []
_running: tuple[threading.Thread, threading.Event] | None = None


def add(callback: Callable[[], None]) -> None:
    """Call `callback`, which must not raise, up to twenty times a second."""
    global _running
    with _lock:
        _callbacks.append(callback)
        if _running is None:
            ended = threading.Event()
            _running = threading.Thread(target=_tick, args=[ended], name="geostreamz widgets", daemon=True), ended
            _running[0].start()


def remove(callback: Callable[[], None]) -> None:
    """Stop calling `callback`."""
    global _running
    with _lock:
        if callback in _callbacks:
            _callbacks.remove(callback)
        if _callbacks or _running is None:
            return
        (thread, ended), _running = _running, None
    ended.set()
    if thread is not threading.current_thread():
        thread.join()


def _tick(ended: threading.Event) -> None:
    spent = 0.0
    # Resting for at least as long as the work took leaves the service its share of the interpreter.
    while not ended.wait(max(_TICK_SECONDS - spent, spent)):
        began = time.monotonic()
        for callback in _callbacks.copy():
            callback()
        spent = time.monotonic() - began
