"""The page that a training run and `eval --out` write."""

from collections.abc import Sequence
from contextlib import suppress
from math import dist
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from multibox.data.tones import Levels
from multibox.errors import PictureError
from multibox.evaluation import voc
from multibox.evaluation.mistakes import Mistake, find_mistakes
from multibox.evaluation.scores import Scored
from multibox.evaluation.tables import Truth
from multibox.evaluation.thresholds import at_threshold
from multibox.report.pages import (
    BLUE,
    DETECTION_COLOUR,
    LABEL_COLOUR,
    ORANGE,
    Colour,
    embed_crop,
    embed_figure,
    write_page,
)

_WORST, _CROP_SIDE = 18, 160
_CLASSES_IN_MATRIX = 30
_RECALL_STEPS = 100
_MARKED_THRESHOLDS, _LEAST_GAP = (0.5, 0.3, 0.7, 0.1, 0.9, 0.2, 0.4, 0.6, 0.8), 0.16


class Curves(NamedTuple):
    losses: np.ndarray  # rows of epoch, class loss, box loss
    scores: np.ndarray  # rows of epoch, AP50, AP


def write_score_page(
    path: Path,
    title: str,
    notes: Sequence[str],
    scored: Scored | None,
    curves: Curves | None = None,
    levels: Levels | None = None,
) -> None:
    """A run without validation has no `scored`, and gets only its curves. Mistakes count at the scores' thresholds."""
    values = _analysis(scored, levels) if scored else {"scores": None}
    plots = embed_figure(_plots(curves)) if curves else ""
    write_page(path, "scores.html", title=title, notes=notes, curves=plots, **values)


def _plots(curves: Curves) -> Figure:
    figure = Figure(figsize=(10.8, 3.2))
    figure.subplots_adjust(0.06, 0.16, 0.99, 0.96, 0.18)
    plots = (
        (curves.losses, "loss", ("classes", "boxes"), None),
        (curves.scores, "validation score", ("AP50", "AP"), 1.02),
    )
    for axes, (rows, name, labels, top) in zip(figure.subplots(1, 2), plots, strict=True):
        axes.set_visible(len(rows) > 0)
        if len(rows):
            axes.set_prop_cycle(color=[BLUE, ORANGE])
            axes.plot(rows[:, 0], rows[:, 1:], label=labels, marker="." if len(rows) < 40 else "")
            axes.set(xlabel="epoch", ylabel=name, xlim=0, ylim=(0, top))
            axes.legend(frameon=False)
    return figure


def _analysis(scored: Scored, levels: Levels | None) -> dict[str, Any]:
    truth, names, classes = Truth.of(scored.samples), list(scored.scores.classes), scored.scores.classes.values()
    thresholds = np.array([1 if each.threshold is None else each.threshold for each in classes])
    worst_first = np.argsort([np.inf if each.ap is None else each.ap for each in classes], kind="stable").tolist()
    mistakes = find_mistakes(truth, scored.results, thresholds, worst_first, _WORST)
    curves = [_curve(each) for each in voc.class_curves(truth, scored.results, len(names))]
    return {
        "scores": scored.scores,
        "precision_recall": {names[label]: curves[label] for label in worst_first if curves[label]},
        "confusion": _confusion(mistakes.confusion, names),
        "misses": _pictures(mistakes.misses, scored, LABEL_COLOUR, levels),
        "false_alarms": _pictures(mistakes.false_alarms, scored, DETECTION_COLOUR, levels),
    }


def _curve(curve: voc.Curve) -> dict[str, Any] | None:
    """Precision by recall, and as many round thresholds as there is room to write."""
    if not curve.objects:
        return None
    marks: dict[float, tuple[float, float]] = {}
    for threshold, precision, recall, _ in (at_threshold(curve, each) for each in _MARKED_THRESHOLDS):
        if (
            threshold
            and precision
            and recall
            and recall > _LEAST_GAP
            and all(dist((recall, precision), at) > _LEAST_GAP for at in marks.values())
        ):
            marks[threshold] = recall, precision
    return {"line": voc.precision_by_recall(curve.hits, curve.objects, _RECALL_STEPS).round(3).tolist(), "marks": marks}


def _confusion(counts: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """The classes that occur; of many, those with the most mistakes."""
    involved = (counts.sum(0) + counts.sum(1))[:-1]
    occurring = np.flatnonzero(involved)
    wrong = (involved - 2 * counts.diagonal()[:-1])[occurring]
    shown = np.sort(occurring[np.argsort(-wrong, kind="stable")[:_CLASSES_IN_MATRIX]]).tolist()
    cells = np.ix_([*shown, -1], [*shown, -1])
    return {
        "names": [names[label] for label in shown],
        "counts": counts[cells].tolist(),
        "shares": (counts / counts.sum(1, keepdims=True).clip(min=1))[cells].round(2).tolist(),
        "left_out": len(occurring) - len(shown),
    }


def _pictures(
    mistakes: Sequence[Mistake], scored: Scored, colour: Colour, levels: Levels | None
) -> list[dict[str, Any]]:
    names, pictures = list(scored.scores.classes), []
    for picture, box, label, score, other in mistakes:
        sample = scored.samples[picture]
        caption = {"file": sample.name, "name": names[label], "score": score, "other": other >= 0 and names[other]}
        with suppress(PictureError):
            pictures.append({"address": embed_crop(sample, {colour: box}, _CROP_SIDE, levels), **caption})
    return pictures
