"""The losses and scores of a run so far."""

import msgspec


class EpochRow(msgspec.Struct):
    """A row of metrics.csv. Scores are missing where validating would have taken too much of the time."""

    epoch: int
    step: int
    seconds: float
    rate: float
    loss: float
    class_loss: float
    box_loss: float
    ap: float | None = None
    ap50: float | None = None


class Tally(msgspec.Struct):
    """The losses of some steps, added up."""

    steps: int = 0
    classes: float = 0.0
    boxes: float = 0.0

    def add(self, classes: float, boxes: float) -> None:
        self.steps, self.classes, self.boxes = self.steps + 1, self.classes + classes, self.boxes + boxes

    def clear(self) -> None:
        self.steps, self.classes, self.boxes = 0, 0.0, 0.0

    @property
    def means(self) -> tuple[float, float]:
        return self.classes / max(1, self.steps), self.boxes / max(1, self.steps)
