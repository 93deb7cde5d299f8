"""From labelled pictures to a saved detector."""

import time
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import torch

from multibox.data.dataset import Dataset, Sample
from multibox.data.splits import TrainingSplits, training_splits
from multibox.errors import DataError, UsageError
from multibox.files import StrPath, refuse_existing
from multibox.inference.detector import Detector
from multibox.inference.loading import WEIGHTS_FILE
from multibox.network.devices import choose_device
from multibox.network.ssd import SSD
from multibox.notices import log
from multibox.training import planning
from multibox.training.acceleration import reusing_memory
from multibox.training.batches import Batches
from multibox.training.budget import Budget
from multibox.training.checkpoints import CHECKPOINT_FILE, Run, fingerprint, load_checkpoint
from multibox.training.configuration import Settings, gather, resolve
from multibox.training.loop import run_loop
from multibox.training.trainer import Trainer
from multibox.workflows.datasets import Data, open_dataset
from multibox.workflows.models import load
from multibox.workflows.networks import load_network, size_settings
from multibox.workflows.run_folder import RUN_FILES, RunFolder
from multibox.workflows.train_setup import build_model, fit_to_data, settle_recipe

_VALIDATION_SPEED = 1.5  # float32 prediction against a training step
_VALIDATION_SHARE = 0.03  # of a time budget, for the last validation
_FEWEST_TO_VALIDATE = 10


class _Start(NamedTuple):
    trainer: Trainer
    run: Run
    splits: TrainingSplits


def train(
    data: Data,
    out: StrPath,
    *,
    model: str | None = None,
    start_from: StrPath | None = None,
    backbone: str | None = None,
    size: int | tuple[int, int] | str | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    seed: int | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    started: float | None = None,
    **data_options: Any,
) -> Detector:
    """Train a detector on `data`, save it in the folder `out` and return it.

    `settings` takes dotted keys of the configuration, such as `recipe.solver.rate`. `started` is the moment on the
    monotonic clock from which `minutes` counts. `DataOptions` lists the further keywords.
    """
    started = time.monotonic() if started is None else started
    folder, where = Path(out).expanduser(), choose_device(device)
    values: dict[str, Any] = {"preset": model, "model.network.backbone": backbone, **size_settings(size)}
    values |= {"recipe.minutes": minutes, "recipe.epochs": epochs, "recipe.seed": seed, **(settings or {})}
    given = gather(Path(config) if config else None, values)
    resuming = _check_folder(folder, resume, overwrite)
    start = load_network(start_from) if start_from and not resuming else None
    if start and given.get("preset", start.spec.preset) != start.spec.preset:
        raise UsageError(f"{start_from} is a {start.spec.preset} model, so it cannot start a {given['preset']} one.")
    chosen = resolve(given, start.spec if start else None)
    dataset = open_dataset(data, data_options)

    with reusing_memory(), torch.random.fork_rng([]):
        if resuming:
            trainer, run, splits = _resume(folder, dataset, where)
        else:
            trainer, run, splits = _begin(chosen, start, dataset, train_split, val_split, where)
        budget = Budget(run.recipe, len(splits.train), started - run.seconds)
        run.set_up_seconds = run.set_up_seconds or budget.elapsed
        budget.set_up_seconds, budget.finishing_seconds = run.set_up_seconds, run.finishing_seconds
        validation = splits.validation[:: run.validation_stride]
        record = RunFolder(folder, run, trainer, budget, validation)
        with record.bar:
            last = run_loop(trainer, Batches(splits.train, trainer.average.spec.input, run.recipe), budget, record)
        record.finish(last)
    if last is None:
        log.info("Interrupted. The same command with --resume goes on from here.")
        raise KeyboardInterrupt
    return load(folder, device=device)


def _check_folder(folder: Path, resume: bool, overwrite: bool) -> bool:
    """Whether there is a run to go on with."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out {folder} is a file. A run needs a folder.")
    if resume and overwrite:
        raise UsageError("--resume goes on with a run and --overwrite replaces it. Give one of the two.")
    has_checkpoint = (folder / CHECKPOINT_FILE).exists()
    if resume and has_checkpoint:
        return True
    if resume and (folder / WEIGHTS_FILE).exists():
        raise UsageError(f"The run in {folder} is finished. To train it further, use --from {folder} and a new --out.")
    if has_checkpoint and not overwrite:
        raise UsageError(f"{folder} holds an unfinished run. Pass --resume to go on with it, or --overwrite.")
    refuse_existing((folder / name for name in RUN_FILES), overwrite)
    if resume:
        log.info("%s holds no checkpoint yet, so the run starts from the beginning.", folder)
    return False


def _begin(
    settings: Settings,
    start: SSD | None,
    dataset: Dataset,
    train_split: str | None,
    val_split: str | None,
    device: torch.device,
) -> _Start:
    splits = training_splits(dataset, train_split, val_split, settings.recipe.seed)
    if not any(sample.has_objects for sample in splits.train):
        raise DataError("The training pictures have no usable boxes. `multibox check` says what was dropped.")
    log.info("Training on %s.", splits.description)
    settings = fit_to_data(settings, dataset.classes, splits.train, start)
    model = build_model(settings, start)
    recipe, speed = settle_recipe(settings, model, splits.train, device, from_weights=start is not None)
    scoring_speed = _VALIDATION_SPEED * speed / planning.crops_per_picture(model.spec, recipe, splits.train)
    run = Run(recipe, train_split, val_split, fingerprint(dataset.classes, splits.train))
    run.chooses_threshold = not settings.is_given("model.selection.threshold")
    if recipe.minutes and splits.validation:
        affordable = 60 * recipe.minutes * _VALIDATION_SHARE * scoring_speed
        run.validation_stride = ceil(len(splits.validation) / max(affordable, _FEWEST_TO_VALIDATE))
    run.finishing_seconds = _finishing_seconds(model, splits.validation[:: run.validation_stride], scoring_speed)
    return _Start(Trainer(model, recipe, device), run, splits)


def _finishing_seconds(model: SSD, validation: Sequence[Sample], speed: float) -> float:
    export = 5 + sum(parameter.numel() for parameter in model.parameters()) / 1e7
    return export + (len(validation) + 3) / speed


def _resume(folder: Path, dataset: Dataset, device: torch.device) -> _Start:
    spec, run, tensors = load_checkpoint(folder)
    splits = training_splits(dataset, run.train_split, run.val_split, run.recipe.seed)
    if fingerprint(dataset.classes, splits.train) != run.data_fingerprint:
        raise DataError(
            f"The training data has changed since the run in {folder} began. To build on what it has learned, "
            f"use --from {folder} and a new --out."
        )
    trainer = Trainer(SSD(spec), run.recipe, device)
    trainer.restore(tensors)
    log.info("Resuming at step %d, with the run's own settings and budget.", trainer.steps)
    return _Start(trainer, run, splits)
