"""Under torchrun: one step on this process's share of two batches. Saves its gradients as OUT/RANK.safetensors."""

import sys
from pathlib import Path

import torch
from msgspec.structs import replace

from multibox.data.loading import load_dataset
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.network.storage import write_tensors
from multibox.runs.start import build_trainer
from multibox.training.distributed import SINGLE_PROCESS, process_group
from multibox.training.input.batches import Batch, Batches
from multibox.training.recipe import RECIPES
from multibox.training.targets import Targets


def gradients(data, group=SINGLE_PROCESS):
    torch.manual_seed(0)
    dataset = load_dataset(data)
    model = SSD(preset("mobile", dataset.classes, (64, 64)))
    recipe = replace(RECIPES["mobile"], precision="float32", batch=5, accumulate=2, frozen_stride=0, frozen_norms=False)
    with torch.no_grad():
        for _ in range(60):  # under fresh statistics every activation would vanish
            model(torch.rand(4, 3, 64, 64) * 255)
    trainer = build_trainer(model, recipe, torch.device("cpu"), group)
    trainer._live.eval()
    whole = [Batches(dataset.samples, model.spec.input, recipe).batch(number) for number in range(2)]
    shares = [Batch(group.shard(each.pixels), Targets(*map(group.shard, each.targets)), each.names) for each in whole]
    losses = {"losses": torch.tensor(trainer.step(shares, 0.5))}
    return losses | {name: each.grad for name, each in trainer._live.named_parameters() if each.requires_grad}


if __name__ == "__main__":
    with process_group("cpu") as (group, _):
        write_tensors(Path(sys.argv[2], f"{group.rank}.safetensors"), gradients(sys.argv[1], group), {})
