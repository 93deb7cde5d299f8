"""Models as self-describing `.safetensors` files."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from multibox.errors import ModelError
from multibox.files import write_atomically
from multibox.network.ssd import SSD
from multibox.spec import METADATA_KEY, spec_from_json


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(packed, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is not a readable safetensors file: {error}") from error


def save_weights(model: SSD, path: Path) -> None:
    write_tensors(path, model.state_dict(), {METADATA_KEY: model.spec.to_json()})


def load_weights(path: Path) -> SSD:
    """Rebuild a saved model, ready to predict. Nothing is downloaded."""
    tensors, metadata = read_tensors(path)
    model = SSD(spec_from_json(metadata.get(METADATA_KEY), path))
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(f"The weights in {path} do not fit the model it describes: {error}") from error
    return model.eval()
