"""One optimiser step, and the state that steps build up."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from math import isfinite
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from multibox.errors import UsageError
from multibox.network.devices import fastest_precision
from multibox.network.ssd import SSD
from multibox.network.transfer import at_size
from multibox.notices import log
from multibox.training import whitening
from multibox.training.acceleration import prepare_for_training
from multibox.training.distributed import SINGLE_PROCESS, ProcessGroup
from multibox.training.guard import Classes, Guard
from multibox.training.input.batches import Batch
from multibox.training.losses import Losses
from multibox.training.muon import Muon
from multibox.training.recipe import LEAST_SHARD, Recipe
from multibox.training.solver import build_optimisers, rate_factor
from multibox.training.targets import Targets

Criterion = Callable[[Tensor, Tensor, Targets], Losses]  # of offsets and logits
EMA_PREFIX = "average"  # in a trainer's state
_EMA_EVERY = 4  # steps


def precision_for(recipe: Recipe, device: torch.device) -> torch.dtype:
    return fastest_precision(device) if recipe.precision == "auto" else getattr(torch, recipe.precision)


class Trainer:
    """Trains a private copy of a model, and keeps `self.ema`, the exponential moving average of its weights, for use.

    `loss_for` is given that copy, which is on the device and has the default boxes of a training crop. `goes_on` is
    for a model that detects already, and is to be guarded.
    """

    def __init__(
        self,
        model: SSD,
        loss_for: Callable[[SSD], Criterion],
        recipe: Recipe,
        device: torch.device,
        group: ProcessGroup = SINGLE_PROCESS,
        goes_on: Classes | None = None,
    ) -> None:
        if group.size > 1 and recipe.batch < LEAST_SHARD * group.size:
            raise UsageError(f"{group.size} processes need a recipe.batch of at least {LEAST_SHARD * group.size}.")
        self.recipe, self.device, self.group = recipe, device, group
        self._precision = precision_for(recipe, device)
        self.bfloat16 = self._precision == torch.bfloat16
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._precision == torch.float16)
        self.ema = deepcopy(model).to(device).to(memory_format=torch.channels_last).eval()
        crop = recipe.augmentation.crop
        self._live = deepcopy(at_size(model, crop) if crop else model).to(device).to(memory_format=torch.channels_last)
        prepare_for_training(self._live, recipe)
        self.guard = Guard(self.ema, goes_on, recipe.guard) if goes_on else None
        self._loss = loss_for(self._live)
        self._ddp = _distributed(self._live) if group.size > 1 else None
        self._learning = [parameter for parameter in self._live.parameters() if parameter.requires_grad]
        self._optimisers = build_optimisers(self._live, recipe.solver, self.bfloat16)
        self._live_floats, self._ema_floats = _floats(self._live), _floats(self.ema)
        self._statistics = [each for name, each in self._live.named_buffers() if "running_" in name]
        self._good_statistics = [each.clone() for each in self._statistics]
        self.steps = 0

    def compile(self, example: Batch) -> None:
        """Now, so that the schedule's clock does not run meanwhile. Only the network: the loss has changing shapes."""
        _copy(self._good_statistics, self._statistics)
        try:
            vars(self._live)["forward"] = torch.compile(self._live.forward, dynamic=False)
            offsets, logits = self._predict(self._live, example)
            torch.autograd.grad(offsets.sum() + logits.sum(), self._learning, allow_unused=True)
        except Exception as error:  # compilers fail in many ways, and the network runs without one
            vars(self._live).pop("forward", None)
            log.warning("Compiling failed, and training goes on without it: %s", str(error).partition("\n")[0])
        _copy(self._statistics, self._good_statistics)

    def broadcast_ema(self) -> None:
        """Take rank 0's. Processes have the same weights, but each has seen other pictures with its batch norms."""
        if self.group.size > 1:
            statistics = {name: each for name, each in self.ema.named_buffers() if "running_" in name}
            agreed = self.group.from_rank_zero(lambda: {name: each.cpu() for name, each in statistics.items()})
            self.ema.load_state_dict(agreed, strict=False)

    def step(self, batches: Sequence[Batch], progress: float) -> tuple[float, float] | None:
        """Learn from the batches together. Returns the class and box loss, or None if a non-finite step was skipped."""
        self.steps += 1
        _copy(self._good_statistics, self._statistics)
        losses = self._accumulate_gradients(batches)
        gradients = [parameter.grad for parameter in self._learning if parameter.grad is not None]
        gradient_norm = torch.nn.utils.get_total_norm(gradients)

        # One wait for the device, and one exchange, after which every process decides alike.
        local = torch.cat([losses, gradient_norm[None]]).tolist()
        class_loss, box_loss, norm = map(fmean, self.group.all_gather(*local))
        loss_is_finite = isfinite(class_loss + box_loss)
        if loss_is_finite and isfinite(norm):
            self._whiten(batches[0])
            self._update_weights(gradients, norm, progress)
            self._update_ema()
            return class_loss, box_loss
        _copy(self._statistics, self._good_statistics)
        # In float16, gradients overflow now and then by design: that is how the scaler finds its limit.
        only_overflowed = loss_is_finite and self._scaler.get_scale() > 1
        return (class_loss, box_loss) if only_overflowed else None

    def _accumulate_gradients(self, batches: Sequence[Batch]) -> Tensor:
        """Leaves the mean gradient in the parameters, unscaled. Returns the mean class and box loss."""
        for optimiser in self._optimisers:
            optimiser.zero_grad()
        terms = torch.zeros(2, device=self.device)
        for batch in batches:
            with self._ddp.no_sync() if self._ddp and batch is not batches[-1] else nullcontext():
                losses = self._losses(batch)
                self._scaler.scale(losses.total / len(batches)).backward()
            terms += torch.stack(losses).detach() / len(batches)
        for optimiser in self._optimisers:
            self._scaler.unscale_(optimiser)
        self._scaler.update()
        return terms

    def _losses(self, batch: Batch) -> Losses:
        (offsets, logits), targets = self._predict(self._ddp or self._live, batch), batch.targets.to(self.device)
        if not (self.guard and self.guard.distils):
            return self._loss(offsets, logits, targets)
        classes, boxes = self._loss(offsets, self.guard.without_absent(logits), targets)
        return Losses(
            classes + self.guard.distillation((offsets, logits), self._predict(self.guard.start, batch)), boxes
        )

    def _predict(self, network: Callable[[Tensor], tuple[Tensor, Tensor]], batch: Batch) -> tuple[Tensor, Tensor]:
        pixels = batch.pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        with torch.autocast(self.device.type, self._precision, enabled=self._precision != torch.float32):
            return network(pixels)

    def _whiten(self, batch: Batch) -> None:
        muon, damping = self._optimisers[-1], self.recipe.solver.whitening
        is_first_update = not any(muon.state.values())
        if not (damping and isinstance(muon, Muon) and (is_first_update or whitening.is_due(self.steps))):
            return
        # A compiled network would not call the hooks. Processes must move alike, so one measures for all.
        run = partial(self._predict, partial(SSD.forward, self._live), batch)
        for name, moments in self.group.from_rank_zero(lambda: whitening.input_moments(self._live, run)).items():
            muon.whiten(self._live.get_parameter(name), moments, damping)

    def _update_weights(self, gradients: list[Tensor], norm: float, progress: float) -> None:
        solver = self.recipe.solver
        if 0 < solver.clip_norm < norm:
            torch._foreach_mul_(gradients, solver.clip_norm / norm)
        for optimiser in self._optimisers:
            for parameters in optimiser.param_groups:
                stride = 0 if self.steps % parameters["every"] else parameters["every"]
                parameters["lr"] = stride * parameters["peak_lr"] * rate_factor(solver, progress)
            optimiser.step()

    def _update_ema(self) -> None:
        """Its memory grows with the run, so that it always spans the same share of the steps taken."""
        updates_remembered = self.recipe.solver.average * self.steps / _EMA_EVERY
        if updates_remembered <= 1 or self.steps % _EMA_EVERY == 0:
            torch._foreach_lerp_(self._ema_floats, self._live_floats, 1 / max(updates_remembered, 1))

    def state(self) -> dict[str, Tensor]:
        """Every tensor that resuming needs, by name."""
        tensors = {"steps": torch.tensor(self.steps)}
        for prefix, model in self._models().items():
            tensors |= {f"{prefix}/{name}": tensor for name, tensor in model.state_dict().items()}
        for index, (_, moments) in enumerate(self._moments()):
            tensors |= {f"moment{index}/{name}": tensor for name, tensor in moments.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        parts = split_state(tensors)
        self.steps = int(tensors["steps"])
        for prefix, model in self._models().items():
            model.load_state_dict(parts[prefix])
        for index, (parameter, moments) in enumerate(self._moments()):
            for name, tensor in parts.get(f"moment{index}", {}).items():
                # Fused optimisers walk raw memory, so a moment must have its parameter's layout.
                like = torch.empty_like(parameter if tensor.shape == parameter.shape else tensor, device=self.device)
                moments[name] = like.copy_(tensor)

    def _models(self) -> dict[str, SSD]:
        return {"live": self._live, EMA_PREFIX: self.ema} | ({"start": self.guard.start} if self.guard else {})

    def _moments(self) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                yield from ((parameter, optimiser.state[parameter]) for parameter in group["params"])


def split_state(tensors: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """A trainer's state, by the prefixes of its names."""
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        prefix, _, name = key.partition("/")
        parts.setdefault(prefix, {})[name] = tensor
    return parts


def _distributed(model: SSD) -> DistributedDataParallel:
    design = model.spec.network
    has_idle_layers = bool(design.maps) and (not design.neck_channels or design.first_map_norm != "none")
    return DistributedDataParallel(model, find_unused_parameters=has_idle_layers)


def _floats(model: SSD) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
