"""Which pictures train, validate and test."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.formats.syntax import read_lines
from multibox.data.pairing import PictureIndex
from multibox.data.split_names import EVERYTHING, exact_split
from multibox.errors import DataError, UsageError

VALIDATION_SHARE = 0.1
UNLISTED = "unlisted"
_ORDER = ("train", "val", "test", "trainval")


def assign(
    by_place: dict[Sample, set[str]],
    locations: dict[Path, Sample],
    places: Sequence[tuple[str, Path]],
    problems: list[Problem],
) -> dict[str, list[Sample]]:
    """Split lists and a data.yaml decide where they speak; elsewhere a sample's own place does."""
    listed: dict[Sample, set[str]] = defaultdict(set)
    index = PictureIndex(locations if places else ())
    for split, place in dict.fromkeys(places):
        if place.is_dir():
            members = [path for path in locations if path.is_relative_to(place)]
        else:
            members = _members(place, index, problems)
        for path in members:
            listed[locations[path]].add(split)
    splits = defaultdict(list)
    for sample, own in by_place.items():
        for split in listed.get(sample) or own or [UNLISTED]:
            splits[split].append(sample)
    if UNLISTED in splits and not {"train", "trainval"} & set(splits):
        splits["train" if len(splits) > 1 else EVERYTHING] = splits[UNLISTED]
        del splits[UNLISTED]
    for sample in splits.get(UNLISTED, ()):
        problems.append(Problem(str(sample.path or sample.name), "no_split", "is labelled but in no split; not used"))
    return in_order(splits)


def in_order(splits: dict[str, list[Sample]]) -> dict[str, list[Sample]]:
    return {name: splits[name] for name in (*_ORDER, *sorted(splits)) if name in splits}


def _members(listing: Path, index: PictureIndex, problems: list[Problem]) -> list[Path]:
    members = []
    for line, text in read_lines(listing):
        first_column = text.replace(",", " ").replace(";", " ").rsplit(maxsplit=1)[:1]
        found = index.find([text, *first_column], listing)
        if len(found) == 1:
            members += found
        else:
            problems.append(
                Problem(str(listing), "not_labelled", f"line {line} lists {text}, which has no usable labels")
            )
    return members


def named_split(dataset: Dataset, name: str) -> list[Sample]:
    for spelling in (name, exact_split(name)):
        if spelling in dataset.splits:
            return dataset.splits[spelling]
    if name == EVERYTHING:
        return dataset.samples
    if exact_split(name) == "trainval" and {"train", "val"} <= set(dataset.splits):
        return list(dict.fromkeys(dataset.splits["train"] + dataset.splits["val"]))
    raise UsageError(f"The data has no split called {name!r}. Choose one of: {', '.join(dataset.splits)}.")


def scoring_split(dataset: Dataset, name: str | None) -> tuple[str, list[Sample]]:
    """The named split; by default `test`, else `val`, else everything."""
    name = name or next((each for each in ("test", "val") if each in dataset.splits), EVERYTHING)
    return name, named_split(dataset, name)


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
