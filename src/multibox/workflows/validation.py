"""Scoring the model in training, with each picture looked at by one process of the team."""

from collections.abc import Sequence

from multibox.data.dataset import Sample
from multibox.evaluation.scores import Scored, score_results
from multibox.inference.detector import Detector
from multibox.inference.engines.pytorch import TorchEngine
from multibox.training.trainer import Trainer
from multibox.workflows.evaluate import detect_each, tabulate


def validate(trainer: Trainer, samples: Sequence[Sample]) -> Scored:
    """Every process gets the scores of all the pictures."""
    team, model = trainer.team, trainer.agreed_average()
    found: list = [None] * len(samples)
    for rank, share in enumerate(team.gather(detect_each(Detector(TorchEngine(model)), team.share(samples)))):
        found[rank :: team.size] = share
    read, results = tabulate(samples, found)
    return Scored(read, results, score_results(read, results, model.spec.classes))
