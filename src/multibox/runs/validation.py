"""Scoring the model in training, and choosing its threshold."""

from collections.abc import Sequence

from multibox.data.dataset import Sample
from multibox.evaluation.scores import Scored, Scores, score_results
from multibox.evaluation.tables import Truth
from multibox.evaluation.voc import best_threshold
from multibox.inference.detector import Detector
from multibox.inference.engines.pytorch import TorchEngine
from multibox.runs.scoring import detect_each, tabulate
from multibox.training.trainer import Trainer

_THRESHOLD_RANGE = (0.05, 0.95)


def validate(trainer: Trainer, samples: Sequence[Sample]) -> Scored:
    """Score the EMA. Each picture is looked at by one process, and every process gets the scores of them all."""
    trainer.broadcast_ema()
    group, detector = trainer.group, Detector(TorchEngine(trainer.ema))
    found: list = [None] * len(samples)
    for rank, shard in enumerate(group.all_gather_object(detect_each(detector, group.shard(samples)))):
        found[rank :: group.size] = shard
    read, results = tabulate(samples, found)
    return Scored(read, results, score_results(read, results, detector.classes))


def choose_threshold(scored: Scored) -> float | None:
    threshold = best_threshold(Truth.of(scored.samples), scored.results)
    return None if threshold is None else round(min(max(threshold, _THRESHOLD_RANGE[0]), _THRESHOLD_RANGE[1]), 3)


def headline(scores: Scores) -> str:
    return "no objects" if scores.ap is None else f"AP {scores.ap:.3f}  AP50 {scores.ap50:.3f}"
