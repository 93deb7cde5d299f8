"""Models as self-describing `.safetensors` files."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
from torch import Tensor

from multibox.errors import ModelError
from multibox.files import write_atomically
from multibox.network.ssd import SSD
from multibox.spec import EXPERIENCE_KEY, METADATA_KEY, WEIGHTS_KEY, experience_from_json, spec_from_json


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    write_atomically(path, _serialised(tensors, metadata))


def _serialised(tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> bytes:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(packed, metadata)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is not a readable safetensors file: {error}") from error


def model_metadata(model: SSD) -> dict[str, str]:
    """What every file of a model says about it."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return {METADATA_KEY: model.spec.to_json(), WEIGHTS_KEY: digest.hexdigest()}


def weights_file(model: SSD) -> bytes:
    experience = {EXPERIENCE_KEY: msgspec.json.encode(model.experience).decode()} if model.experience else {}
    return _serialised(model.state_dict(), model_metadata(model) | experience)


def save_weights(model: SSD, path: Path) -> None:
    write_atomically(path, weights_file(model))


def load_weights(path: Path) -> SSD:
    """Rebuild a saved model, ready to predict. Nothing is downloaded."""
    tensors, metadata = read_tensors(path)
    model = SSD(spec_from_json(metadata.get(METADATA_KEY), path))
    model.experience = experience_from_json(metadata.get(EXPERIENCE_KEY), path)
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(f"The weights in {path} do not fit the model it describes: {error}") from error
    return model.eval()
