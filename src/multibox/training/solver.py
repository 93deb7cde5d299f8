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
    backbones = nn.ModuleList([model.backbone, *([model.second.layers] if model.second else [])])
    multiples = dict.fromkeys(backbones.parameters(), solver.backbone_rate)
    multiples |= dict.fromkeys(nn.ModuleList([model.extras, model.neck, model.towers]).parameters(), solver.neck_rate)
    multiples |= dict.fromkeys(model.class_predictors.parameters(), solver.class_rate)
    multiples |= dict.fromkeys(model.box_predictors.parameters(), solver.box_rate)
    in_backbone = set(backbones.modules())
    # Muon usually leaves a network's last layers to AdamW, but their inputs need whitening too.
    outputs = set() if solver.whitening else {*model.box_predictors.modules(), *model.class_predictors.modules()}
    groups = defaultdict(list)
    for layer in model.modules():
        mixes_channels = isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer not in outputs
        for name, parameter in layer.named_parameters(recurse=False):
            if parameter.requires_grad:
                rate = solver.rate * multiples.get(parameter, 1)
                rate *= solver.bias_rate if name == "bias" else 1
                decay = 0 if name == "bias" or isinstance(layer, nn.BatchNorm2d) else solver.weight_decay
                by_muon = solver.kind == "muon" and mixes_channels and name == "weight"
                every = solver.backbone_every if by_muon and layer in in_backbone else 1
                groups[by_muon, rate, decay, every].append(parameter)
    plain: list[dict[str, Any]] = []
    orthogonal: list[dict[str, Any]] = []
    for (by_muon, rate, decay, every), parameters in groups.items():
        (orthogonal if by_muon else plain).append(
            {"params": parameters, "lr": rate, "peak_lr": rate, "weight_decay": decay, "every": every}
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
    if solver.schedule == "steps":
        return warmth * 0.1 ** sum(progress >= drop for drop in solver.drops)
    progress = min(progress, 1)
    left = (1 + cos(pi * progress)) / 2 if solver.schedule == "cosine" else 1 - progress
    return warmth * (0.01 + 0.99 * left)
