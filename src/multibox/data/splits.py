"""The splits that a data set states."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.formats.syntax import read_lines
from multibox.data.pairing import PictureIndex
from multibox.data.split_names import EVERYTHING, exact_split
from multibox.errors import UsageError

UNLISTED = "unlisted"
_ORDER = ("train", "val", "test", "trainval")


def assign(
    by_place: dict[Sample, set[str]],
    locations: dict[Path, Sample],
    places: Sequence[tuple[str, Path]],
    problems: list[Problem],
    encoding: str,
) -> dict[str, list[Sample]]:
    """Split lists and a data.yaml decide where they speak; elsewhere a sample's own place does."""
    listed: dict[Sample, set[str]] = defaultdict(set)
    index = PictureIndex(locations if places else ())
    for split, place in dict.fromkeys(places):
        if place.is_dir():
            members = [path for path in locations if path.is_relative_to(place)]
        else:
            members = _members(place, index, problems, encoding)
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


def _members(listing: Path, index: PictureIndex, problems: list[Problem], encoding: str) -> list[Path]:
    members = []
    for line, text in read_lines(listing, encoding):
        first_column = text.replace(",", " ").replace(";", " ").rsplit(maxsplit=1)[:1]
        found = index.find([text, *first_column], listing)
        if len(found) == 1:
            members += found
        else:
            problems.append(
                Problem(str(listing), "not_labelled", f"line {line} lists {text}, which has no usable labels")
            )
    return members


def training_split_name(dataset: Dataset) -> str | None:
    return next((name for name in ("train", "trainval", EVERYTHING) if name in dataset.splits), None)


def separate_splits(dataset: Dataset) -> dict[str, list[Sample]]:
    """The splits that should have no picture in common."""
    names = ("trainval", "test") if training_split_name(dataset) == "trainval" else ("train", "val", "test")
    return {name: dataset.splits[name] for name in names if name in dataset.splits}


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
