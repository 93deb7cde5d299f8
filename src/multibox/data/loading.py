"""From the paths a user gives to one checked `Dataset`."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from multibox.data.archives import is_zip, unpacked
from multibox.data.audit import audit
from multibox.data.backgrounds import describe_backgrounds, possible_backgrounds, settle_backgrounds
from multibox.data.dataset import Dataset, Sample, label_map
from multibox.data.discovery import FORMATS, Findings, discover
from multibox.data.joining import Joined, Labelled, join
from multibox.data.labels import Labels, class_name
from multibox.data.options import DataOptions, with_defaults
from multibox.data.pairing import pictures_below
from multibox.data.repeats import CountedOnce
from multibox.data.splits import assign, merged
from multibox.errors import DataError, NoLabelsError, UsageError
from multibox.files import StrPath, absolute, path_list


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
    data: StrPath | Sequence[StrPath],
    options: DataOptions | None = None,
    *,
    labels_only: bool = False,
    inherited: Sequence[str] = (),
) -> Dataset:
    """Read one or several folders, zips or annotation files, merging their classes by name.

    With `labels_only`, which is enough for scoring results, pictures are opened only to learn missing sizes.
    `inherited` are a model's classes. If the data has any of them, they all come first.
    """
    options = with_defaults(options or {})
    if options["format"] not in (None, *FORMATS):
        raise UsageError(f"There is no label format called {options['format']!r}. Choose one of: {', '.join(FORMATS)}.")
    paths = list(dict.fromkeys(absolute(each) for each in path_list(data)))
    parts = [_read(path, options, labels_only, len(paths) > 1) for path in paths]
    sources = list({id(each.source): each.source for part in parts for each in part.labelled}.values())
    if not sources:
        problems = [problem for part in parts for problem in part.found.problems]
        raise DataError("\n".join([f"No usable picture in {paths[0]}:", *(f"  {each}" for each in problems[:5])]))
    dataset = Dataset(
        "+".join(dict.fromkeys(each.format for each in sources)), _classes(sources, options, inherited), {}
    )

    once = CountedOnce()
    for part in parts:
        _relabel(part.labelled, dataset.classes, options)
    stated = [_splits(part, once) for part in parts]
    dataset.splits = merged(
        [settle_backgrounds(splits, part, once) for splits, part in zip(stated, parts, strict=True)]
    )
    dataset.problems = [problem for part in parts for problem in part.found.problems]
    if len(parts) > 1:  # one may label what another leaves unlabelled
        used = {str(sample.path) for sample in dataset.samples}
        dataset.problems = [each for each in dataset.problems if each.kind != "no_labels" or each.file not in used]
    dataset.notes = [*describe_backgrounds(dataset), *(note for part in parts for note in part.notes)]
    if not labels_only:
        dataset.problems += audit(dataset, str(paths[0]))
    return dataset


def _read(path: Path, options: DataOptions, labels_only: bool, among_others: bool) -> Joined:
    folder = unpacked(path, options) if is_zip(path) else path
    try:
        found = discover(folder, options)
    except NoLabelsError as error:
        zips = sorted(filter(is_zip, path.glob("[!.]*")))
        if len(zips) == 1:
            return _read(zips[0], options, labels_only, among_others)
        if zips:
            names = ", ".join(each.name for each in zips)
            raise NoLabelsError(f"{error}\nIt holds several zips. Pass those to use as DATA: {names}") from None
        if not (among_others and options["unlabelled"] == "background" and (pictures := pictures_below(folder))):
            raise
        found = Findings(folder, options, pictures=pictures)
    return join(found, path, labels_only)


def _splits(part: Joined, once: CountedOnce) -> dict[str, list[Sample]]:
    """One folder's splits, with the pictures that may turn out to be backgrounds."""
    found = part.found
    by_place: dict[Sample, set[str]] = {}
    locations: dict[Path, Sample] = {}
    for each in part.labelled:
        sample = once.first(each)
        by_place.setdefault(sample, set()).update([each.split] if each.split else [])
        if found.split_places:
            locations[each.sample.path or each.entry.file.parent / each.sample.name] = sample
    for path, sample in possible_backgrounds(part).items():
        by_place[sample] = set(filter(None, [part.layout.split_of(path)]))
        locations[path] = sample
    return assign(by_place, locations, found.split_places, found.problems, found.options["encoding"])


def _classes(sources: Sequence[Labels], options: DataOptions, inherited: Sequence[str]) -> tuple[str, ...]:
    """Declared classes in the user's order, then the others sorted."""
    declared = [name for each in sources if each.declares_classes for name in each.classes]
    names = declared + sorted(
        {name for each in sources for name in each.classes}, key=lambda name: (len(name) * name.isdecimal(), name)
    )
    classes = tuple(dict.fromkeys(renamed(name, options["rename"]) for name in names))
    wanted = tuple(dict.fromkeys(map(class_name, options["classes"])))
    for option, asked, present in (
        ("--rename", map(class_name, options["rename"]), names),
        ("--classes", wanted, (*inherited, *classes)),
    ):
        if unknown := [name for name in asked if name not in present]:
            raise UsageError(
                f"{option} names {unknown[0]!r}, and the classes are: {', '.join(dict.fromkeys(present))}."
            )
    return wanted or (classes if set(classes).isdisjoint(inherited) else tuple(dict.fromkeys((*inherited, *classes))))


def _relabel(joined: list[Labelled], classes: tuple[str, ...], options: DataOptions) -> None:
    maps: dict[int, np.ndarray | None] = {}
    for index, each in enumerate(joined):
        source = each.source
        if id(source) not in maps:
            labels = label_map([renamed(name, options["rename"]) for name in source.classes], classes)
            maps[id(source)] = None if np.array_equal(labels, np.arange(len(labels))) else labels
        if (new_labels := maps[id(source)]) is not None:
            joined[index] = each._replace(sample=each.sample.relabelled(new_labels))
