"""A run in progress: what it shows, and what it writes into its folder."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from multibox.data.dataset import Sample
from multibox.evaluation.scores import Scores, score_results
from multibox.evaluation.tables import Results, Truth
from multibox.evaluation.voc import best_threshold
from multibox.exchange.onnx_export import save_model
from multibox.files import write_atomically
from multibox.inference.detector import Detector
from multibox.inference.engines.pytorch import TorchEngine
from multibox.inference.loading import GRAPH_FILE, WEIGHTS_FILE
from multibox.notices import log
from multibox.report.progress import TrainingProgress, clock_time
from multibox.training.budget import Budget
from multibox.training.checkpoints import CHECKPOINT_FILE, EpochRow, Run, save_checkpoint
from multibox.training.configuration import to_toml
from multibox.training.rounding import round_to_bfloat16
from multibox.training.trainer import Trainer
from multibox.workflows.evaluate import detect_all

METRICS_FILE, CONFIG_FILE = "metrics.csv", "config.toml"
RUN_FILES = (WEIGHTS_FILE, GRAPH_FILE, CHECKPOINT_FILE, METRICS_FILE, CONFIG_FILE)
_THRESHOLD_RANGE = (0.05, 0.95)


class RunFolder:
    """The training loop's observer."""

    def __init__(self, folder: Path, run: Run, trainer: Trainer, budget: Budget, validation: Sequence[Sample]) -> None:
        self.folder, self.run, self.trainer, self.budget, self.validation = folder, run, trainer, budget, validation
        self.bar = TrainingProgress()
        self.bar.epoch = run.history[-1].epoch + 1 if run.history else 1
        self.checkpoint()
        write_atomically(folder / CONFIG_FILE, to_toml(trainer.average.spec, run.recipe).encode())
        lines = [_csv_line(EpochRow.__struct_fields__), *(_csv_line(_cells(row)) for row in run.history)]
        write_atomically(folder / METRICS_FILE, b"".join(lines))

    def stepped(self, progress: float, loss: float, seconds_left: float) -> None:
        self.bar.update(progress, loss, seconds_left)

    def validate(self) -> tuple[float | None, float | None]:
        if not self.validation:
            return None, None
        scores = self._score()[2]
        self.bar.scores = f"{_headline(scores)}  "
        return scores.ap, scores.ap50

    def epoch_ended(self, row: EpochRow) -> None:
        self.run.history.append(row)
        self.bar.epoch = row.epoch + 1
        with (self.folder / METRICS_FILE).open("ab") as file:
            file.write(_csv_line(_cells(row)))

    def checkpoint(self) -> None:
        self.run.seconds = self.budget.elapsed
        save_checkpoint(self.folder, self.trainer.average.spec, self.run, self.trainer.state())

    def finish(self, last: EpochRow | None) -> None:
        """Save the averaged model. Without a `last` epoch the run was interrupted, and keeps its checkpoint."""
        model = self.trainer.average
        if self.trainer.bfloat16:
            round_to_bfloat16(model)
        if self.validation:
            samples, results, scores = self._score()
            threshold = best_threshold(Truth.of(samples), results) if self.run.chooses_threshold else None
            if threshold is not None:
                threshold = round(min(max(threshold, _THRESHOLD_RANGE[0]), _THRESHOLD_RANGE[1]), 3)
                model.spec = replace(model.spec, selection=replace(model.spec.selection, threshold=threshold))
            log.info("Validation: %s  threshold %g", _headline(scores), model.spec.selection.threshold)
            if last:
                last.ap, last.ap50 = scores.ap, scores.ap50
        save_model(model, self.folder)
        if last:
            self.epoch_ended(last)
            (self.folder / CHECKPOINT_FILE).unlink()
        log.info("Saved the model in %s, after %s.", self.folder, clock_time(self.budget.elapsed))

    def _score(self) -> tuple[list[Sample], Results, Scores]:
        model = self.trainer.average
        samples, results, _ = detect_all(Detector(TorchEngine(model)), self.validation, model.spec.classes)
        return samples, results, score_results(samples, results, model.spec.classes)


def _headline(scores: Scores) -> str:
    return "no objects" if scores.ap is None else f"AP {scores.ap:.3f}  AP50 {scores.ap50:.3f}"


def _cells(row: EpochRow) -> list[object]:
    return [f"{value:.6g}" if isinstance(value, float) else value for value in msgspec.structs.astuple(row)]


def _csv_line(cells: Sequence[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
