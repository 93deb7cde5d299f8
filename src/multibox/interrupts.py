"""Holding back Ctrl-C and SIGTERM until work is in a state that can be kept."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect when the block has ended."""
    arrived: list[int] = []
    handlers = {}
    try:
        if threading.current_thread() is threading.main_thread():  # no other is ever interrupted
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, lambda number, _: arrived.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])


@contextmanager
def noting_interrupts() -> Iterator[threading.Event]:
    """Let the first Ctrl-C or SIGTERM wait until the step has ended and the model is saved. A second acts at once."""
    interrupted = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM) if in_main_thread}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def note(*_: object) -> None:
        interrupted.set()
        restore()

    for number in previous:
        signal.signal(number, note)
    try:
        yield interrupted
    finally:
        restore()
