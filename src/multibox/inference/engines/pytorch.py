"""PyTorch: float32 on the CPU, where it is the reference for the other engines, and half precision on a GPU."""

from pathlib import Path

import numpy as np
import torch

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
        return cls(load_weights(path).to(choose_device(device)).to(memory_format=torch.channels_last))

    def run(self, pixels: np.ndarray, streaming: bool = False) -> tuple[np.ndarray, np.ndarray]:
        with torch.inference_mode(), torch.autocast("cuda" if self._on_gpu else "cpu", enabled=self._on_gpu):
            boxes, scores = self._graph(torch.from_numpy(pixels).to(self._device).permute(0, 3, 1, 2))
        return boxes.cpu().numpy(), scores.cpu().numpy()
