"""How many CPU threads a step gets.

PyTorch's threads wait for each other after every operator. Where another program keeps one of them off its core, all
stand still, and fewer threads are several times faster. No system says how many cores are really free, so a count that
looks wrong is tried against another.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import torch

from multibox.machine import usable_cores

_WINDOW_SECONDS = 0.5
_STARVED = 0.75  # CPU time, as a share of what the threads would use on free cores
_LEAST_REST_SECONDS, _TRIAL_SHARE = 3, 0.02  # after a trial that lost; such trials take about this share of the time


class Threads:
    def __init__(self, most: int) -> None:
        self.most = self.count = most
        self.adapts = False  # the count decides how sums are rounded, so a run that must be repeatable keeps it
        self._rival: tuple[int, float] | None = None  # during a trial: the count before it, and its seconds a step
        self._rest_seconds = self._trial_seconds = self._wall = self._cpu = 0.0
        self._steps = -1  # the first step at a count builds its kernels, and is not judged

    @property
    def on_trial(self) -> bool:
        return self._rival is not None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around each step."""
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        if self.adapts and self.most > 1:
            self.note(time.perf_counter() - wall, time.process_time() - cpu)

    def note(self, wall: float, cpu: float) -> None:
        self._steps += 1
        self._trial_seconds += wall
        self._rest_seconds -= wall
        if self._steps:
            self._wall, self._cpu = self._wall + wall, self._cpu + cpu
        if self._wall >= _WINDOW_SECONDS:
            pace, cores = self._wall / self._steps, self._cpu / self._wall
            self._steps, self._wall, self._cpu = 0, 0.0, 0.0
            if self._rival:
                self._end_trial(pace, *self._rival)
            elif self._rest_seconds <= 0:
                self._begin_trial(pace, cores)

    def _begin_trial(self, pace: float, cores: float) -> None:
        starved = cores < _STARVED * self.count
        other = max(1, min(self.count - 1, round(cores))) if starved else min(self.most, 2 * self.count)
        if other != self.count:
            self._rival, self._trial_seconds = (self.count, pace), 0.0
            self._use(other)

    def _end_trial(self, pace: float, rival: int, rival_pace: float) -> None:
        self._rival = None
        if pace > rival_pace:
            lost = self._trial_seconds * (1 - rival_pace / pace)
            self._rest_seconds = max(_LEAST_REST_SECONDS, lost / _TRIAL_SHARE)
            self._use(rival)

    def _use(self, count: int) -> None:
        self.count, self._steps = count, -1
        torch.set_num_threads(count)


@contextmanager
def cpu_threads(asked: int | None) -> Iterator[Threads]:
    """At most `asked`, or else what both PyTorch and the container allow. The process gets its own counts back."""
    before, opencv_before = torch.get_num_threads(), cv2.getNumThreads()
    threads = Threads(asked or min(before, usable_cores()))
    torch.set_num_threads(threads.most)
    cv2.setNumThreads(1)  # the loader has workers of its own
    try:
        yield threads
    finally:
        torch.set_num_threads(before)
        cv2.setNumThreads(opencv_before)
