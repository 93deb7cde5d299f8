"""Under torchrun: one step on this process's share of two batches. Saves its gradients as OUT/RANK.safetensors."""

import sys
from pathlib import Path

import torch
from msgspec.structs import replace

from multibox.data.loading import load_dataset
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.network.storage import write_tensors
from multibox.training.batches import Batch, Batches
from multibox.training.recipe import RECIPES
from multibox.training.targets import Targets
from multibox.training.team import ALONE, joining
from multibox.training.trainer import Trainer


def gradients(data, team=ALONE):
    torch.manual_seed(0)
    dataset = load_dataset(data)
    model = SSD(preset("mobile", dataset.classes, (64, 64)))
    recipe = replace(RECIPES["mobile"], precision="float32", batch=5, accumulate=2, frozen_stride=0, frozen_norms=False)
    with torch.no_grad():
        for _ in range(60):  # under fresh statistics every activation would vanish
            model(torch.rand(4, 3, 64, 64) * 255)
    trainer = Trainer(model, recipe, torch.device("cpu"), team)
    trainer._live.eval()
    whole = [Batches(dataset.samples, model.spec.input, recipe).batch(number) for number in range(2)]
    shares = [Batch(team.share(each.pixels), Targets(*map(team.share, each.targets)), each.names) for each in whole]
    losses = {"losses": torch.tensor(trainer.step(shares, 0.5))}
    return losses | {name: each.grad for name, each in trainer._live.named_parameters() if each.requires_grad}


if __name__ == "__main__":
    with joining("cpu") as (team, _):
        write_tensors(Path(sys.argv[2], f"{team.rank}.safetensors"), gradients(sys.argv[1], team), {})
