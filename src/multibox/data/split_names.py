"""Recognising a split in the name of a folder or a file."""

import re
from collections.abc import Iterable
from functools import lru_cache

_SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}
EVERYTHING = "all"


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
