"""PyTorch: float32 on the CPU, where it is the reference for the other engines, and half precision on a GPU."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from multibox.network.devices import choose_device
from multibox.network.ssd import SSD, DetectionGraph
from multibox.network.storage import load_weights


def sees_gpu() -> bool:
    return torch.cuda.is_available()


class TorchEngine:
    name = "torch"

    def __init__(self, model: SSD) -> None:
        self.spec = model.spec
        self._graph = DetectionGraph(model).eval()
        self._device = model.mean.device
        self._on_gpu = self._device.type == "cuda"
        self.batch, self.lanes = (32, 4) if self._on_gpu else (4, 1)

    @classmethod
    def open(cls, path: Path, device: str, threads: int | None) -> "TorchEngine":
        if threads:
            torch.set_num_threads(threads)
        model = load_weights(path).to(choose_device(device)).to(memory_format=torch.channels_last)
        if model.mean.is_cuda:
            for layer in model.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.half()  # or autocast would convert it for every batch
        return cls(model)

    def run(self, pixels: np.ndarray, streaming: bool = False, floor: float = 0) -> tuple[np.ndarray, np.ndarray]:
        with torch.inference_mode(), torch.autocast("cuda" if self._on_gpu else "cpu", enabled=self._on_gpu):
            boxes, scores = self._graph(torch.from_numpy(pixels).to(self._device).permute(0, 3, 1, 2))
            if self._on_gpu and floor:
                boxes, scores = candidates(boxes, scores, floor)
        return boxes.cpu().numpy(), scores.cpu().numpy()


def candidates(boxes: Tensor, scores: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    """Each picture's best boxes, in their own order: as many as pass `floor` in the fullest picture of the batch."""
    best = scores.amax(2)
    rows = best.topk(max(1, int((best > floor).sum(1).max()))).indices.sort().values[..., None]
    return boxes.take_along_dim(rows, 1), scores.take_along_dim(rows, 1)
