"""Everything needed to go on with a run, in one safetensors file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec
from torch import Tensor

from multibox.data.dataset import Sample
from multibox.errors import ModelError
from multibox.network.ssd import SSD
from multibox.network.storage import read_tensors, write_tensors
from multibox.spec import METADATA_KEY, ModelSpec, spec_from_json
from multibox.training.recipe import Recipe

CHECKPOINT_FILE = "checkpoint.safetensors"
_RUN_KEY = "multibox_run"


class EpochRow(msgspec.Struct):
    """A row of metrics.csv. Scores are missing where validating would have taken too much of the time."""

    epoch: int
    step: int
    seconds: float
    rate: float
    loss: float
    class_loss: float
    box_loss: float
    ap: float | None = None
    ap50: float | None = None


class Tally(msgspec.Struct):
    """The losses of some steps, added up."""

    steps: int = 0
    classes: float = 0.0
    boxes: float = 0.0

    def add(self, classes: float, boxes: float) -> None:
        self.steps, self.classes, self.boxes = self.steps + 1, self.classes + classes, self.boxes + boxes

    def clear(self) -> None:
        self.steps, self.classes, self.boxes = 0, 0.0, 0.0

    @property
    def means(self) -> tuple[float, float]:
        return self.classes / max(1, self.steps), self.boxes / max(1, self.steps)


class Run(msgspec.Struct):
    """A run's choices and how far it has come."""

    recipe: Recipe
    train_split: str | None
    val_split: str | None
    data_fingerprint: str
    chooses_threshold: bool = True
    validation_stride: int = 1  # a short budget validates on every so-manieth picture
    seconds: float = 0.0
    set_up_seconds: float = 0.0
    finishing_seconds: float = 0.0
    expected_seconds: float = 0.0
    history: list[EpochRow] = []
    tally: Tally = msgspec.field(default_factory=Tally)  # of the epoch under way
    trace: list[Tally] = []  # equal parts of the budget, for a loss curve however few the epochs


def save_checkpoint(folder: Path, spec: ModelSpec, run: Run, tensors: dict[str, Tensor]) -> None:
    metadata = {METADATA_KEY: spec.to_json(), _RUN_KEY: msgspec.json.encode(run).decode()}
    write_tensors(folder / CHECKPOINT_FILE, tensors, metadata)


def load_checkpoint(folder: Path) -> tuple[ModelSpec, Run, dict[str, Tensor]]:
    path = folder / CHECKPOINT_FILE
    tensors, metadata = read_tensors(path)
    spec = spec_from_json(metadata.get(METADATA_KEY), path)
    try:
        return spec, msgspec.json.decode(metadata.get(_RUN_KEY, ""), type=Run), tensors
    except msgspec.DecodeError as error:
        raise ModelError(f"{path} is not a training checkpoint: {error}") from error


def checkpoint_model(folder: Path) -> SSD:
    """The averaged model of an unfinished run."""
    spec, _, tensors = load_checkpoint(folder)
    model = SSD(spec)
    model.load_state_dict({key.removeprefix("average/"): each for key, each in tensors.items() if "average/" in key})
    return model.eval()


def fingerprint(classes: Sequence[str], samples: Sequence[Sample]) -> str:
    """Changes with any name, size or label, but not when the data set is moved."""
    digest = hashlib.sha256(repr(tuple(classes)).encode())
    for sample in samples:
        digest.update(repr((sample.name, sample.size_wh, sample.labels.tolist())).encode())
        digest.update(sample.boxes_xyxy.tobytes())
    return digest.hexdigest()
