"""One optimiser step, and the state that steps build up."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from math import inf
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from multibox.errors import UsageError
from multibox.network.devices import fastest_precision
from multibox.network.ssd import SSD
from multibox.network.transfer import at_size
from multibox.training.acceleration import prepare_for_training
from multibox.training.batches import Batch
from multibox.training.losses import Losses, MultiBoxLoss
from multibox.training.recipe import Recipe
from multibox.training.solver import build_optimisers, rate_factor
from multibox.training.team import ALONE, Team

LEAST_SHARE = 2  # pictures of a batch for each process, which batch norms need
_AVERAGE_EVERY = 4


class Trainer:
    """Trains a private copy of a model, and keeps `self.average`, the running mean of its weights, for use."""

    def __init__(self, model: SSD, recipe: Recipe, device: torch.device, team: Team = ALONE) -> None:
        if team.size > 1 and recipe.batch < LEAST_SHARE * team.size:
            raise UsageError(f"{team.size} processes need a recipe.batch of at least {LEAST_SHARE * team.size}.")
        self.recipe, self.device, self.team = recipe, device, team
        self._precision = fastest_precision(device) if recipe.precision == "auto" else getattr(torch, recipe.precision)
        self.bfloat16 = self._precision == torch.bfloat16
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._precision == torch.float16)
        self.average = deepcopy(model).to(device).to(memory_format=torch.channels_last).eval()
        crop = recipe.augmentation.crop
        self._live = deepcopy(at_size(model, crop) if crop else model).to(device).to(memory_format=torch.channels_last)
        prepare_for_training(self._live, recipe, cpu_bfloat16=self.bfloat16 and device.type == "cpu")
        self._loss = MultiBoxLoss(self._live, recipe.matching, recipe.loss, team)
        self._joined = _joined(self._live) if team.size > 1 else None
        self._forward: Callable[[Tensor], tuple[Tensor, Tensor]] = self._joined or self._live
        self._learning = [parameter for parameter in self._live.parameters() if parameter.requires_grad]
        self._optimisers = build_optimisers(self._live, recipe.solver, self.bfloat16)
        self._live_floats, self._average_floats = _floats(self._live), _floats(self.average)
        self._statistics = [each for name, each in self._live.named_buffers() if "running_" in name]
        self._good_statistics = [each.clone() for each in self._statistics]
        self.steps = 0

    def compile(self) -> None:
        """Only the network: the loss has shapes that change from batch to batch."""
        self._forward = torch.compile(self._forward, dynamic=False)

    def agreed_average(self) -> SSD:
        """The leader's. Processes have the same weights, but each has seen other pictures with its batch norms."""
        if self.team.size > 1:
            statistics = {name: each for name, each in self.average.named_buffers() if "running_" in name}
            agreed = self.team.from_leader(lambda: {name: each.cpu() for name, each in statistics.items()})
            self.average.load_state_dict(agreed, strict=False)
        return self.average

    def step(self, batches: Sequence[Batch], progress: float) -> tuple[float, float] | None:
        """Learn from the batches together. Returns the class and box loss, or None if a non-finite step was skipped."""
        solver = self.recipe.solver
        self.steps += 1
        _copy(self._good_statistics, self._statistics)
        for optimiser in self._optimisers:
            optimiser.zero_grad()
        terms = torch.zeros(2, device=self.device)
        for batch in batches:
            with self._joined.no_sync() if self._joined and batch is not batches[-1] else nullcontext():
                losses = self._losses(batch)
                self._scaler.scale(losses.total / len(batches)).backward()
            terms += torch.stack(losses).detach() / len(batches)
        for optimiser in self._optimisers:
            self._scaler.unscale_(optimiser)
        self._scaler.update()
        gradients = [parameter.grad for parameter in self._learning if parameter.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        class_loss, box_loss, length = map(fmean, self.team.pool(*torch.cat([terms, norm[None]]).tolist()))
        if not class_loss + box_loss + length < inf:
            _copy(self._statistics, self._good_statistics)
            # In float16, gradients overflow now and then by design: that is how the scaler finds its limit.
            return (class_loss, box_loss) if class_loss + box_loss < inf and self._scaler.get_scale() > 1 else None
        if 0 < solver.clip_norm < length:
            torch._foreach_mul_(gradients, solver.clip_norm / length)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * rate_factor(solver, progress)
            optimiser.step()
        span = solver.average * self.steps / _AVERAGE_EVERY
        if span <= 1 or self.steps % _AVERAGE_EVERY == 0:
            torch._foreach_lerp_(self._average_floats, self._live_floats, 1 / max(span, 1))
        return class_loss, box_loss

    def _losses(self, batch: Batch) -> Losses:
        pixels = batch.pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        with torch.autocast(self.device.type, self._precision, enabled=self._precision != torch.float32):
            offsets, logits = self._forward(pixels)
        return self._loss(offsets, logits, batch.targets.to(self.device))

    def state(self) -> dict[str, Tensor]:
        """Every tensor that resuming needs, by name."""
        tensors = {"steps": torch.tensor(self.steps)}
        for prefix, model in (("live", self._live), ("average", self.average)):
            tensors |= {f"{prefix}/{name}": tensor for name, tensor in model.state_dict().items()}
        for index, (_, moments) in enumerate(self._moments()):
            tensors |= {f"moment{index}/{name}": tensor for name, tensor in moments.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            prefix, _, name = key.partition("/")
            parts.setdefault(prefix, {})[name] = tensor
        self.steps = int(tensors["steps"])
        self._live.load_state_dict(parts["live"])
        self.average.load_state_dict(parts["average"])
        for index, (parameter, moments) in enumerate(self._moments()):
            for name, tensor in parts.get(f"moment{index}", {}).items():
                # Fused optimisers walk raw memory, so a moment must have its parameter's layout.
                like = torch.empty_like(parameter if tensor.shape == parameter.shape else tensor, device=self.device)
                moments[name] = like.copy_(tensor)

    def _moments(self) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                yield from ((parameter, optimiser.state[parameter]) for parameter in group["params"])


def _joined(model: SSD) -> DistributedDataParallel:
    design = model.spec.network
    has_idle_layers = bool(design.maps) and (not design.neck_channels or design.first_map_norm != "none")
    return DistributedDataParallel(model, find_unused_parameters=has_idle_layers)


def _floats(model: SSD) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
