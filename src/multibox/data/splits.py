"""The splits that a data set states."""

from collections import defaultdict
from collections.abc import Container, Sequence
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
    splits: dict[str, list[Sample]] = defaultdict(list)
    for sample, own in by_place.items():
        for split in listed.get(sample) or own or [UNLISTED]:
            splits[split].append(sample)
    labelled = {name for name, samples in splits.items() if not all(sample.unlabelled for sample in samples)}
    if UNLISTED in splits and labelled <= {UNLISTED}:
        splits[EVERYTHING] = splits.pop(UNLISTED)
    elif UNLISTED in labelled and not {"train", "trainval"} & labelled:
        splits["train"] += splits.pop(UNLISTED)
    for sample in splits.get(UNLISTED, ()):
        if not sample.unlabelled:
            where = str(sample.path or sample.name)
            problems.append(Problem(where, "no_split", "is labelled but in no split; not used"))
    return in_order(splits)


def merged(parts: Sequence[dict[str, list[Sample]]]) -> dict[str, list[Sample]]:
    """The splits of several folders as one data set's. Whatever would train in a folder alone still trains."""
    splits: dict[str, list[Sample]] = defaultdict(list)
    parts = sorted(parts, key=lambda part: EVERYTHING in part)  # a checkpoint's fingerprint depends on this order
    trained = [training_split_name(part) for part in parts]
    mixed = len(set(trained) - {None}) > 1 or (EVERYTHING in trained and any(set(p) != {EVERYTHING} for p in parts))
    has_trainval = any({"train", "trainval"} <= set(part) for part in parts)
    for part, training in zip(parts, trained, strict=True):
        for name, samples in part.items():
            splits["train" if mixed and name == training else name] += samples
        if has_trainval and training:
            splits["trainval"] += part.get("trainval") or part[training] + part.get("val", [])
    return in_order({name: list(dict.fromkeys(samples)) for name, samples in splits.items()})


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


def training_split_name(splits: Container[str]) -> str | None:
    return next((name for name in ("train", "trainval", EVERYTHING) if name in splits), None)


def separate_splits(dataset: Dataset) -> dict[str, list[Sample]]:
    """The splits that should have no picture in common."""
    names = ("trainval", "test") if training_split_name(dataset.splits) == "trainval" else ("train", "val", "test")
    return {name: dataset.splits[name] for name in names if name in dataset.splits}


def named_split(dataset: Dataset, name: str) -> list[Sample]:
    for spelling in (name, exact_split(name)):
        if spelling in dataset.splits:
            return dataset.splits[spelling]
    if name == EVERYTHING:
        return dataset.samples
    if exact_split(name) == "trainval" and "train" in dataset.splits:
        return list(dict.fromkeys(dataset.splits["train"] + dataset.splits.get("val", [])))
    raise UsageError(f"The data has no split called {name!r}. Choose one of: {', '.join(dataset.splits)}.")


def scoring_split(dataset: Dataset, name: str | None) -> tuple[str, list[Sample]]:
    """The named split; by default `test`, else `val`, else everything."""
    name = name or next((each for each in ("test", "val") if each in dataset.splits), EVERYTHING)
    return name, named_split(dataset, name)
