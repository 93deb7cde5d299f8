"""Which pictures a run trains on, and which it holds out to validate."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import ceil
from typing import NamedTuple

from multibox.data.audit import class_counts, summarise
from multibox.data.copies import Comparison, copies_between
from multibox.data.copy_names import Naming
from multibox.data.dataset import Dataset, Sample
from multibox.data.grouping import groups
from multibox.data.split_names import EVERYTHING
from multibox.data.splits import named_split, training_split_name
from multibox.errors import DataError
from multibox.notices import log

VALIDATION_SHARE = 0.1
_LEAST_SHARE = 0.03  # the draw falls short of it only with few pictures or a few large groups
_FAIR_SHARE = 0.7  # of its tenth, which is the least that a class should get...
_MOST_SHARE = 0.15  # ...while no more than this is held out in all
_FEWEST_TO_SPARE_ONE = 8
_LONG_CLIP = 10
_GIGABYTES_COMPARED = 2.5  # under half a minute on two slow cores


class TrainingSplits(NamedTuple):
    train: list[Sample]
    validation: list[Sample]
    description: str
    cut: tuple[int, ...] = ()  # the places in the training split of the pictures that validate instead


def training_splits(dataset: Dataset, train: str | None, validation: str | None, seed: int) -> TrainingSplits:
    """The pictures to train and to validate on. No picture, and no exact copy of one, is among both.

    Near-copies never straddle a cut. Those that cross the given splits are reported.
    """
    train = train or training_split_name(dataset.splits)
    if train is None:
        raise DataError(
            f"The data has no training split, only: {', '.join(dataset.splits)}. Name one with --train-split."
        )
    training = named_split(dataset, train)
    validates = not validation or validation.lower() != "none"
    given = _given_validation(dataset, validation, training) if validates else []
    test = dataset.splits.get("test", [])
    comparison = Comparison([*training, *given, *test], _GIGABYTES_COMPARED)
    apart = {train: training} | ({validation or "val": given} if given else {}) | {"test": test}
    if crossings := comparison.crossings(apart):
        log.warning("Near-copies cross the splits, so scores will be too high. Pictures: %d.", len(crossings))
        for line in summarise(crossings):
            log.warning("  %s", line)
    if given or not validates:
        how = f"validating on {len(given)} of {validation or 'val'}" if given else "with no validation"
        return TrainingSplits(training, given, f"{len(training)} pictures of {train}, {how}")

    held, how = _cut(training, comparison, seed)
    kept, cut = [each for each in training if each not in held], [each for each in training if each in held]
    _report_thin_classes(dataset.classes, training, cut)
    description = f"{len(kept)} pictures of {train}, validating on {len(cut)} cut from it{how}"
    return TrainingSplits(kept, cut, description, tuple(place for place, each in enumerate(training) if each in held))


def splits_as_recorded(
    dataset: Dataset, train: str | None, validation: str | None, cut: Sequence[int]
) -> TrainingSplits:
    """Those of a run under way, which held out the pictures at the places `cut` of its training split."""
    train = train or training_split_name(dataset.splits) or EVERYTHING
    training, places = named_split(dataset, train), set(cut)
    kept = [each for place, each in enumerate(training) if place not in places]
    held = [each for place, each in enumerate(training) if place in places]
    if not held and (validation or "").lower() != "none":
        held = _given_validation(dataset, validation, training)
    return TrainingSplits(kept, held, f"{len(kept)} pictures of {train}, validating on {len(held)}", tuple(cut))


def cut_file_by_file(dataset: Dataset, train: str | None, seed: int) -> list[int]:
    """The cut of a checkpoint from before format version 3, which did not record it."""
    training = named_split(dataset, train or training_split_name(dataset.splits) or EVERYTHING)
    return [place for place, each in enumerate(training) if _draw(each, seed) < VALIDATION_SHARE]


def _given_validation(dataset: Dataset, name: str | None, training: Sequence[Sample]) -> list[Sample]:
    given = named_split(dataset, name) if name else dataset.splits.get("val", [])
    if not set(given).isdisjoint(training):
        return []
    copies = {copy for copy, _ in copies_between(given, training)}
    return [sample for sample in given if sample not in copies]


class _Holdout:
    """The pictures held out so far. Every class keeps one for training."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.held: set[Sample] = set()
        self._left = _pictures_by_class(samples)

    def take(self, group: Sequence[Sample], most: float) -> bool:
        taken = _pictures_by_class(group)
        if len(self.held) + len(group) > most or any(count >= self._left[label] for label, count in taken.items()):
            return False
        self._left.subtract(taken)
        self.held.update(group)
        return True

    def fill(self, candidates: Iterable[Sequence[Sample]], least: int, most: float) -> None:
        for group in candidates:
            if len(self.held) < least and group[0] not in self.held:
                self.take(group, most)

    def give_classes_their_share(self, candidates: Sequence[Sequence[Sample]], most: float) -> None:
        """The draw leaves some classes short by chance. They take their next groups, the rarest class first."""
        objects, holding = _objects_by_class(chain.from_iterable(candidates)), defaultdict(list)
        held = _objects_by_class(self.held)
        for group in candidates:
            if group[0] not in self.held:
                for label, count in _objects_by_class(group).items():
                    holding[label].append((count, group))
        for label, total in sorted(objects.items(), key=lambda each: each[::-1]):
            share = VALIDATION_SHARE * total
            for count, group in holding[label]:
                if held[label] >= int(_FAIR_SHARE * share):
                    break
                if group[0] not in self.held and held[label] + count <= 2 * share and self.take(group, most):
                    held.update(_objects_by_class(group))


def _cut(samples: Sequence[Sample], comparison: Comparison, seed: int) -> tuple[set[Sample], str]:
    """The pictures to hold out, and a remark on how. Each group has its own draw, so that new ones move no others."""
    links, names, total = comparison.links(samples), comparison.names, len(samples)
    drawn = sorted(((_group_draw(each, names, seed), each) for each in groups(samples, links)), key=lambda x: x[0])
    holdout = _Holdout(samples)
    for draw, group in drawn:
        if draw < VALIDATION_SHARE:
            holdout.take(group, total / 3)
    holdout.give_classes_their_share([group for _, group in drawn], _MOST_SHARE * total)
    least = max(1, int(_LEAST_SHARE * total)) if total >= _FEWEST_TO_SPARE_ONE else 0
    if max(len(group) for _, group in drawn) <= 0.75 * total:  # or the others would say little about the data
        holdout.fill((group for _, group in drawn), least, total / 2)

    if len(holdout.held) < least:
        # No clip can be spared, so each gives its end: a stretch has the fewest neighbours on the other side.
        pieces = {each: piece for piece in groups(samples, links, max(4, total / 50)) for each in piece}
        for clip in (group for _, group in drawn if len(group) >= _LONG_CLIP):
            ordered = sorted(clip, key=lambda sample: names[sample].order)
            from_the_end = reversed({pieces[sample][0]: pieces[sample] for sample in ordered}.values())
            holdout.fill(from_the_end, len(holdout.held) + ceil(VALIDATION_SHARE * len(clip)), total / 3)
        holdout.fill((group for _, group in drawn), least, total / 2)
    if any(0 < sum(sample in holdout.held for sample in group) < len(group) for _, group in drawn):
        return holdout.held, ": the last frames of clips that also train, so expect lower scores on new clips"
    together = sum(len(group) for _, group in drawn if len(group) > 1)
    return holdout.held, f", with {together} near-copies and frames kept in their groups" if together else ""


def _pictures_by_class(samples: Iterable[Sample]) -> Counter[int]:
    return Counter(label for sample in samples for label in set(sample.labels.tolist()))


def _objects_by_class(samples: Iterable[Sample]) -> Counter[int]:
    return Counter(label for sample in samples for label in sample.labels.tolist())


def _group_draw(group: Sequence[Sample], names: Mapping[Sample, Naming], seed: int) -> float:
    """Drawn from what a further copy or frame would not change: the shared name, or else the likely original."""
    first = min(group, key=lambda each: (names[each].is_copy, -each.width * each.height, len(each.name), each.name))
    name = names[first]
    shared = name.clip or (name.original if name.from_roboflow else None)
    return _fraction(f"{shared} {seed}".encode(errors="replace")) if shared else _draw(first, seed)


def _draw(sample: Sample, seed: int) -> float:
    """A number in 0..1 from the picture's bytes alone: copies stay together, and new pictures move no others."""
    assert sample.path
    with sample.path.open("rb") as file:
        return _fraction(file.read(2**14) + f"{sample.path.stat().st_size} {seed}".encode())


def _fraction(content: bytes) -> float:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()) / 2**64


def _report_thin_classes(classes: Sequence[str], everything: Sequence[Sample], cut: Sequence[Sample]) -> None:
    """Those whose objects lie in a few large groups, which the cut could not spare."""
    counts = zip(classes, class_counts(cut, len(classes)), class_counts(everything, len(classes)), strict=True)
    thin = [f"{name!r} {held} of {total}" for name, held, total in counts if held < int(total * VALIDATION_SHARE / 2)]
    if thin:
        log.warning(
            "Few boxes of some classes validate, so their scores are rough: %s. Another --seed cuts differently.",
            ", ".join(thin[:5]) + (f" and {len(thin) - 5} more" if len(thin) > 5 else ""),
        )
