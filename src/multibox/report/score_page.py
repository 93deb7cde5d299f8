"""The page that a training run and `eval --out` write."""

from collections.abc import Sequence
from contextlib import suppress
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
from multibox.report.pages import BLUE, ORANGE, embed_crop, embed_figure, write_page

_WORST, _CROP_SIDE = 12, 160
_CLASSES_IN_MATRIX = 30
_RECALL_STEPS = 100
_MISS_COLOUR, _ALARM_COLOUR = 0, 2


class Curves(NamedTuple):
    losses: np.ndarray  # rows of epoch, class loss, box loss
    scores: np.ndarray  # rows of epoch, AP50, AP


def write_score_page(
    path: Path,
    title: str,
    notes: Sequence[str],
    scored: Scored | None,
    threshold: float,
    curves: Curves | None = None,
    levels: Levels | None = None,
) -> None:
    """A run without validation has no `scored`, and gets only its curves. `levels` are the model's."""
    values = _analysis(scored, threshold, levels) if scored else {"scores": None}
    plots = embed_figure(_plots(curves)) if curves else ""
    write_page(path, "scores.html", title=title, notes=notes, threshold=threshold, curves=plots, **values)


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


def _analysis(scored: Scored, threshold: float, levels: Levels | None) -> dict[str, Any]:
    truth, names = Truth.of(scored.samples), list(scored.scores.classes)
    mistakes = find_mistakes(truth, scored.results, len(names), threshold, _WORST)
    return {
        "scores": scored.scores,
        "precision_recall": _precision_recall(scored, truth, threshold),
        "confusion": _confusion(mistakes.confusion, names),
        "misses": _pictures(mistakes.misses, scored, _MISS_COLOUR, levels),
        "false_alarms": _pictures(mistakes.false_alarms, scored, _ALARM_COLOUR, levels),
    }


def _precision_recall(scored: Scored, truth: Truth, threshold: float) -> list[dict[str, Any]]:
    """For each class that has objects, its curve and its point at the threshold."""
    results, curves = scored.results, []
    claims = voc.claims(truth, results)
    for label, (name, each) in enumerate(scored.scores.classes.items()):
        if each.objects:
            mine = results.labels == label
            scores, hits = voc.hits_by_rank(claims[mine], results.scores[mine])
            passing = np.count_nonzero(scores > threshold)
            right = int(hits[passing - 1]) if passing else 0
            curve = voc.precision_by_recall(hits, each.objects, _RECALL_STEPS).round(3).tolist()
            point = {"precision": right / passing if passing else None, "recall": right / each.objects}
            curves.append({"name": name, "curve": curve, **point})
    return curves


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


def _pictures(mistakes: Sequence[Mistake], scored: Scored, colour: int, levels: Levels | None) -> list[dict[str, Any]]:
    names, pictures = list(scored.scores.classes), []
    for picture, box, label, score, other in mistakes:
        sample = scored.samples[picture]
        caption = {"file": sample.name, "name": names[label], "score": score, "other": other >= 0 and names[other]}
        with suppress(PictureError):
            pictures.append({"address": embed_crop(sample, box, _CROP_SIDE, colour, levels), **caption})
    return pictures
