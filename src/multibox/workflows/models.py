"""From what a user calls a model to a detector."""

from pathlib import Path

from multibox.errors import naming_missing_extras
from multibox.files import StrPath
from multibox.inference.detector import Detector
from multibox.inference.loading import GRAPH_FILE, PACKAGED_FOLDER, WEIGHTS_FILE, open_engine
from multibox.inference.metadata import read_experience
from multibox.machine import cache_folder
from multibox.spec import Experience

_TORCH = "https://download.pytorch.org/models"
# The end of each file's name is the start of its SHA-256, and is checked.
READY_MODELS = {
    "ssd300-coco": f"{_TORCH}/ssd300_vgg16_coco-b556d3b4.pth",
    "ssdlite320-coco": f"{_TORCH}/ssdlite320_mobilenet_v3_large_coco-a79551df.pth",
}


def load(
    model: StrPath, *, engine: str = "auto", device: str = "auto", threads: int | None = None, brief: bool = False
) -> Detector:
    """Open a run folder, an `.onnx` or `.safetensors` file or a ready model, by default on the fastest engine.

    `brief` says that only a few pictures will follow, so that starting quickly counts for more.
    """
    path = locate(model)
    return Detector(open_engine(path, engine, device, threads, brief), path.absolute())


def as_detector(model: Detector | StrPath) -> Detector:
    return model if isinstance(model, Detector) else load(model)


def experience_of(detector: Detector) -> Experience:
    """Empty where its files do not say."""
    weights = detector.path and (detector.path / WEIGHTS_FILE if detector.path.is_dir() else detector.path)
    return (weights and weights.is_file() and read_experience(weights)) or Experience()


def locate(model: StrPath) -> Path:
    """The path of a model. A ready model that is not in the cache yet is downloaded and converted."""
    path = Path(model).expanduser()
    if str(model) == PACKAGED_FOLDER.name and not path.exists():
        return PACKAGED_FOLDER
    if str(model) not in READY_MODELS or path.exists():
        return path
    folder = cache_folder() / str(model)
    if not (folder / GRAPH_FILE).exists():
        with naming_missing_extras(f"The first use of {model}"):
            from multibox.exchange.ready_models import install
        install(READY_MODELS[str(model)], folder)
    return folder
