"""The progress bar of a training run."""

import logging
import time
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from multibox.notices import log

_REDRAW_SECONDS, _LOG_LINE_SECONDS = 0.25, 15


def clock_time(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


class TrainingProgress:
    """A bar in a terminal or notebook; a line now and then in a log file."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._live = (console.is_terminal or console.is_jupyter) and log.isEnabledFor(logging.INFO)
        columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False, transient=True)
        self._task = self._bar.add_task("", total=1)
        self._next = 0.0
        self._loss: float | None = None
        self.epoch = 1
        self.scores = ""

    def __enter__(self) -> "TrainingProgress":
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._live:
            self._bar.stop()

    def update(self, progress: float, loss: float, seconds_left: float) -> None:
        self._loss = loss if self._loss is None else 0.95 * self._loss + 0.05 * loss
        if time.monotonic() < self._next:
            return
        self._next = time.monotonic() + (_REDRAW_SECONDS if self._live else _LOG_LINE_SECONDS)
        text = f"epoch {self.epoch}  loss {self._loss:.3f}  {self.scores}{clock_time(seconds_left)} left"
        if self._live:
            self._bar.update(self._task, completed=progress, description=text, refresh=True)
        else:
            log.info("%3.0f%%  %s", 100 * min(progress, 1), text)
