"""Finding the picture that a label means, whatever path, case or extension it was written with."""

import filecmp
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from multibox.data.folders import visible_files
from multibox.data.pictures import SUFFIXES
from multibox.data.split_names import PICTURE_WORDS, innermost_split, split_in

# What labelling tools open. A raw or HEIC file of the same name is the camera's original.
_LABELLED_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp"})
# Label Studio puts a hash before an uploaded file's name. A date is not one.
_UPLOAD_PREFIX = re.compile(r"(?!(19|20)\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)")


def written_parts(written: str) -> list[str]:
    return unicodedata.normalize("NFC", written).strip().replace("\\", "/").split("/")


def stem_key(written: str) -> str:
    """What pairs a label with its picture: the last name of a path, without case or a picture's extension."""
    name = written_parts(written)[-1].casefold()
    stem, dot, suffix = name.rpartition(".")
    return stem.rstrip() if dot + suffix in SUFFIXES else name


def _upload_name(key: str) -> str:
    """Without Label Studio's hash, and with spaces and signs as its uploads have them."""
    prefix = _UPLOAD_PREFIX.match(key)
    return re.sub(r"[^-\w.]", "", unquote(key[prefix.end() if prefix else 0 :]).replace(" ", "_"))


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
        for key, name in self._keys(names):
            candidates = self._by_stem[key]
            return candidates if len(candidates) == 1 else self._choose(key, name, names, label_file)
        return []

    def _keys(self, names: Sequence[str]) -> Iterator[tuple[str, str]]:
        """The keys of the pictures that `names` may mean, each with its name, the likeliest first."""
        for name in names if self._by_stem else ():
            if (key := stem_key(name)) in self._by_stem:
                yield key, name
        for name in names if self._by_stem else ():
            key = stem_key(name)
            original = self._by_upload_name.get(_upload_name(key))
            if original and bool(_UPLOAD_PREFIX.match(key)) != bool(_UPLOAD_PREFIX.match(original)):
                yield original, name

    @cached_property
    def _by_upload_name(self) -> dict[str, str]:
        """Names that Label Studio would give to one picture only."""
        names = {key: _upload_name(key) for key in self._by_stem}
        counts = Counter(names.values())
        return {name: key for key, name in names.items() if counts[name] == 1}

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
        for weight, folders in ((3, written_parts(name)[:-1]), (2, label_folders)):
            for folder in _folder_keys(folders):
                if len(voters := self._by_folder[key].get(folder, ())) < len(candidates):
                    votes.update(dict.fromkeys(voters, weight))
        written = {written_parts(each)[-1] for each in names}
        ranks = {
            path: (
                votes[path],
                path.name in written or path.stem in written,
                path.name in written,
                path.suffix.lower() in _LABELLED_SUFFIXES,
                path.parent == label_file.parent,
                path.parent.name.lower() in PICTURE_WORDS,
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
    named = {part.casefold() for part in written_parts(written)[:-1]}
    for above in root.parents[:2]:
        found = []
        for path in sorted(above.glob("[!.]*")):
            if path.suffix.lower() in SUFFIXES:
                found.append(path)
            elif not root.is_relative_to(path) and path.is_dir():
                own_split = split_in(path.name)
                for_pictures = not PICTURE_WORDS.isdisjoint(path.name.lower().replace("-", "_").split("_"))
                if path.name.casefold() in named or (own_split == split if own_split else for_pictures):
                    found += pictures_below(path)
        yield found
