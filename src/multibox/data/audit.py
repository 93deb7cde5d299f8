"""Checks on a data set as a whole: its classes, and what its splits share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from multibox.data.copies import copies_between
from multibox.data.dataset import Dataset, Mark, Problem, Sample
from multibox.data.splits import separate_splits


def class_counts(samples: Sequence[Sample], classes: int) -> np.ndarray:
    """Crowds and ignored areas are no objects."""
    labels = (each.labels[each.marks != Mark.CROWD] for each in samples)
    return np.bincount(np.concatenate([np.empty(0, int), *labels]), minlength=classes)


def audit(dataset: Dataset, where: str) -> Iterator[Problem]:
    yield from _class_problems(dataset, where)
    for first, second in combinations(separate_splits(dataset), 2):
        others = set(dataset.splits[first])
        for sample in dataset.splits[second]:
            if sample in others:
                yield Problem(str(sample.path or sample.name), "in_two_splits", f"is in both {first} and {second}")
        apart = [sample for sample in dataset.splits[second] if sample not in others]
        for copy, original in copies_between(apart, dataset.splits[first]):
            yield Problem(str(copy.path), "duplicate", f"in {second} is a copy of {original.path} in {first}")


def _class_problems(dataset: Dataset, where: str) -> Iterator[Problem]:
    total = class_counts(dataset.samples, len(dataset.classes))
    training = dataset.splits.get("train")
    trained = class_counts(training, len(dataset.classes)) if training else total
    spellings = defaultdict(list)
    for name, count, in_training in zip(dataset.classes, total, trained, strict=True):
        spellings[name.casefold()].append(name)
        if count and not in_training:
            yield Problem(where, "class_not_in_training", f"{name!r} has no box in train, so it cannot be learned")
        elif count == 1:
            yield Problem(where, "rare_class", f"{name!r} has only one box")
    for first, *others in spellings.values():
        for other in others:
            message = f"{first!r} and {other!r} are two classes; --rename '{other}={first}' merges them"
            yield Problem(where, "similar_classes", message)


def summarise(problems: Sequence[Problem], examples: int = 3) -> list[str]:
    """A few lines for each kind of problem."""
    totals = Counter(problem.kind for problem in problems)
    lines = []
    for kind, total in totals.items():
        lines += [str(problem) for problem in problems if problem.kind == kind][:examples]
        if total > examples:
            lines.append(f"... and {total - examples} more of the kind {kind}; `multibox check` lists them")
    return lines
