"""Listing the files under a folder."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_JUNK = ("__MACOSX", "__pycache__", "node_modules")
_MOST_VISITS = 8  # links between folders can make exponentially many ways to one


def visible_files(root: Path) -> Iterator[Path]:
    """Every file below `root` in name order, without hidden files. Linked folders are entered, but not in circles."""
    visits: dict[Path, list[Path]] = defaultdict(list)
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        earlier = visits[here.resolve()]
        if len(earlier) >= _MOST_VISITS or any(map(here.is_relative_to, earlier)):
            subfolders.clear()
            continue
        earlier.append(here)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in _JUNK)
        yield from (here / name for name in sorted(names) if not name.startswith("."))


def folder_of(path: Path) -> str:
    """As text, which is several times faster than `path.parent`."""
    return str(path).rpartition(os.sep)[0]


class RealPaths:
    """One name for a file, through whichever linked folders it was reached."""

    def __init__(self) -> None:
        self._real_folder = cache(os.path.realpath)

    def __call__(self, path: Path) -> str:
        return f"{self._real_folder(folder_of(path))}{os.sep}{path.name}"
