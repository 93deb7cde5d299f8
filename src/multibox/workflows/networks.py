"""From what a user calls a model or a size to PyTorch's side of it."""

import re

from multibox.errors import UsageError
from multibox.files import StrPath
from multibox.inference.loading import WEIGHTS_FILE, model_files
from multibox.network.ssd import SSD
from multibox.network.storage import load_weights
from multibox.training.checkpoints import CHECKPOINT_FILE, checkpoint_model
from multibox.workflows.models import locate


def load_network(model: StrPath) -> SSD:
    """The PyTorch network of a saved model, or of an unfinished run."""
    path = locate(model)
    if (path / CHECKPOINT_FILE).exists():
        return checkpoint_model(path)
    weights, _ = model_files(path)
    if not weights:
        raise UsageError(f"{model} is only an ONNX graph. This needs the run's {WEIGHTS_FILE}.")
    return load_weights(weights)


def size_settings(size: int | tuple[int, int] | str | None) -> dict[str, int]:
    """320, (640, 384) or "640x384" as settings."""
    if size is None:
        return {}
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    match = re.fullmatch(r"\s*(\d+)\s*(?:[xX\u00d7,]\s*(\d+)\s*)?", text)
    if not match:
        raise UsageError(f"The size {size!r} is neither one number, such as 320, nor WIDTHxHEIGHT, such as 640x384.")
    return {"model.input.width": int(match[1]), "model.input.height": int(match[2] or match[1])}
