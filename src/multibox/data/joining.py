"""Joining each source of labels to its pictures."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibox.data.checks import checked_samples
from multibox.data.dataset import Problem, Sample
from multibox.data.discovery import Findings
from multibox.data.labels import Entry, Labels
from multibox.data.pairing import PictureIndex, pictures_below, pictures_nearby, stem_key
from multibox.data.pictures import Header, read_header
from multibox.data.split_names import innermost_split, split_in
from multibox.errors import DataError, PictureError


class Labelled(NamedTuple):
    """A sample as one source gives it. Its labels still count in that source's classes."""

    sample: Sample
    entry: Entry
    source: Labels


def join(found: Findings, images: Path | None, max_megapixels: float, labels_only: bool) -> list[Labelled]:
    """Pair, read and check. Labels stand without pictures if `labels_only`, or if no picture is to be found."""
    self_contained = labels_only and all(entry.size_wh[0] > 0 for each in found.sources for entry in each.entries)
    pictures, pairs = ([], []) if self_contained and len(found.sources) == 1 else _pair_all(found, images)
    has_pictures = any(any(matches) for matches in pairs)
    if not has_pictures and not labels_only:
        example = next(entry for each in found.sources for entry in each.entries).names[0]
        message = f"none of the labelled pictures, such as {example}, is in or beside it; pass --images"
        found.problems.append(Problem(str(images or found.root), "no_pictures", message))

    headers: dict[Path, Header | None] = {}
    joined = []
    for number, source in enumerate(found.sources):
        if has_pictures and not any(pairs[number]) and not labels_only:
            message = f"none of its {len(source.entries)} pictures was found; left out"
            found.problems += [*source.problems, Problem(str(source.origin), "missing_picture", message)]
            continue
        paths: list[Path | None] = [None] * len(source.entries)
        if has_pictures:
            paths = list(_settle(source, pairs[number], found.root, images, report=not labels_only))
        for path in filter(None, paths):
            if path not in headers:
                headers[path] = _header(path, max_megapixels, found.problems)
        known = [headers[path] if path else None for path in paths]
        usable = np.array([bool(header) or labels_only or not has_pictures for header in known], bool)
        samples = checked_samples(source, paths, known, usable)
        joined += [
            Labelled(sample, entry, source) for sample, entry in zip(samples, source.entries, strict=True) if sample
        ]
        found.problems += source.problems
    if has_pictures and found.pictures is not None:
        found.problems += _unlabelled(pictures, set(headers))
    return joined


def _pair_all(found: Findings, images: Path | None) -> tuple[list[Path], list[list[list[Path]]]]:
    """The pictures searched, and the matches of every entry. The search widens until most entries have one."""
    if images and not images.is_dir():
        raise DataError(f"--images {images} is not a folder.")
    pictures = pictures_below(images or found.root) if images or found.pictures is None else found.pictures
    first = next(each for each in found.sources if each.entries)
    further = iter(()) if images else pictures_nearby(found.root, first.origin, first.entries[0].names[0])
    while True:
        index = PictureIndex(pictures)
        pairs = [[index.find(entry.names, entry.file) for entry in each.entries] for each in found.sources]
        if any(sum(map(bool, matches)) > len(matches) / 2 for matches in pairs):
            return pictures, pairs
        if (more := next(filter(None, further), None)) is None:
            return pictures, pairs
        pictures = [*pictures, *more]


def _settle(
    source: Labels, matches: list[list[Path]], root: Path, images: Path | None, report: bool
) -> Iterator[Path | None]:
    """Each entry's one picture, unless it is another entry's or another split's namesake."""
    claims = Counter(paths[0] for paths in matches if len(paths) == 1)
    own_split = _folder_split(source.entries[0].file, root) if source.entries else None
    for entry, paths in zip(source.entries, matches, strict=True):
        name = entry.names[0]
        if len(paths) == 1:
            by_second_name = claims[paths[0]] > 1 and stem_key(name) != stem_key(paths[0].name)
            if not by_second_name and (not own_split or _folder_split(paths[0], images or root) in (None, own_split)):
                yield paths[0]
                continue
        if len(paths) > 1:
            source.report(entry.file, "ambiguous_picture", f"{name} may be {paths[0]} or {paths[1]}; left out")
        elif report:
            source.report(entry.file, "missing_picture", f"no picture called {name} was found; left out")
        yield None


def _folder_split(path: Path, root: Path) -> str | None:
    """The split named by the folders that `path` does not share with `root`."""
    return _split_of_folders(path.parts[:-1], root.parts)


@lru_cache(maxsize=256)
def _split_of_folders(folders: tuple[str, ...], root: tuple[str, ...]) -> str | None:
    shared = next((at for at, (a, b) in enumerate(zip(folders, root, strict=False)) if a != b), len(root))
    return innermost_split(folders[shared:])


def split_by_place(each: Labelled, root: Path, images: Path | None) -> str | None:
    """The split that a sample's row, its label file's name or its folders give it."""
    entry, path = each.entry, each.sample.path
    by_file_name = split_in(entry.file.name) if entry.file is each.source.origin else None
    return (
        entry.split
        or by_file_name
        or _folder_split(entry.file, root)
        or (_folder_split(path, images or root) if path else None)
    )


def _header(path: Path, max_megapixels: float, problems: list[Problem]) -> Header | None:
    try:
        return read_header(path, max_megapixels)
    except PictureError as error:
        problems.append(Problem(str(path), "unreadable_picture", str(error)))
        return None


def _unlabelled(pictures: list[Path], labelled: set[Path]) -> Iterator[Problem]:
    """Pictures without labels, but for masks and previews that carry a labelled picture's name."""
    folders, stems = {path.parent for path in labelled}, {path.stem for path in labelled}
    for path in pictures:
        if path not in labelled and (path.parent in folders or path.stem not in stems):
            yield Problem(str(path), "no_labels", "has no labels, not even empty ones; left out")
