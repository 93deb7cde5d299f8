"""Listing the files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

_JUNK = ("__MACOSX", "__pycache__", "node_modules")


def visible_files(root: Path) -> Iterator[Path]:
    """Every file below `root` in name order, without hidden files. Linked folders are entered, once each."""
    entered = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        if (real := here.resolve()) in entered:
            subfolders.clear()
            continue
        entered.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in _JUNK)
        yield from (here / name for name in sorted(names) if not name.startswith("."))
