"""From labelled pictures to a saved detector."""

import time
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import torch

from multibox.data.dataset import Dataset, Sample
from multibox.data.holdout import TrainingSplits, training_splits
from multibox.data.options import DataOptions
from multibox.errors import DataError, UsageError
from multibox.files import StrPath, refuse_existing
from multibox.inference.detector import Detector
from multibox.inference.engines.pytorch import TorchEngine
from multibox.inference.loading import WEIGHTS_FILE
from multibox.network.devices import can_compile
from multibox.network.ssd import SSD
from multibox.notices import log
from multibox.training import planning
from multibox.training.acceleration import fastest_convolutions, reusing_memory
from multibox.training.batches import Batches
from multibox.training.budget import Budget
from multibox.training.checkpoints import CHECKPOINT_FILE, Run, fingerprint, load_checkpoint
from multibox.training.configuration import Settings, gather, resolve
from multibox.training.loop import run_loop
from multibox.training.team import Team, joining, restarts
from multibox.training.trainer import Trainer
from multibox.workflows.datasets import Data, open_dataset
from multibox.workflows.models import load
from multibox.workflows.networks import load_network, size_settings
from multibox.workflows.run_folder import RUN_FILES, RunFolder
from multibox.workflows.train_setup import build_model, fit_to_data, settle_recipe

_VALIDATION_SPEED = 0.6  # float32 prediction, with decoding and NMS, against a training step
_VALIDATION_SHARE = 0.03  # of a time budget, for the last validation
_FEWEST_TO_VALIDATE = 10
_SECONDS_THAT_REPAY_COMPILING = 900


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
    **data_options: Unpack[DataOptions],
) -> Detector:
    """Train a detector on `data`, save it in the folder `out` and return it.

    `settings` takes dotted keys of the configuration, such as `recipe.solver.rate`. `started` is the moment on the
    monotonic clock from which `minutes` counts. `DataOptions` lists the further keywords.
    """
    started = time.monotonic() if started is None else started
    folder = Path(out).expanduser()
    values: dict[str, Any] = {"preset": model, "model.network.backbone": backbone, **size_settings(size)}
    values |= {"recipe.minutes": minutes, "recipe.epochs": epochs, "recipe.seed": seed, **(settings or {})}
    given = gather(Path(config) if config else None, values)

    with joining(device) as (team, where):
        resuming = team.from_leader(lambda: _check_folder(folder, resume, overwrite))
        start = load_network(start_from) if start_from and not resuming else None
        if start and given.get("preset", start.spec.preset) != start.spec.preset:
            raise UsageError(f"{start_from} is a {start.spec.preset} model and cannot start a {given['preset']} one.")
        chosen = resolve(given, start.spec if start else None)
        dataset = open_dataset(data, data_options)
        with reusing_memory(), fastest_convolutions(), torch.random.fork_rng([]):
            if resuming:
                begun = _resume(folder, dataset, where, team)
            else:
                begun = _begin(chosen, start, dataset, train_split, val_split, where, team)
            finished = _spend_budget(folder, begun, started)
        if not finished:
            log.info("Interrupted. The same command with --resume goes on from here.")
            raise KeyboardInterrupt
    return load(folder, device=device) if team.leads else Detector(TorchEngine(begun.trainer.average))


def _spend_budget(folder: Path, start: _Start, started: float) -> bool:
    """Train and save. Returns False if Ctrl-C ended the run early."""
    trainer, run, splits = start
    repays = run.expected_seconds >= _SECONDS_THAT_REPAY_COMPILING and can_compile(trainer.device)
    if repays if run.recipe.compile == "auto" else run.recipe.compile:
        log.info("Compiling the network, which delays the first step. --set recipe.compile=false leaves that out.")
        trainer.compile()
    budget = Budget(run.recipe, len(splits.train), started - run.seconds)
    run.set_up_seconds = run.set_up_seconds or budget.elapsed
    budget.set_up_seconds, budget.finishing_seconds = run.set_up_seconds, run.finishing_seconds
    batches = Batches(splits.train, trainer.average.spec.input, run.recipe, trainer.team)
    record = RunFolder(folder, run, trainer, budget, splits)
    with record.bar:
        last = run_loop(trainer, batches, budget, run.tally, record)
    record.finish(last)
    return last is not None


def _check_folder(folder: Path, resume: bool, overwrite: bool) -> bool:
    """Whether there is a run to go on with."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out {folder} is a file. A run needs a folder.")
    if resume and overwrite:
        raise UsageError("--resume goes on with a run and --overwrite replaces it. Give one of the two.")
    has_checkpoint = (folder / CHECKPOINT_FILE).exists()
    if has_checkpoint and (resume or restarts()):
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
    team: Team,
) -> _Start:
    splits = training_splits(dataset, train_split, val_split, settings.recipe.seed)
    data_fingerprint = _agreed_fingerprint(dataset, splits, team)
    if not any(sample.has_objects for sample in splits.train):
        raise DataError("The training pictures have no usable boxes. `multibox check` says what was dropped.")
    log.info("Training on %s.", splits.description)
    settings = fit_to_data(settings, dataset.classes, splits.train, start)
    model = build_model(settings, start)
    recipe, speed, seconds = settle_recipe(settings, model, splits.train, device, team, from_weights=start is not None)
    scoring_speed = _VALIDATION_SPEED * speed / planning.crops_per_picture(model.spec, recipe, splits.train)
    run = Run(recipe, train_split, val_split, data_fingerprint, expected_seconds=seconds)
    run.chooses_threshold = not settings.is_given("model.selection.threshold")
    if recipe.minutes and splits.validation:
        affordable = 60 * recipe.minutes * _VALIDATION_SHARE * scoring_speed
        run.validation_stride = ceil(len(splits.validation) / max(affordable, _FEWEST_TO_VALIDATE))
    run.finishing_seconds = _finishing_seconds(model, splits.validation[:: run.validation_stride], scoring_speed)
    return _Start(Trainer(model, recipe, device, team), run, splits)


def _agreed_fingerprint(dataset: Dataset, splits: TrainingSplits, team: Team) -> str:
    ours = fingerprint(dataset.classes, splits.train)
    if len(set(team.gather((ours, len(splits.validation))))) > 1:
        raise DataError("The processes found different data. Every machine needs the same pictures and labels.")
    return ours


def _finishing_seconds(model: SSD, validation: Sequence[Sample], speed: float) -> float:
    files = 6 + sum(parameter.numel() for parameter in model.parameters()) / 1e7
    return files + (len(validation) + 3) / speed


def _resume(folder: Path, dataset: Dataset, device: torch.device, team: Team) -> _Start:
    spec, run, tensors = team.from_leader(lambda: load_checkpoint(folder))
    splits = training_splits(dataset, run.train_split, run.val_split, run.recipe.seed)
    if _agreed_fingerprint(dataset, splits, team) != run.data_fingerprint:
        raise DataError(
            f"The training data has changed since the run in {folder} began. To build on what it has learned, "
            f"use --from {folder} and a new --out."
        )
    trainer = Trainer(SSD(spec), run.recipe, device, team)
    trainer.restore(tensors)
    log.info("Resuming at step %d, with the run's own settings and budget.", trainer.steps)
    return _Start(trainer, run, splits)
