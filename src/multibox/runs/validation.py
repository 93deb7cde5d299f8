"""Scoring the model in training, and choosing its threshold."""

from collections.abc import Sequence
from dataclasses import replace

from multibox.data.dataset import Sample
from multibox.evaluation import voc
from multibox.evaluation.scores import Scored, Scores, score_results
from multibox.evaluation.tables import Truth
from multibox.evaluation.thresholds import at_threshold, best_threshold
from multibox.inference.detector import Detector
from multibox.inference.engines.pytorch import TorchEngine
from multibox.network.ssd import SSD
from multibox.runs.scoring import detect_each, tabulate
from multibox.spec import ModelSpec
from multibox.training.trainer import Trainer

_THRESHOLD_RANGE = (0.05, 0.95)


def validate(trainer: Trainer, samples: Sequence[Sample], model: SSD | None = None) -> Scored:
    """Score the EMA, or `model`. Each picture is looked at by one process, and every process gets all the scores."""
    trainer.broadcast_ema()
    group, detector = trainer.group, Detector(TorchEngine(model or trainer.ema))
    found: list = [None] * len(samples)
    ours = list(detect_each(detector, group.shard(samples), detector.classes))
    for rank, shard in enumerate(group.all_gather_object(ours)):
        found[rank :: group.size] = shard
    read, results = tabulate(samples, found)
    return Scored(read, results, score_results(read, results, detector.classes))


def choose_threshold(scored: Scored) -> float | None:
    threshold = best_threshold(Truth.of(scored.samples), scored.results)
    return None if threshold is None else round(min(max(threshold, _THRESHOLD_RANGE[0]), _THRESHOLD_RANGE[1]), 3)


def at_thresholds(scored: Scored, spec: ModelSpec) -> Scored:
    """With each class's precision and recall."""
    curves = voc.class_curves(Truth.of(scored.samples), scored.results, len(spec.classes))
    classes = {
        name: replace(each, **at_threshold(curve, spec.selection.threshold_of(name))._asdict())
        for (name, each), curve in zip(scored.scores.classes.items(), curves, strict=True)
    }
    return scored._replace(scores=replace(scored.scores, classes=classes))


def headline(scores: Scores) -> str:
    return "no objects" if scores.ap is None else f"AP {scores.ap:.3f}  AP50 {scores.ap50:.3f}"
