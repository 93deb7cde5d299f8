"""Writes this version's fixture, N.tar.xz. Run it once for each released format version, and never again.

It holds a model of each design and an unfinished run, with their outputs. Filters are short repeating patterns, which
lets 250 MB of them compress to almost nothing.
"""

import signal
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import multibox
from multibox.data.pictures import resize
from multibox.data.shapes import draw_dataset, draw_picture
from multibox.exchange.onnx_export import save_model
from multibox.network.presets import PRESETS, preset
from multibox.network.ssd import SSD, DetectionGraph
from multibox.network.storage import read_tensors, save_weights, write_tensors
from multibox.spec import FORMAT_VERSION
from multibox.training.trainer import Trainer

PERIOD = 61


def pattern(like):
    signs = torch.randint(2, (PERIOD,)) * 2.0 - 1
    return signs.repeat(like.numel() // PERIOD + 1)[: like.numel()].view(like.shape) / like[0].numel() ** 0.5


@torch.no_grad()
def write_model(name, folder, picture):
    model = SSD(preset(name, ("cat", "猫")))
    pixels = resize(picture, model.spec.input.size_wh)[None]
    batch = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.copy_(pattern(layer.weight))
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum, layer.bias.data = 1, torch.ones_like(layer.bias)
    model(torch.cat([batch, batch.flip(2), batch.flip(3), 255 - batch]))
    boxes, scores = (each.numpy()[:, ::7] for each in DetectionGraph(model).eval()(batch))
    if name == "mobile":
        save_model(model, folder)
    else:
        save_weights(model, folder / "model.safetensors")
    np.savez(folder / "expected.npz", pixels=pixels, every_seventh_box=boxes, every_seventh_score=scores)


def write_unfinished_run(folder):
    step = Trainer.step

    def interrupted(trainer, batches, progress):
        if progress:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, batches, progress)

    draw_dataset(folder / "data", {"train": 8, "val": 2}, side=64)
    Trainer.step = interrupted
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as run:
        try:
            multibox.train(folder / "data", run, epochs=4, size=64, settings={"recipe.pretrained": False})
        finally:
            tensors, metadata = read_tensors(Path(run, "checkpoint.safetensors"))
    for name, tensor in tensors.items():
        if tensor.ndim == 4:
            tensors[name] = pattern(tensor).abs() if name.endswith("_sq") else pattern(tensor)
        elif tensor.ndim == 1:
            tensors[name] = tensor[:1].expand_as(tensor)
    write_tensors(folder / "run/checkpoint.safetensors", tensors, metadata)


if __name__ == "__main__":
    torch.manual_seed(0)
    drawn = draw_picture(256, np.random.default_rng(0))[0] // 64 * 64
    target = Path(__file__).with_name(f"{FORMAT_VERSION}.tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        for each in PRESETS:
            write_model(each, Path(scratch, each), drawn)
        write_unfinished_run(Path(scratch, "unfinished"))
        with tarfile.open(target, "x:xz") as archive:
            archive.add(scratch, ".", filter=lambda member: member.replace(mtime=0, uname="", gname="", deep=False))
