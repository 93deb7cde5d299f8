"""Keeping what a model has learned while it trains on without the pictures that taught it.

This is Learning without Forgetting (Li and Hoiem 2016): on the new pictures, its earlier outputs count as labels too.
"""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional

from multibox.network.ssd import SSD
from multibox.spec import Record

_SILENT = -20.0  # a logit that no loss minds
_OFFSET_BETA = 0.1

Outputs = tuple[Tensor, Tensor]  # offsets and logits


class Classes(Record, frozen=True):
    """How a run's classes differ from those of the model that it goes on from, as labels."""

    new: tuple[int, ...] = ()
    absent: tuple[int, ...] = ()  # which the model knows and no training picture is labelled with


class Guard:
    """`self.start` is the model as it was before the first step. An absent class has only it to go by."""

    def __init__(self, start: SSD, classes: Classes, weight: float) -> None:
        self.start = deepcopy(start).eval().requires_grad_(False)
        device, columns = start.mean.device, start.spec.class_logits
        weights = dict.fromkeys(columns, weight) | {columns[label]: 0.0 for label in classes.new}
        weights |= {columns[label]: max(1.0, weight) for label in classes.absent}
        held = [column for column in columns if weights[column]]
        self._held, self._weights = (
            torch.tensor(held, device=device),
            torch.tensor([weights[each] for each in held], device=device),
        )
        self._absent = torch.tensor([columns[label] for label in classes.absent], dtype=torch.long, device=device)
        self.distils = bool(held)

    def without_absent(self, logits: Tensor) -> Tensor:
        """For the loss, which would take an absent class's unlabelled objects for background."""
        return logits.index_fill(2, self._absent, _SILENT)

    def distillation(self, outputs: Outputs, earlier: Outputs) -> Tensor:
        """How far the scores have moved, and the boxes where the scores were high, for each object that was seen."""
        ours, theirs = self._log_odds(outputs[1]), self._log_odds(earlier[1])
        aims = theirs.sigmoid()
        entropy, least = (
            functional.binary_cross_entropy_with_logits(each, aims, self._weights, reduction="sum")
            for each in (ours, theirs)
        )
        moved = functional.smooth_l1_loss(outputs[0].float(), earlier[0].float(), reduction="none", beta=_OFFSET_BETA)
        sure = aims.square()
        boxes = (moved.sum(2) * (sure * self._weights).amax(2)).sum()
        return (entropy - least + boxes) / sure.amax(2).sum().clamp(min=len(aims))

    def _log_odds(self, logits: Tensor) -> Tensor:
        held = logits.index_select(2, self._held).float()
        return held - logits[..., :1] if self.start.spec.scores == "softmax" else held
