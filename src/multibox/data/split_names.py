"""Recognising a split in the name of a folder or a file."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

_SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}
EVERYTHING = "all"
PICTURE_WORDS = frozenset({"images", "jpegimages", "image", "img", "imgs", "pictures", "photos", "frames"})
# These say what kind of file a folder holds, and nothing about which pictures.
KIND_WORDS = PICTURE_WORDS | {
    *("label", "labels", "annotation", "annotations", "ann", "anns", "annots", "gt", "instances", "obj"),
    *("data", "dataset", "set", "split", "xml", "xmls", "json", "jsons", "txt", "csv", "coco", "voc", "yolo"),
}

Folders = tuple[str, ...]


def exact_split(name: str) -> str | None:
    """`Valid` and `val2017` are the split `val`."""
    return _SPELLINGS.get(name.strip().lower().rstrip("0123456789"))


@lru_cache(maxsize=4096)
def split_in(name: str) -> str | None:
    """The split that a name such as `instances_train2017` or `test_labels` mentions."""
    found = {_SPELLINGS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPELLINGS}
    if found == {"train", "val"}:
        return "trainval"
    return found.pop() if len(found) == 1 else None


def innermost_split(folders: Iterable[str]) -> str | None:
    return next(filter(None, map(split_in, reversed(list(folders)))), None)


def splits_of_folders(folders: Collection[Folders]) -> dict[Folders, str | None]:
    """The split that each path of folders lies in, judging each name among those beside it. The innermost counts."""
    children = defaultdict(set)
    for path in folders:
        for depth, name in enumerate(path):
            children[path[:depth]].add(name)
    named = {parent: splits_among(names) for parent, names in children.items()}
    along = {path: [named[path[:depth]].get(name) for depth, name in enumerate(path)] for path in folders}
    return {path: next(filter(None, reversed(splits)), None) for path, splits in along.items()}


def splits_among(names: Collection[str]) -> dict[str, str]:
    """Which of the names in one folder are splits. `test_tubes` is none, unless there is also a `train_tubes`."""
    subjects = {name: set(re.findall(r"[^\W\d_]+", name.lower())) - KIND_WORDS - set(_SPELLINGS) for name in names}
    mentions = {name: split for name in names if (split := split_in(name))}
    splits_with = Counter(word for word, _ in {(word, mentions[name]) for name in mentions for word in subjects[name]})
    sure = {
        name: split
        for name, split in mentions.items()
        if not subjects[name] or any(splits_with[word] > 1 for word in subjects[name])
    }
    # Beside nothing but `train` and `val`, `test_night` is a split too.
    return mentions if sure and all(name in mentions or not subjects[name] for name in names) else sure
