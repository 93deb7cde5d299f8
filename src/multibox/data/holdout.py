"""Which pictures a run trains on, and which it holds out to validate."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from multibox.data.dataset import Dataset, Sample
from multibox.data.split_names import EVERYTHING
from multibox.data.splits import named_split
from multibox.errors import DataError

VALIDATION_SHARE = 0.1


class TrainingSplits(NamedTuple):
    train: list[Sample]
    validation: list[Sample]
    description: str


def training_splits(dataset: Dataset, train: str | None, validation: str | None, seed: int) -> TrainingSplits:
    """The pictures to train and to validate on. No picture, and no copy of one, is among both."""
    train = train or next((each for each in ("train", "trainval", EVERYTHING) if each in dataset.splits), None)
    if train is None:
        raise DataError(
            f"The data has no training split, only: {', '.join(dataset.splits)}. Name one with --train-split."
        )
    training = named_split(dataset, train)
    if validation and validation.lower() == "none":
        return TrainingSplits(training, [], f"{len(training)} pictures of {train}, with no validation")
    given = named_split(dataset, validation) if validation else dataset.splits.get("val", [])
    if set(given).isdisjoint(training):
        copies = {copy for copy, _ in copies_between(given, training)}
        if given := [sample for sample in given if sample not in copies]:
            description = f"{len(training)} pictures of {train}, validating on {len(given)} of {validation or 'val'}"
            return TrainingSplits(training, given, description)
    held = {sample for sample in training if _draw(sample, seed) < VALIDATION_SHARE}
    kept = [sample for sample in training if sample not in held]
    if _classes(kept) != _classes(training):  # too few pictures to spare any
        held, kept = set(), training
    description = f"{len(kept)} pictures of {train}, validating on {len(held)} cut from it"
    return TrainingSplits(kept, [sample for sample in training if sample in held], description)


def _classes(samples: Iterable[Sample]) -> set[int]:
    return {label for sample in samples for label in sample.labels.tolist()}


def _draw(sample: Sample, seed: int) -> float:
    """A number in 0..1 from the picture's bytes alone: copies stay together, and new pictures move no others."""
    assert sample.path
    with sample.path.open("rb") as file:
        content = file.read(2**14) + f"{sample.path.stat().st_size} {seed}".encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()) / 2**64


def copies_between(first: Sequence[Sample], second: Sequence[Sample]) -> list[tuple[Sample, Sample]]:
    """Samples of `first` whose file has the same bytes as one of `second`, each with that one."""
    sized = [[(each.path.stat().st_size, each.path, each) for each in side if each.path] for side in (first, second)]
    shared_sizes = {size for size, _, _ in sized[0]} & {size for size, _, _ in sized[1]}
    ours, theirs = (
        [(hashlib.sha256(path.read_bytes()).digest(), each) for size, path, each in side if size in shared_sizes]
        for side in sized
    )
    originals = dict(theirs)
    return [(each, originals[digest]) for digest, each in ours if digest in originals]
