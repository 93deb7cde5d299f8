"""A forked child has none of its parent's threads, and a runtime that waits for one of them hangs."""

import ctypes
import os
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

_engines: WeakSet[Any] = WeakSet()


def after_fork(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows never forks
        os.register_at_fork(after_in_child=action)


def reset_after_fork(engine: Any) -> None:
    """Have each forked child call `engine.reset()`."""
    _engines.add(engine)


def _reset_engines() -> None:
    for engine in _engines:
        # What it holds must never be freed here, not even at exit: the destructors wait for those threads too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(engine))))
        engine.reset()


after_fork(_reset_engines)
