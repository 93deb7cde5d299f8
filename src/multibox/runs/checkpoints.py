"""Everything needed to go on with a run, in one safetensors file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from torch import Tensor

from multibox.data.dataset import Sample
from multibox.errors import ModelError
from multibox.network.ssd import SSD
from multibox.network.storage import read_tensors, write_tensors
from multibox.spec import METADATA_KEY, Experience, ModelSpec, spec_from_json
from multibox.training.guard import Classes
from multibox.training.history import EpochRow, Tally
from multibox.training.recipe import Recipe
from multibox.training.trainer import EMA_PREFIX, split_state

_RUN_KEY = "multibox_run"


class Run(msgspec.Struct):
    """A run's choices and how far it has come."""

    recipe: Recipe
    train_split: str | None
    val_split: str | None
    data_fingerprint: str
    cut: tuple[int, ...] | None = None  # as in `TrainingSplits`; format versions before 3 did not record it
    experience: Experience | None = None  # with this run's pictures, and without its samples
    goes_on: Classes | None = None
    chooses_threshold: bool = True
    validation_stride: int = 1  # a short budget validates on every so-manieth picture
    seconds: float = 0.0
    set_up_seconds: float = 0.0
    finishing_seconds: float = 0.0
    expected_seconds: float = 0.0
    history: list[EpochRow] = []
    tally: Tally = msgspec.field(default_factory=Tally)  # of the epoch under way
    trace: list[Tally] = []  # equal parts of the budget, for a loss curve however few the epochs

    def experience_after(self, steps: int) -> Experience | None:
        if not self.experience:
            return None
        return replace(self.experience, samples=self.experience.samples + steps * self.recipe.pictures_per_step)


class Checkpoint(NamedTuple):
    spec: ModelSpec
    run: Run
    tensors: dict[str, Tensor]  # the trainer's state

    def save(self, path: Path) -> None:
        metadata = {METADATA_KEY: self.spec.to_json(), _RUN_KEY: msgspec.json.encode(self.run).decode()}
        write_tensors(path, self.tensors, metadata)

    @staticmethod
    def load(path: Path) -> "Checkpoint":
        tensors, metadata = read_tensors(path)
        spec = spec_from_json(metadata.get(METADATA_KEY), path)
        try:
            return Checkpoint(spec, msgspec.json.decode(metadata.get(_RUN_KEY, ""), type=Run), tensors)
        except msgspec.DecodeError as error:
            raise ModelError(f"{path} is not a training checkpoint: {error}") from error

    def ema_model(self) -> SSD:
        model = SSD(self.spec)
        model.load_state_dict(split_state(self.tensors)[EMA_PREFIX])
        model.experience = self.run.experience_after(int(self.tensors["steps"]))
        return model.eval()


def fingerprint(classes: Sequence[str], samples: Sequence[Sample]) -> str:
    """Changes with any name, size or label, but not when the data set is moved."""
    digest = hashlib.sha256(repr(tuple(classes)).encode())
    for sample in samples:
        digest.update(repr((sample.name, sample.size_wh, sample.labels.tolist())).encode())
        digest.update(sample.boxes_xyxy.tobytes())
    return digest.hexdigest()
