"""From what a user calls a model to a detector, or to its network."""

from pathlib import Path

from multibox.files import StrPath
from multibox.inference.detector import Detector
from multibox.inference.loading import open_engine


def load(model: StrPath, *, engine: str = "auto", device: str = "auto", threads: int | None = None) -> Detector:
    """Open a run folder, an `.onnx` or a `.safetensors` file, by default on the fastest engine at hand."""
    return Detector(open_engine(locate(model), engine, device, threads))


def locate(model: StrPath) -> Path:
    return Path(model).expanduser()
