"""A run that goes on from a model: what that model has been trained on, and whether the run improved on it."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from msgspec.structs import replace

from multibox.data.audit import class_counts
from multibox.data.dataset import Sample
from multibox.data.holdout import TrainingSplits
from multibox.data.identity import is_unseen, listed
from multibox.evaluation.scores import Scores
from multibox.notices import log
from multibox.runs.rules import Past
from multibox.spec import Experience, ModelSpec
from multibox.training.guard import Classes
from multibox.training.recipe import Recipe


def past(earlier: Experience, training: np.ndarray) -> Past:
    """`training` are the checksums of this run's pictures. Any of them that are not listed may be the unlisted ones."""
    missing = len(np.setdiff1d(listed(earlier), training))
    missing += max(0, earlier.unlisted - len(np.setdiff1d(training, listed(earlier))))
    return Past(earlier.samples, missing, earlier.mirrored, earlier.recoloured)


def with_run(earlier: Experience, training: np.ndarray, recipe: Recipe) -> Experience:
    """But for the run's samples, which are known at its end."""
    pictures, changes = np.union1d(listed(earlier), training).tobytes(), recipe.augmentation
    return replace(earlier, pictures=pictures, mirrored=changes.flip_x > 0, recoloured=changes.colour.hue > 0)


def class_changes(start: ModelSpec, classes: Sequence[str], training: Sequence[Sample]) -> Classes:
    counts = class_counts(training, len(classes))
    changes = Classes(
        new=tuple(label for label, name in enumerate(classes) if name not in start.classes),
        absent=tuple(label for label, name in enumerate(classes) if name in start.classes and not counts[label]),
    )
    if changes.new:
        log.info("New classes: %s.", ", ".join(classes[label] for label in changes.new))
    if changes.absent:
        names = ", ".join(classes[label] for label in changes.absent)
        log.info("Kept, though no training picture is labelled with them: %s. --classes can drop them.", names)
    return changes


def without_seen(splits: TrainingSplits, experience: Experience) -> TrainingSplits:
    """A picture that an earlier run trained on must not validate this one."""
    unseen = list(compress(splits.validation, is_unseen(splits.validation, experience)))
    if seen := len(splits.validation) - len(unseen):
        log.info("  The earlier model trained on %d of the validation pictures, so those are left out.", seen)
    return splits._replace(validation=unseen)


def has_lost(before: Scores, after: Scores, changes: Classes) -> bool:
    """Scores that say nothing about a new class cannot speak for a model that lacks it."""
    scores = list(after.classes.values())
    untested = changes.new and not any(scores[label].objects for label in changes.new)
    return not untested and (after.ap or 0) < (before.ap or 0)
