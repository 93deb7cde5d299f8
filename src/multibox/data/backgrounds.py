"""Pictures that no labels speak of: backgrounds, or left out and reported."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.folders import RealPaths, folder_of
from multibox.data.joining import Joined, checked_header
from multibox.data.pairing import stem_key
from multibox.data.repeats import CountedOnce
from multibox.data.split_names import PICTURE_WORDS
from multibox.data.splits import UNLISTED, training_split_name

_DERIVED = re.compile("segmentation|masks?$|previews?$|visuali[sz]ation|thumbnails?$", re.IGNORECASE)
_NO_LABELS = "has no labels, not even empty ones; left out"
_REMEDY = ". If it has no objects, pass --unlabelled background"


def possible_backgrounds(part: Joined) -> dict[Path, Sample]:
    """Samples, still without a size, for the pictures that may be backgrounds. The others are reported."""
    found, mode = part.found, part.found.options["unlabelled"]
    others = _without_aliases(part)
    if not others:
        return {}
    folders = set(map(folder_of, part.spoken_for))
    if found.pictures is None:  # DATA is one label file, and other files may label the pictures around
        others = [path for path in others if folder_of(path) in folders]
        if mode != "background":
            if others:
                part.notes.append(f"Pictures beside the labelled ones that the file does not list: {len(others):,}.")
            return {}

    stems = {stem_key(path.name) for path in part.spoken_for}
    derived = {
        path
        for path in others
        if folder_of(path) not in folders and stem_key(path.name) in stems and _DERIVED.search(path.parent.name)
    }
    if derived:
        names = ", ".join(sorted({path.parent.name for path in derived}))
        part.notes.append(f"Masks or previews of labelled pictures, in {names}, not used: {len(derived):,}.")

    # A picture may well have objects if it lies beside a labelled twin, or a label file of its name was reported.
    doubtful = {(part.layout.place_of(path), stem_key(path.name)) for path in part.spoken_for}
    paired = {id(each.entry) for each in part.labelled}
    orphans = {stem_key(entry.names[0]) for each in found.sources for entry in each.entries if id(entry) not in paired}
    yolo_folders = _yolo_folders(part, others) if mode == "auto" else set()
    samples = {}
    for path in (path for path in others if path not in derived):
        stem = stem_key(path.name)
        if (part.layout.place_of(path), stem) in doubtful:
            found.problems.append(Problem(str(path), "no_labels", _NO_LABELS))
        elif mode == "background" or (folder_of(path) in yolo_folders and stem not in orphans):
            nothing = np.empty((0, 4)), np.empty(0, np.int64), np.empty(0, np.int8), np.empty(0)
            samples[path] = Sample(path.name, path, 0, 0, *nothing, unlabelled=True)
        else:
            found.problems.append(Problem(str(path), "no_labels", _NO_LABELS + _REMEDY * (mode == "auto")))
    return samples


def _without_aliases(part: Joined) -> list[Path]:
    """Through linked folders a picture has several paths. One in a folder with labelled pictures stands for all."""
    if not part.others:
        return []
    real, folders = RealPaths(), set(map(folder_of, part.spoken_for))
    paths: dict[str, Path | None] = dict.fromkeys(map(real, part.spoken_for))
    for path in sorted(part.others, key=lambda path: folder_of(path) not in folders):
        paths.setdefault(real(path), path)
    return list(filter(None, paths.values()))


def _yolo_folders(part: Joined, pictures: list[Path]) -> set[str]:
    """Those that hold pictures with YOLO labels, or lie in the same `images` folder or in a split of data.yaml."""
    labelled = {
        folder_of(each.sample.path) for each in part.labelled if each.source.format == "yolo" and each.sample.path
    }
    if not labelled:
        return set()
    trees = {place for _, place in part.found.split_places}
    for folder in map(Path, labelled):
        above = (each for each in (folder, *folder.parents) if not part.found.root.is_relative_to(each))
        trees.update(each for each in above if each.name.lower() in PICTURE_WORDS)
    folders = set(map(folder_of, pictures))
    return labelled | {each for each in folders if not trees.isdisjoint([Path(each), *Path(each).parents])}


def settle_backgrounds(splits: dict[str, list[Sample]], part: Joined, once: CountedOnce) -> dict[str, list[Sample]]:
    """Keep the backgrounds of each split in which they are not the most, or all of them if the user says so."""
    asked = part.found.options["unlabelled"] == "background"
    if asked and UNLISTED in splits and (training := training_split_name(splits)):
        splits[training] += [sample for sample in splits[UNLISTED] if sample.unlabelled]
        splits[UNLISTED] = [sample for sample in splits[UNLISTED] if not sample.unlabelled]
    plausible: dict[Sample, bool] = {}
    for name, samples in splits.items():
        candidates = [sample for sample in samples if sample.unlabelled]
        few = name != UNLISTED and len(candidates) <= len(samples) / 2
        plausible |= {sample: asked or few or plausible.get(sample, False) for sample in candidates}
    kept = set()
    for sample, is_background in plausible.items():
        assert sample.path
        if not once.is_new(sample.path):  # another of the DATA folders has it
            continue
        if not is_background:
            message = f"{_NO_LABELS}, like most in its split{_REMEDY}"
            part.found.problems.append(Problem(str(sample.path), "no_labels", message))
        elif header := checked_header(sample.path, part.found):
            sample.width, sample.height = header.size_wh
            kept.add(sample)
    settled = {
        name: [each for each in samples if not each.unlabelled or each in kept] for name, samples in splits.items()
    }
    return {name: samples for name, samples in settled.items() if samples}


def describe_backgrounds(dataset: Dataset) -> Iterator[str]:
    counts = {name: sum(sample.unlabelled for sample in samples) for name, samples in dataset.splits.items()}
    if total := sum(sample.unlabelled for sample in dataset.samples) if any(counts.values()) else 0:
        where = ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
        yield (
            f"Backgrounds, which have no label file and count as having no objects: {total:,} ({where}). "
            "--unlabelled skip leaves them out."
        )
