"""What the arrangement of folders says: which are splits, and which picture folder mirrors which label folder."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from string import ascii_lowercase

from multibox.data.folders import folder_of
from multibox.data.labels import Entry, Labels
from multibox.data.pairing import PictureIndex, stem_key, written_parts
from multibox.data.split_names import KIND_WORDS, Folders, exact_split, splits_among, splits_of_folders

Place = tuple[str, ...]  # folders without the words for kinds of file: images/cam1 and cam1/labels are one place


class Layout:
    """`roots` are the folder of the labels, then any other folder from which the pictures' paths count."""

    def __init__(self, sources: Sequence[Labels], pictures: Sequence[Path], roots: Sequence[Path]) -> None:
        picture_folders = set(map(folder_of, pictures))
        label_folders = {folder_of(file) for each in sources for file in {entry.file for entry in _all_entries(each)}}
        below = {folder: _below(folder, roots) for folder in picture_folders | label_folders}
        splits = splits_of_folders(set(below.values()))
        self._folder_splits = {folder: splits[path] for folder, path in below.items()}
        self._file_splits = _splits_of_files(sources)

        if len(roots) == 1:  # pictures found beside the root mirror the folders above it too
            depth = min((_shared(Path(each), roots[0]) for each in picture_folders), default=0)
            below = {folder: _below(folder, [Path(*roots[0].parts[:depth])]) for folder in below}
        self._places = {folder: _place(path) for folder, path in below.items()}
        self._pictures = pictures
        by_place = defaultdict(list)
        for path in pictures:
            by_place[self.place_of(path)].append(path)
        self._by_place = {place: PictureIndex(paths) for place, paths in by_place.items()}

    @cached_property
    def _index(self) -> PictureIndex:
        return PictureIndex(self._pictures)

    def split_of(self, path: Path) -> str | None:
        """The split that the folders around a picture or label file give it."""
        return self._folder_splits.get(folder_of(path))

    def split_of_entry(self, entry: Entry, picture: Path | None) -> str | None:
        """The split that its row, its label file's name or its folders give it."""
        own = entry.split or self._file_splits.get(entry.file) or self.split_of(entry.file)
        return own or (self.split_of(picture) if picture else None)

    def place_of(self, path: Path) -> Place:
        return self._places[folder_of(path)]

    def pair(self, sources: Sequence[Labels]) -> list[list[list[Path]]]:
        """For each source, the pictures that each of its entries, and then each left-out one, may mean."""
        # Files that label one picture each are judged together, whatever their folder.
        teams: dict[object, list[Labels]] = defaultdict(list)
        for source in sources:
            teams[source.origin if source.origin in self._file_splits else source.format].append(source)
        matches: dict[int, list[list[Path]]] = {}
        for team in teams.values():
            found = iter(self._pair_team([entry for source in team for entry in _all_entries(source)]))
            matches |= {id(source): [next(found) for _ in _all_entries(source)] for source in team}
        return [matches[id(source)] for source in sources]

    def _pair_team(self, entries: Sequence[Entry]) -> list[list[Path]]:
        """By the mirrored path first. Elsewhere only where that takes no other folder's picture."""
        if not self._by_place:
            return [[] for _ in entries]
        places = self._label_places(entries)
        mirrors = _mirrors(set(places), self._by_place)
        at_home = defaultdict(lambda: PictureIndex(()), {place: self._by_place[mirrors[place]] for place in mirrors})
        matches = [
            at_home[place].find(entry.names[:1], entry.file) for entry, place in zip(entries, places, strict=True)
        ]
        mirrored = {mirrors[place] for place, found in zip(places, matches, strict=True) if found}
        taken = {path for found in matches for path in found}

        def is_free(path: Path, entry: Entry, home: Place) -> bool:
            """Labels may reach into a subfolder that has none of its own, and sideways only if nothing mirrors them."""
            there = self.place_of(path)
            if self.split_of(entry.file) and self.split_of(path) not in (None, self.split_of(entry.file)):
                return False
            if _lies_in(there, home):
                return there == home or not (path in taken or {there, home} <= mirrored)
            return home not in mirrored and (there not in mirrored or _lies_in(home, there))

        for at, (entry, place) in enumerate(zip(entries, places, strict=True)):
            if not matches[at]:
                home = mirrors.get(place, place)
                searches = ((self._index, entry.names[:1]), (at_home[place], entry.names), (self._index, entry.names))
                found = (index.find(names, entry.file) for index, names in searches)
                matches[at] = next((each for each in found if any(is_free(path, entry, home) for path in each)), [])
        return matches

    def _label_places(self, entries: Sequence[Entry]) -> list[Place]:
        """Where each entry says its picture is: by its folder and, in a file of many, that file's name and the path."""
        known: dict[tuple[Path, str], Place] = {}
        places = []
        for entry in entries:
            if entry.file not in self._file_splits:
                places.append(self.place_of(entry.file))
                continue
            key = entry.file, entry.names[0].replace("\\", "/").rpartition("/")[0]
            if key not in known:
                folder, written = self.place_of(entry.file), _place(written_parts(key[1]))
                named = (*folder, *_place([entry.file.stem]))
                known[key] = named if not written and named in self._by_place else (*folder, *written)
            places.append(known[key])
        return places


def _all_entries(source: Labels) -> list[Entry]:
    return source.entries + source.left_out


def _splits_of_files(sources: Sequence[Labels]) -> dict[Path, str | None]:
    """Every file that labels many pictures, with the split that its name gives."""
    files = [each.origin for each in sources if any(entry.file == each.origin for entry in _all_entries(each)[:1])]
    stems = defaultdict(list)
    for file in files:
        stems[file.parent].append(file.stem)
    splits = {folder: splits_among(beside) for folder, beside in stems.items()}
    return {file: splits[file.parent].get(file.stem) for file in files}


def _below(folder: str, roots: Sequence[Path]) -> Folders:
    """The folders that it shares with none of the roots."""
    path = Path(folder)
    return path.parts[max(_shared(path, root) for root in roots) :]


def _shared(first: Path, second: Path) -> int:
    """The number of folders that both paths start with."""
    return sum(takewhile(bool, map(eq, first.parts, second.parts)))


def _place(folders: Sequence[str]) -> Place:
    words = ([word for word in re.split(r"[ ._-]+", stem_key(name)) if word not in KIND_WORDS] for name in folders)
    return tuple(filter(None, ("_".join(_spelled(word) for word in each).strip("_") for each in words)))


def _spelled(word: str) -> str:
    """`valid` mirrors `val`, but `train2014` is not `train2017`."""
    split = exact_split(word)
    return split + word.lstrip(ascii_lowercase) if split else word


def _lies_in(inner: Place, outer: Place) -> bool:
    rest = iter(inner)
    return all(name in rest for name in outer)


def _mirrors(label_places: Collection[Place], picture_places: Collection[Place]) -> dict[Place, Place]:
    """The same place; else the one that has most names in common, unless other labels have more in common with it."""
    with_name = defaultdict(list)
    for place in picture_places:
        for name in set(place):
            with_name[name].append(place)
    best: dict[Place, tuple[Place, int]] = {}
    for place in label_places:
        if place in picture_places:
            best[place] = place, len(set(place))
            continue
        top = Counter(each for name in set(place) for each in with_name[name]).most_common(2)
        if len(top) == 1 or (top and top[0][1] > top[1][1]):
            best[place] = top[0]
    most = dict(sorted(best.values(), key=lambda each: each[1]))
    return {place: mirror for place, (mirror, shared) in best.items() if shared == most[mirror]}
