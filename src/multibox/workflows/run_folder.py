"""A run in progress: what it shows, and what it writes into its folder."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from multibox.data.holdout import TrainingSplits
from multibox.evaluation.scores import Scored, Scores
from multibox.evaluation.tables import Truth
from multibox.evaluation.voc import best_threshold
from multibox.exchange.onnx_export import save_model
from multibox.files import REPORT_FILE, absolute, write_atomically
from multibox.inference.loading import GRAPH_FILE, WEIGHTS_FILE
from multibox.notices import log
from multibox.report.progress import TrainingProgress, clock_time
from multibox.report.score_page import Curves, write_score_page
from multibox.training.budget import Budget
from multibox.training.checkpoints import CHECKPOINT_FILE, EpochRow, Run, Tally, save_checkpoint
from multibox.training.configuration import to_toml
from multibox.training.rounding import round_to_bfloat16
from multibox.training.trainer import Trainer
from multibox.workflows.validation import validate

METRICS_FILE, CONFIG_FILE = "metrics.csv", "config.toml"
RUN_FILES = (WEIGHTS_FILE, GRAPH_FILE, CHECKPOINT_FILE, METRICS_FILE, CONFIG_FILE, REPORT_FILE)
_THRESHOLD_RANGE = (0.05, 0.95)
_TRACE_POINTS = 60


class RunFolder:
    """The training loop's observer. In a team every process validates, and only the leader writes."""

    def __init__(self, folder: Path, run: Run, trainer: Trainer, budget: Budget, splits: TrainingSplits) -> None:
        self.folder, self.run, self.trainer, self.budget, self.splits = folder, run, trainer, budget, splits
        self.validation, self._writes = splits.validation[:: run.validation_stride], trainer.team.leads
        self.bar = TrainingProgress()
        self.bar.epoch = run.history[-1].epoch + 1 if run.history else 1
        self.checkpoint()
        if self._writes:
            write_atomically(folder / CONFIG_FILE, to_toml(trainer.average.spec, run.recipe).encode())
            lines = [_csv_line(EpochRow.__struct_fields__), *(_csv_line(_cells(row)) for row in run.history)]
            write_atomically(folder / METRICS_FILE, b"".join(lines))

    def stepped(self, progress: float, losses: tuple[float, float], seconds_left: float) -> None:
        self.bar.update(progress, sum(losses), seconds_left)
        if not self.run.trace or len(self.run.trace) < progress * _TRACE_POINTS:
            self.run.trace.append(Tally())
        self.run.trace[-1].add(*losses)

    def validate(self) -> tuple[float | None, float | None]:
        if not self.validation:
            return None, None
        scores = validate(self.trainer, self.validation).scores
        self.bar.scores = f"{_headline(scores)}  "
        return scores.ap, scores.ap50

    def epoch_ended(self, row: EpochRow) -> None:
        self.run.history.append(row)
        self.bar.epoch = row.epoch + 1
        if self._writes:
            with (self.folder / METRICS_FILE).open("ab") as file:
                file.write(_csv_line(_cells(row)))

    def checkpoint(self) -> None:
        self.run.seconds = self.budget.elapsed
        if self._writes:
            save_checkpoint(self.folder, self.trainer.average.spec, self.run, self.trainer.state())

    def finish(self, last: EpochRow | None) -> None:
        """Save the averaged model. Without a `last` epoch the run was interrupted, and keeps its checkpoint."""
        model, scored = self.trainer.agreed_average(), None
        if self.trainer.bfloat16:
            round_to_bfloat16(model)
        if self.validation:
            samples, results, scores = scored = validate(self.trainer, self.validation)
            threshold = best_threshold(Truth.of(samples), results) if self.run.chooses_threshold else None
            if threshold is not None:
                threshold = round(min(max(threshold, _THRESHOLD_RANGE[0]), _THRESHOLD_RANGE[1]), 3)
                model.spec = replace(model.spec, selection=replace(model.spec.selection, threshold=threshold))
            log.info("Validation: %s  threshold %g", _headline(scores), model.spec.selection.threshold)
            if last:
                last.ap, last.ap50 = scores.ap, scores.ap50
        # The others wait, as `torchrun` would stop the leader if one of them ended first with Ctrl-C's status.
        self.trainer.team.from_leader(lambda: self._save(scored, last))

    def _save(self, scored: Scored | None, last: EpochRow | None) -> None:
        save_model(self.trainer.average, self.folder)
        if last:
            self.epoch_ended(last)
        self._write_report(scored, finished=last is not None)
        if last:
            (self.folder / CHECKPOINT_FILE).unlink()
        log.info("Saved the model and %s in %s, after %s.", REPORT_FILE, self.folder, clock_time(self.budget.elapsed))

    def _write_report(self, scored: Scored | None, finished: bool) -> None:
        spec, ending = self.trainer.average.spec, "Finished" if finished else "Interrupted"
        notes = [
            f"{spec.describe()}.",
            f"Trained on {self.splits.description}.",
            f"{ending} after {self.trainer.steps} steps and {clock_time(self.budget.elapsed)}.",
        ]
        title = f"Training run: {absolute(self.folder).name}"
        write_score_page(self.folder / REPORT_FILE, title, notes, scored, spec.selection.threshold, self._curves())

    def _curves(self) -> Curves:
        epochs_per_step, trace = self.run.recipe.epochs_per_step(len(self.splits.train)), self.run.trace
        steps = np.cumsum([each.steps for each in trace], dtype=int)
        steps += self.trainer.steps - steps.max(initial=0)  # steps that were skipped are in no tally
        losses = [(step * epochs_per_step, *each.means) for step, each in zip(steps.tolist(), trace, strict=True)]
        scores = [(row.step * epochs_per_step, row.ap50, row.ap) for row in self.run.history if row.ap is not None]
        return Curves(np.array(losses), np.array(scores))


def _headline(scores: Scores) -> str:
    return "no objects" if scores.ap is None else f"AP {scores.ap:.3f}  AP50 {scores.ap50:.3f}"


def _cells(row: EpochRow) -> list[object]:
    return [f"{value:.6g}" if isinstance(value, float) else value for value in msgspec.structs.astuple(row)]


def _csv_line(cells: Sequence[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
