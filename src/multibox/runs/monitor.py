"""What happens beside the steps of a run: the progress bar, validation, checkpoints, and the saved result."""

from copy import deepcopy
from math import ceil

import numpy as np
from msgspec.structs import replace

from multibox.data.holdout import TrainingSplits
from multibox.data.summary import representative
from multibox.evaluation.scores import Scored
from multibox.files import REPORT_FILE, absolute
from multibox.network.ssd import SSD
from multibox.notices import log
from multibox.report.progress import TrainingProgress, clock_time
from multibox.report.score_page import Curves, write_score_page
from multibox.runs.checkpoints import Checkpoint, Run
from multibox.runs.folder import REJECTED_FILE, RunFolder
from multibox.runs.going_on import has_lost
from multibox.runs.settings import to_toml
from multibox.runs.validation import at_thresholds, choose_threshold, headline, validate
from multibox.spec import ModelSpec
from multibox.training.budget import Budget
from multibox.training.history import EpochRow, Tally
from multibox.training.rounding import round_to_bfloat16
from multibox.training.trainer import Trainer

_TRACE_POINTS = 60
_SECONDS_TO_STOP = 5  # Docker kills a job ten seconds after asking it to stop
_LEAST_AP50, _PICTURES_FOR_A_SIGN_OF_LIFE = 0.05, 16


class Monitor:
    """The training loop's observer. Every process validates, and only rank 0 has a `folder`."""

    def __init__(
        self, folder: RunFolder | None, run: Run, trainer: Trainer, budget: Budget, splits: TrainingSplits
    ) -> None:
        self._folder, self._run, self._trainer, self._budget, self._splits = folder, run, trainer, budget, splits
        self._validation = splits.validation[:: run.validation_stride]
        self.bar = TrainingProgress()
        self.bar.epoch = run.history[-1].epoch + 1 if run.history else 1
        if folder:
            folder.begin(self._checkpoint(), to_toml(trainer.ema.spec, run.recipe, run.chooses_threshold))

    def stepped(self, progress: float, losses: tuple[float, float], seconds_left: float) -> None:
        self.bar.update(progress, sum(losses), seconds_left)
        trace = self._run.trace
        if not trace or len(trace) < progress * _TRACE_POINTS:
            trace.append(Tally())
        trace[-1].add(*losses)

    def validate(self) -> tuple[float | None, float | None]:
        if not self._validation:
            return None, None
        scores = validate(self._trainer, self._validation).scores
        self.bar.scores = f"{headline(scores)} at epoch {self.bar.epoch}  "  # the next may be long in coming
        return scores.ap, scores.ap50

    def epoch_ended(self, row: EpochRow) -> None:
        self._run.history.append(row)
        self.bar.epoch = row.epoch + 1
        if self._folder:
            self._folder.add_epoch(row)

    def checkpoint(self) -> None:
        if self._folder:
            self._folder.save_checkpoint(self._checkpoint())

    def _checkpoint(self) -> Checkpoint:
        self._run.seconds = self._budget.elapsed
        return Checkpoint(self._trainer.ema.spec, self._run, self._trainer.state())

    def finish(self, last: EpochRow | None) -> None:
        """Save the EMA of the weights. Without a `last` epoch the run was interrupted, and keeps its checkpoint."""
        model = self._trainer.ema
        model.experience = self._run.experience_after(self._trainer.steps)
        self._trainer.broadcast_ema()
        if self._trainer.bfloat16:
            round_to_bfloat16(model)
        hurry = 1 if last else max(1, ceil(self._run.finishing_seconds / _SECONDS_TO_STOP))
        scored = validate(self._trainer, self._validation[::hurry]) if self._validation else None
        notes: list[str] = []
        worse = None
        if scored:
            if last:
                last.ap, last.ap50 = scored.scores.ap, scored.scores.ap50
            if self._trainer.guard:
                scored, notes, worse = self._keep_the_better(scored)
            if self._run.chooses_threshold and not worse and (threshold := choose_threshold(scored)):
                model.spec = self._with_threshold(model.spec, threshold)
            log.info("Validation: %s  threshold %g", headline(scored.scores), model.spec.selection.threshold)
        elif self._trainer.guard:
            log.warning("No picture validates, so it is not known whether this model is better than the earlier one.")
        notes += self._warn_if_nothing_is_learned(scored)
        # The others wait, as `torchrun` would stop rank 0 if one of them ended first with Ctrl-C's status.
        self._trainer.group.from_rank_zero(lambda: self._save(scored, last, notes, worse))

    def _keep_the_better(self, after: Scored) -> tuple[Scored, list[str], SSD | None]:
        """Leaves it in the EMA. Returns its scores, notes on the two, and the trained model if that was the worse."""
        guard, model = self._trainer.guard, self._trainer.ema
        assert guard and self._run.goes_on
        before = validate(self._trainer, after.samples, guard.start)
        notes = [
            f"Before: {headline(before.scores)}. After: {headline(after.scores)}. Both on {len(after.samples)} "
            "pictures that neither run is known to have trained on."
        ]
        log.info("%s", *notes)
        if not has_lost(before.scores, after.scores, self._run.goes_on):
            return after, notes, None
        worse = deepcopy(model)
        model.load_state_dict(guard.start.state_dict())
        notes.append(f"Training on did not help, so the earlier weights stay. The new ones are in {REJECTED_FILE}.")
        if new := self._run.goes_on.new:
            notes[-1] += f" Only those have learned {', '.join(model.spec.classes[label] for label in new)}."
        log.warning("%s", notes[-1])
        return before, notes, worse

    def _with_threshold(self, spec: ModelSpec, threshold: float) -> ModelSpec:
        """Classes that the run did not train keep theirs."""
        absent = self._run.goes_on.absent if self._run.goes_on else ()
        kept = spec.selection.class_thresholds | {spec.classes[label]: spec.thresholds[label] for label in absent}
        return replace(spec, selection=replace(spec.selection, threshold=threshold, class_thresholds=kept))

    def _warn_if_nothing_is_learned(self, scored: Scored | None) -> list[str]:
        if not scored or scored.scores.ap50 is None:
            known = representative(self._splits.train)
            scored = validate(self._trainer, known[:: ceil(len(known) / _PICTURES_FOR_A_SIGN_OF_LIFE)])
        if scored.scores.ap50 is None or scored.scores.ap50 >= _LEAST_AP50:
            return []
        warning = (
            f"This model has learned next to nothing: AP50 is {scored.scores.ap50:.3f} after {self._trainer.steps} "
            "steps. Give it a larger budget or a less busy machine, and look at the labels with `multibox check`."
        )
        log.warning("%s", warning)
        return [warning]

    def _save(self, scored: Scored | None, last: EpochRow | None, remarks: list[str], worse: SSD | None) -> None:
        folder, spec = self._folder, self._trainer.ema.spec
        assert folder
        if last:
            self.epoch_ended(last)
        notes = [
            f"{spec.describe()}.",
            f"Trained on {self._splits.description}.",
            f"{'Finished' if last else 'Interrupted'} after {self._trainer.steps} steps "
            f"and {clock_time(self._budget.elapsed)}.",
            *remarks,
        ]
        title = f"Training run: {absolute(folder.path).name}"
        page = title, notes, scored and at_thresholds(scored, spec), self._curves(), spec.input.levels
        folder.save_model(self._trainer.ema, worse)
        folder.save_report(lambda path: write_score_page(path, *page))
        if last:
            folder.finish()
        took = clock_time(self._budget.elapsed)
        log.info("Saved the model and %s in %s, after %s.", REPORT_FILE, folder.workplace, took)
        if folder.workplace != folder.path:
            log.info("The earlier run stays in %s until this one has finished.", folder.path)

    def _curves(self) -> Curves:
        epochs_per_step, trace = self._run.recipe.epochs_per_step(len(self._splits.train)), self._run.trace
        steps = np.cumsum([each.steps for each in trace], dtype=int)
        steps += self._trainer.steps - steps.max(initial=0)  # steps that were skipped are in no tally
        losses = [(step * epochs_per_step, *each.means) for step, each in zip(steps.tolist(), trace, strict=True)]
        scores = [(row.step * epochs_per_step, row.ap50, row.ap) for row in self._run.history if row.ap is not None]
        return Curves(np.array(losses), np.array(scores))
