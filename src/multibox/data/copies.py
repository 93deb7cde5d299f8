"""Copies, near-copies and frames of one clip among labelled pictures."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from multibox.data.copy_names import Naming, naming
from multibox.data.dataset import Problem, Sample
from multibox.data.grouping import Link, UnionFind
from multibox.data.likeness import Pair, alike_pairs, confirmed, signatures
from multibox.errors import PictureError
from multibox.geometry.boxes import iou
from multibox.notices import log

_FOLLOWS = 0.5  # correlation of signatures from which the next number in a series may be the next frame
_IDENTICAL = 1 - 1e-6
_CROWD = 4  # pictures that look alike
_BOXES_COMPARED = 50


class Comparison:
    """Compares the pictures of some samples. Each is hashed at most once, and only if names leave a question open."""

    def __init__(self, samples: Iterable[Sample], gigabytes: float) -> None:
        self._samples = [sample for sample in dict.fromkeys(samples) if sample.path]
        self._paths = [sample.path for sample in self._samples if sample.path]
        self._gigabytes = gigabytes
        self._errors: dict[Path | None, PictureError] = {}

    def unreadable(self) -> list[Problem]:
        """Pictures whose damage shows only in decoding. All are hashed to find them."""
        blank = dict.fromkeys(self._paths[at] for at in np.flatnonzero(~self._vectors.any(1)))
        return [
            Problem(str(path), "unreadable_picture", str(self._errors[path])) for path in blank if path in self._errors
        ]

    def links(self, samples: Sequence[Sample]) -> list[Link]:
        """What must stay on one side of a cut, the surest first."""
        samples = [sample for sample in samples if sample.path]
        copies = [link for family in self._copies(samples) for link in pairwise(family)]
        frames = [link for clip in self._clips(samples) for link in pairwise(clip)]
        union = UnionFind(copies + frames)
        sides = {sample: union.root(sample) for sample in samples}
        pairs = self._likest_first(self._alike(sides) + self._successive(sides))
        # One link between two groups is enough, and each costs a closer look.
        needed = [pair for pair in pairs if union.unite(self._link(pair))]
        return copies + self._confirm(needed) + frames

    def crossings(self, splits: Mapping[str, Sequence[Sample]]) -> list[Problem]:
        """Each picture that has a near-copy or a fellow frame in an earlier split. `audit` reports exact copies."""
        names = list(splits)
        sides = {sample: at for at in reversed(range(len(names))) for sample in splits[names[at]] if sample.path}
        if len(set(sides.values())) < 2:
            return []
        found: dict[Sample, Problem] = {}

        def report(link: Link, kind: str, what: str) -> None:
            earlier, later = sorted(link, key=sides.__getitem__)
            if sides[earlier] < sides[later] and later not in found and not copies_between([later], [earlier]):
                message = f"in {names[sides[later]]} {what} {earlier.path} in {names[sides[earlier]]}"
                found[later] = Problem(str(later.path), kind, message)

        for families, kind, what in (
            (self._copies(sides), "near_copy", "is, by its name, a copy of the same picture as"),
            (self._clips(sides), "same_clip", "is, by its name, a frame of the same clip as"),
        ):
            for family in families:
                first = min(family, key=sides.__getitem__)
                for sample in family:
                    report((first, sample), kind, what)
        likest: dict[Sample, Pair] = {}
        for pair in self._likest_first(self._alike(sides)):
            likest.setdefault(max(self._link(pair), key=sides.__getitem__), pair)
        for link in self._confirm([pair for later, pair in likest.items() if later not in found]):
            report(link, "near_copy", "is nearly the same picture as")
        return list(found.values())

    @cached_property
    def names(self) -> dict[Sample, Naming]:
        return dict(zip(self._samples, map(naming, self._paths), strict=True))

    def _copies(self, samples: Iterable[Sample]) -> list[list[Sample]]:
        families = defaultdict(list)
        for sample in samples:
            families[self.names[sample].folder, self.names[sample].original].append(sample)
        # Without a mark, train/1.jpg and val/1.jpg are mere namesakes.
        return [each for each in families.values() if len(each) > 1 and any(self.names[s].is_copy for s in each)]

    def _clips(self, samples: Iterable[Sample]) -> list[list[Sample]]:
        clips = defaultdict(list)
        for sample in samples:
            if (name := self.names[sample]).clip is not None:
                clips[name.folder, name.clip].append(sample)
        return [sorted(clip, key=lambda sample: self.names[sample].order) for clip in clips.values()]

    @cached_property
    def _vectors(self) -> np.ndarray:
        return signatures(_affordable(self._samples, self._paths, self._gigabytes), self._errors)

    def _link(self, pair: Pair) -> Link:
        return self._samples[pair[0]], self._samples[pair[1]]

    def _likeness(self, pair: Pair) -> float:
        return float(self._vectors[pair[0]] @ self._vectors[pair[1]])

    def _likest_first(self, pairs: Iterable[Pair]) -> list[Pair]:
        return sorted(pairs, key=self._likeness, reverse=True)

    def _alike(self, sides: Mapping[Sample, Hashable]) -> list[Pair]:
        """Pictures that look alike, but for a crowd whose objects differ, such as boards of one design."""
        numbers = {side: number for number, side in enumerate(dict.fromkeys(sides.values()))}
        if len(numbers) < 2:
            return []
        pairs = alike_pairs(self._vectors, np.array([numbers.get(sides.get(each), -1) for each in self._samples]))
        crowds = UnionFind(map(self._link, pairs))
        return [
            pair
            for pair in pairs
            if crowds.size(self._samples[pair[0]]) < _CROWD
            or self._likeness(pair) > _IDENTICAL
            or _objects_coincide(*self._link(pair))
        ]

    def _successive(self, sides: Mapping[Sample, Hashable]) -> list[Pair]:
        """Pictures that are numbered one after the other and look somewhat alike."""
        places = {self.names[each].order: at for at, each in enumerate(self._samples) if each in sides}
        found = []
        for pair in pairwise(places[order] for order in sorted(places)):
            first, second = self._link(pair)
            open_question = sides[first] != sides[second] and self.names[first].series == self.names[second].series
            if open_question and self._likeness(pair) >= _FOLLOWS:
                found.append(pair)
        return found

    def _confirm(self, pairs: Sequence[Pair]) -> list[Link]:
        sure = sum(self._likeness(pair) > _IDENTICAL for pair in pairs)
        return list(map(self._link, [*pairs[:sure], *confirmed(pairs[sure:], self._paths)]))


def _in_fractions(sample: Sample) -> np.ndarray:
    return sample.boxes_xyxy / (sample.size_wh * 2)


def _objects_coincide(first: Sample, second: Sample) -> bool:
    if not len(first.labels) or not len(second.labels):
        return len(first.labels) == len(second.labels)
    overlaps = iou(_in_fractions(first)[:_BOXES_COMPARED, None], _in_fractions(second))
    return bool((overlaps.max(1) > 0.3).mean() >= 0.5)


def _affordable(samples: Sequence[Sample], paths: Sequence[Path], gigabytes: float) -> Sequence[Path | None]:
    """Decoding takes time by the byte. Past the limit, pictures whose boxes lie like another's come first."""
    sizes = np.array([path.stat().st_size for path in paths])
    if sizes.sum() <= gigabytes * 1e9:
        return paths
    layouts = np.array([[len(each.labels), *_in_fractions(each).sum(0) / max(1, len(each.labels))] for each in samples])
    chosen: list[Path | None] = [None] * len(paths)
    order = np.array(list(dict.fromkeys(_likest_layouts(layouts))))
    affordable = order[sizes[order].cumsum() <= gigabytes * 1e9].tolist()
    for index in affordable:
        chosen[index] = paths[index]
    log.warning(
        "The pictures take over %g GB, so near-copies are sought by name in all %d, and by pixels in the %d whose "
        "boxes lie most like another's.",
        gigabytes,
        len(paths),
        len(affordable),
    )
    return chosen


def _likest_layouts(layouts: np.ndarray) -> Iterator[int]:
    """The rows that share a cell with another, on ever coarser grids, and then all rows."""
    for cells in (3000, 1000, 300, 200, 100, 70):
        _, cell, counts = np.unique((layouts * cells).round(), axis=0, return_inverse=True, return_counts=True)
        cell = cell.ravel()
        order = np.lexsort((cell, counts[cell]))
        yield from order[counts[cell][order] > 1].tolist()
    yield from range(len(layouts))


def copies_between(first: Sequence[Sample], second: Sequence[Sample]) -> list[Link]:
    """Samples of `first` whose file has the same bytes as one of `second`, each with that one."""
    sized = [[(each.path.stat().st_size, each.path, each) for each in side if each.path] for side in (first, second)]
    shared_sizes = {size for size, _, _ in sized[0]} & {size for size, _, _ in sized[1]}
    ours, theirs = (
        [(hashlib.sha256(path.read_bytes()).digest(), each) for size, path, each in side if size in shared_sizes]
        for side in sized
    )
    originals = dict(theirs)
    return [(each, originals[digest]) for digest, each in ours if digest in originals]
