"""How much of a run is spent, by the clock or by the step."""

import time

from multibox.training.recipe import Recipe

_LEAST_SHARE = 0.25  # of a time budget that is spent on training, however long the rest takes


class Budget:
    def __init__(self, recipe: Recipe, pictures: int, started: float) -> None:
        """`started` is on the monotonic clock, moved back by the time that a resumed run has already used."""
        self._started = started
        self._seconds = 60 * recipe.minutes if recipe.minutes else None
        self._steps = recipe.steps(pictures)
        self.set_up_seconds = 0.0
        self.finishing_seconds = 0.0  # kept back for the last validation and the export

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def progress(self, step: int) -> float:
        """From 0 to 1. A budget of steps never looks at the clock, so that its run can be repeated exactly."""
        if self._seconds is None:
            return step / self._steps
        span = max(self._seconds - self.set_up_seconds - self.finishing_seconds, _LEAST_SHARE * self._seconds)
        return (self.elapsed - self.set_up_seconds) / span if step else 0.0

    def seconds_left(self, step: int) -> float:
        if self._seconds is not None:
            return max(0, self._seconds - self.elapsed)
        return (self.elapsed - self.set_up_seconds) * (self._steps - step) / max(step, 1) + self.finishing_seconds
