"""From the paths a user gives to one checked `Dataset`."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from multibox.data.audit import audit
from multibox.data.dataset import Dataset, Problem, Sample, label_map
from multibox.data.discovery import FORMATS, Findings, discover
from multibox.data.joining import Labelled, join, split_by_place
from multibox.data.labels import Labels, class_name
from multibox.data.options import DataOptions, with_defaults
from multibox.data.split_names import EVERYTHING
from multibox.data.splits import assign, in_order
from multibox.errors import DataError, UsageError
from multibox.files import StrPath, absolute, path_list

_AGREEMENT = 1.5  # pixels: converters round, and some count from 1


def renamed(name: str, rename: Mapping[str, str]) -> str:
    return class_name(next((new for old, new in rename.items() if class_name(old) == name), name))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Reading makes many objects and no cycles, so the collector would only walk them over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def load_dataset(
    data: StrPath | Sequence[StrPath], options: DataOptions | None = None, *, labels_only: bool = False
) -> Dataset:
    """Read one or several folders or annotation files, merging their classes by name.

    With `labels_only`, which is enough for scoring results, pictures are opened only to learn missing sizes.
    """
    options = with_defaults(options or {})
    if options["format"] not in (None, *FORMATS):
        raise UsageError(f"There is no label format called {options['format']!r}. Choose one of: {', '.join(FORMATS)}.")
    paths = [absolute(each) for each in path_list(data)]
    images = absolute(options["images"]) if options["images"] else None
    findings = [discover(path, options) for path in dict.fromkeys(paths)]
    joined = [join(each, images, options["max_megapixels"], labels_only) for each in findings]
    sources = list({id(each.source): each.source for part in joined for each in part}.values())
    problems = [problem for each in findings for problem in each.problems]
    if not sources:
        raise DataError("\n".join([f"No usable picture in {paths[0]}:", *(f"  {each}" for each in problems[:5])]))
    classes = _classes(sources, options)

    splits: dict[str, list[Sample]] = defaultdict(list)
    known: dict[Path | str, Labelled] = {}
    for found, part in zip(findings, joined, strict=True):
        for name, samples in _merge(_relabel(part, classes, options), known, found, images, problems).items():
            splits[name] += samples
    if EVERYTHING in splits and len(splits) > 1:  # a folder without splits beside one that has them
        splits["train"] += splits.pop(EVERYTHING)
    unique = {name: list(dict.fromkeys(samples)) for name, samples in splits.items()}
    dataset = Dataset("+".join(dict.fromkeys(each.format for each in sources)), classes, in_order(unique), problems)
    if not labels_only:
        dataset.problems += audit(dataset, str(paths[0]))
    return dataset


def _classes(sources: Sequence[Labels], options: DataOptions) -> tuple[str, ...]:
    """Declared classes in the user's order, then the others sorted."""
    declared = [name for each in sources if each.declares_classes for name in each.classes]
    names = declared + sorted(
        {name for each in sources for name in each.classes}, key=lambda name: (len(name) * name.isdecimal(), name)
    )
    classes = tuple(dict.fromkeys(renamed(name, options["rename"]) for name in names))
    wanted = tuple(dict.fromkeys(map(class_name, options["classes"])))
    for option, asked, present in (
        ("--rename", map(class_name, options["rename"]), names),
        ("--classes", wanted, classes),
    ):
        if unknown := [name for name in asked if name not in present]:
            raise UsageError(
                f"{option} names {unknown[0]!r}, and the classes are: {', '.join(dict.fromkeys(present))}."
            )
    return wanted or classes


def _relabel(joined: list[Labelled], classes: tuple[str, ...], options: DataOptions) -> list[Labelled]:
    maps: dict[int, np.ndarray | None] = {}
    for index, (sample, entry, source) in enumerate(joined):
        if id(source) not in maps:
            labels = label_map([renamed(name, options["rename"]) for name in source.classes], classes)
            maps[id(source)] = None if np.array_equal(labels, np.arange(len(labels))) else labels
        if (new_labels := maps[id(source)]) is not None:
            joined[index] = Labelled(sample.relabelled(new_labels), entry, source)
    return joined


def _merge(
    joined: list[Labelled],
    known: dict[Path | str, Labelled],
    found: Findings,
    images: Path | None,
    problems: list[Problem],
) -> dict[str, list[Sample]]:
    """Count a picture that is labelled twice once, in the splits of both. Labels that differ stop the reading."""
    by_place: dict[Sample, set[str]] = {}
    locations: dict[Path, Sample] = {}
    for each in joined:
        sample, split = each.sample, split_by_place(each, found.root, images)
        first = known.setdefault(sample.path or f"{split}/{sample.name}", each)
        if first is not each and not _agree(first.sample, sample):
            raise DataError(_disagreement(first, each))
        by_place.setdefault(first.sample, set()).update([split] if split else [])
        if found.split_places:
            locations[sample.path or each.entry.file.parent / sample.name] = first.sample
    return assign(by_place, locations, found.split_places, problems, found.options["encoding"])


def _agree(a: Sample, b: Sample) -> bool:
    same = (np.abs(a.boxes_xyxy[:, None] - b.boxes_xyxy) <= _AGREEMENT).all(2) & (a.labels[:, None] == b.labels)
    return bool(same.any(0).all() and same.any(1).all())


def _disagreement(first: Labelled, second: Labelled) -> str:
    name = first.sample.name
    if first.entry.file == second.entry.file:
        return f"{first.entry.file} lists {name} twice with different boxes. Remove one, or give each its folder."
    remedy = "Pass the one to use as DATA"
    if first.source.format != second.source.format:
        remedy += f", or choose with --format {first.source.format} or --format {second.source.format}"
    return (
        f"Two sources give different labels for {name}: {first.source.origin} ({first.entry.file.name}) and "
        f"{second.source.origin} ({second.entry.file.name}). {remedy}."
    )
