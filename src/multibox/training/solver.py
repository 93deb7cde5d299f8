"""The optimiser and its learning rate."""

from collections import defaultdict
from math import cos, pi
from typing import Any

import torch
from torch import nn

from multibox.network.ssd import SSD
from multibox.training.muon import Muon
from multibox.training.recipe import Solver


def build_optimisers(model: SSD, solver: Solver, bfloat16: bool) -> list[torch.optim.Optimizer]:
    """Optimisers that share the learning parameters out. Each group's `peak_lr` is its rate before the schedule."""
    multiples = dict.fromkeys(model.backbone.parameters(), solver.backbone_rate)
    multiples |= dict.fromkeys(model.class_predictors.parameters(), solver.class_rate)
    outputs = {*model.box_predictors.modules(), *model.class_predictors.modules()}
    groups = defaultdict(list)
    for layer in model.modules():
        mixes_channels = isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer not in outputs
        for name, parameter in layer.named_parameters(recurse=False):
            if parameter.requires_grad:
                rate = solver.rate * multiples.get(parameter, 1)
                rate *= solver.bias_rate if name == "bias" else 1
                decay = 0 if name == "bias" or isinstance(layer, nn.BatchNorm2d) else solver.weight_decay
                groups[solver.kind == "muon" and mixes_channels and name == "weight", rate, decay].append(parameter)
    plain: list[dict[str, Any]] = []
    orthogonal: list[dict[str, Any]] = []
    for (by_muon, rate, decay), parameters in groups.items():
        (orthogonal if by_muon else plain).append(
            {"params": parameters, "lr": rate, "peak_lr": rate, "weight_decay": decay}
        )
    if solver.kind == "sgd":
        return [torch.optim.SGD(plain, momentum=solver.momentum, fused=True)]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(plain, betas=(solver.momentum, 0.99), fused=True)]
    if orthogonal:
        optimisers.append(Muon(orthogonal, solver.momentum, torch.bfloat16 if bfloat16 else torch.float32))
    return optimisers


def rate_factor(solver: Solver, progress: float) -> float:
    """The share of the peak rate to use once `progress` of the budget is spent."""
    warmth = min(1.0, 0.02 + progress / solver.warm_up) if solver.warm_up else 1.0
    if solver.schedule == "cosine":
        return warmth * (0.01 + 0.99 * (1 + cos(pi * min(progress, 1))) / 2)
    return warmth * 0.1 ** sum(progress >= drop for drop in solver.drops)
