"""Joining each source of labels to its pictures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibox.data.checks import checked_samples
from multibox.data.dataset import Problem, Sample
from multibox.data.discovery import Findings
from multibox.data.labels import Entry, Labels
from multibox.data.layout import Layout
from multibox.data.pairing import pictures_below, pictures_nearby, stem_key
from multibox.data.pictures import Header, read_header
from multibox.errors import DataError, PictureError
from multibox.files import absolute

_MOST_ORPHANS_LISTED = 20  # of a source that has no picture at all
Matches = list[list[Path]]  # for each entry, the pictures that it may mean


class Labelled(NamedTuple):
    """A sample as one source gives it. Its labels still count in that source's classes."""

    sample: Sample
    entry: Entry
    source: Labels
    split: str | None


class Joined(NamedTuple):
    found: Findings
    layout: Layout
    labelled: list[Labelled]
    spoken_for: set[Path]  # pictures that are used, or whose labels have been reported
    others: list[Path]
    notes: list[str]


class _Attempt(NamedTuple):
    pictures: list[Path]  # those searched
    layout: Layout
    pairs: list[Matches]  # for each source
    share: float  # of the entries that have a match, in the best source


def join(found: Findings, given: Path, labels_only: bool) -> Joined:
    """Pair, read and check. Labels stand without pictures if `labels_only`, or if no picture is to be found."""
    self_contained = (
        labels_only
        and len(found.sources) == 1
        and found.options["unlabelled"] != "background"
        and all(entry.size_wh[0] > 0 for entry in found.sources[0].entries)
    )
    pictures, layout, pairs, _ = _pair_all(found, given, search=not self_contained)
    has_pictures = any(any(matches) for matches in pairs) or not found.sources
    if not has_pictures and not labels_only:
        example = next(entry for each in found.sources for entry in each.entries).names[0]
        message = f"none of the labelled pictures, such as {example}, is in or beside it; pass --images"
        found.problems.append(Problem(str(found.options["images"] or given), "no_pictures", message))

    headers: dict[Path, Header | None] = {}
    labelled = []
    for source, all_matches in zip(found.sources, pairs, strict=True):
        matches = all_matches[: len(source.entries)]
        if has_pictures and not labels_only and len(matches) > _MOST_ORPHANS_LISTED and not any(matches):
            message = f"none of its {len(source.entries)} pictures was found; left out"
            found.problems += [*source.problems, Problem(str(source.origin), "missing_picture", message)]
            continue
        paths = list(_settle(source, matches, report=has_pictures and not labels_only))
        for path in filter(None, paths):
            if path not in headers:
                headers[path] = checked_header(path, found)
        known = [headers[path] if path else None for path in paths]
        usable = np.array([bool(header) or labels_only or not has_pictures for header in known], bool)
        labelled += [
            Labelled(sample, entry, source, layout.split_of_entry(entry, sample.path))
            for sample, entry in zip(checked_samples(source, paths, known, usable), source.entries, strict=True)
            if sample
        ]
        found.problems += source.problems
    spoken_for = {path for matches in pairs for paths in matches for path in paths}
    others = [path for path in pictures if path not in spoken_for] if has_pictures else []
    return Joined(found, layout, labelled, spoken_for, others, [])


def _pair_all(found: Findings, given: Path, search: bool) -> _Attempt:
    """The search widens until half the entries of some source have a picture."""
    images = absolute(found.options["images"]) if found.options["images"] and found.sources else None
    if images and not images.is_dir():
        raise DataError(f"--images {images} is not a folder.")
    # The neighbours of an unpacked zip are those of the zip.
    outside = found.root if given.is_relative_to(found.root) else given
    roots = list(dict.fromkeys([found.root, images or outside]))
    pictures: list[Path] = []
    further: Iterator[list[Path]] = iter(())
    if search:
        pictures = pictures_below(images or found.root) if images or found.pictures is None else found.pictures
        if not images and (first := next((each for each in found.sources if each.entries), None)):
            further = pictures_nearby(outside, first.origin, first.entries[0].names[0])
    best = _attempt(found, pictures, roots)
    while best.share < 0.5 and (more := next(filter(None, further), None)):
        pictures = list(dict.fromkeys([*pictures, *more]))
        best = max(best, _attempt(found, pictures, roots), key=lambda each: each.share)
    return best


def _attempt(found: Findings, pictures: list[Path], roots: Sequence[Path]) -> _Attempt:
    layout = Layout(found.sources, pictures, roots)
    pairs = layout.pair(found.sources)
    share = max((sum(map(bool, matches)) / len(matches) for matches in pairs if matches), default=0)
    return _Attempt(pictures, layout, pairs, share)


def _settle(source: Labels, matches: Sequence[list[Path]], report: bool) -> Iterator[Path | None]:
    """Each entry's one picture, unless it has only a second claim to another entry's."""
    claims = Counter(paths[0] for paths in matches if len(paths) == 1)
    for entry, paths in zip(source.entries, matches, strict=True):
        name = entry.names[0]
        if len(paths) == 1 and (claims[paths[0]] == 1 or stem_key(name) == stem_key(paths[0].name)):
            yield paths[0]
            continue
        if len(paths) > 1:
            more = f" or one of {len(paths) - 5} more" * (len(paths) > 5)
            message = f"{name} may be {' or '.join(map(str, paths[:5]))}{more}; left out"
            source.report(entry.file, "ambiguous_picture", message)
        elif report and paths:
            message = f"no picture called {name} was found, and other labels claim {paths[0]} too; left out"
            source.report(entry.file, "missing_picture", message)
        elif report:
            source.report(entry.file, "missing_picture", f"no picture called {name} was found; left out")
        yield None


def checked_header(path: Path, found: Findings) -> Header | None:
    try:
        return read_header(path, found.options["max_megapixels"])
    except PictureError as error:
        found.problems.append(Problem(str(path), "unreadable_picture", str(error)))
        return None
