"""Finding the picture that a label means, whatever path, case or extension it was written with."""

import filecmp
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from multibox.data.folders import visible_files
from multibox.data.pictures import SUFFIXES
from multibox.data.split_names import innermost_split, split_in

_PICTURE_FOLDERS = frozenset({"images", "jpegimages", "image", "img", "imgs", "pictures", "photos", "frames"})


def _parts(written: str) -> list[str]:
    return unicodedata.normalize("NFC", written).strip().replace("\\", "/").split("/")


def stem_key(written: str) -> str:
    """What pairs a label with its picture: the last name of a path, without case or a picture's extension."""
    name = _parts(written)[-1].casefold()
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix in SUFFIXES else name


def _folder_keys(folders: Iterable[str]) -> set[str]:
    return {key for name in folders for key in (name.casefold(), f"split/{split_in(name)}") if key != "split/None"}


class PictureIndex:
    def __init__(self, pictures: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in dict.fromkeys(pictures):
            self._by_stem[stem_key(path.name)].append(path)
        self._by_folder: dict[str, dict[str, list[Path]]] = {}

    def find(self, names: Sequence[str], label_file: Path) -> list[Path]:
        """The picture for the first of `names` that has one. Several means that nothing tells them apart."""
        for name in names if self._by_stem else ():
            key = stem_key(name)
            if candidates := self._by_stem.get(key):
                return candidates if len(candidates) == 1 else self._choose(key, name, names, label_file)
        return []

    def _choose(self, key: str, name: str, names: Sequence[str], label_file: Path) -> list[Path]:
        """Among namesakes: the most folders in common with the written path and the label file, then the extension."""
        candidates = self._by_stem[key]
        if key not in self._by_folder:
            self._by_folder[key] = defaultdict(list)
            for path in candidates:
                for folder in _folder_keys(path.parts[:-1]):
                    self._by_folder[key][folder].append(path)
        label_folders = [*label_file.parts[:-1], *([] if stem_key(label_file.stem) == key else [label_file.stem])]
        votes: Counter[Path] = Counter()
        for weight, folders in ((3, _parts(name)[:-1]), (2, label_folders)):
            for folder in _folder_keys(folders):
                if len(voters := self._by_folder[key].get(folder, ())) < len(candidates):
                    votes.update(dict.fromkeys(voters, weight))
        written = {_parts(each)[-1] for each in names}
        ranks = {
            path: (
                votes[path],
                path.name in written or path.stem in written,
                path.name in written,
                path.parent == label_file.parent,
                path.parent.name.lower() in _PICTURE_FOLDERS,
                -len(path.parts),
            )
            for path in votes or candidates
        }
        top = max(ranks.values())
        first, *others = (path for path, rank in ranks.items() if rank == top)
        same = all(other.is_file() and filecmp.cmp(first, other, shallow=False) for other in others)
        return [first] if same else [first, *others]


def pictures_below(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if path.suffix.lower() in SUFFIXES]


def pictures_nearby(root: Path, origin: Path, written: str) -> Iterator[list[Path]]:
    """Ever further places where the pictures of labels in `root` may be: in its parent, then its grandparent."""
    split = innermost_split(origin.parts[-2:])
    named = {part.casefold() for part in _parts(written)[:-1]}
    for above in root.parents[:2]:
        found = []
        for path in sorted(above.glob("[!.]*")):
            if path.suffix.lower() in SUFFIXES:
                found.append(path)
            elif not root.is_relative_to(path) and path.is_dir():
                own_split = split_in(path.name)
                for_pictures = not _PICTURE_FOLDERS.isdisjoint(path.name.lower().replace("-", "_").split("_"))
                if path.name.casefold() in named or (own_split == split if own_split else for_pictures):
                    found += pictures_below(path)
        yield found
