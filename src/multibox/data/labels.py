"""Labels as one source states them, before anything is checked against the pictures."""

import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import isfinite, nan
from pathlib import Path

import numpy as np

from multibox.data.dataset import Id, Mark, Problem

PROVENANCE = "model-labelled by multibox"


@dataclass(slots=True)
class Entry:
    """What a source says of one picture."""

    names: tuple[str, ...]  # what the picture may be called, likeliest first
    file: Path
    size_wh: tuple[float, float] = (0, 0)  # as declared
    image_id: Id | None = None
    split: str | None = None


@dataclass
class Labels:
    """One annotation file, or one folder of per-picture files. Boxes are flat columns, as there may be millions."""

    format: str
    origin: Path
    place_word: str = "object"  # what `places` counts
    in_fractions: bool = False  # of the picture's width and height, not pixels
    entries: list[Entry] = field(default_factory=list)
    left_out: list[Entry] = field(default_factory=list)  # reported already; their pictures are no backgrounds
    problems: list[Problem] = field(default_factory=list)
    classes: dict[str, int] = field(default_factory=dict)
    declares_classes: bool = False  # their order is then the user's
    category_ids: dict[str, Id] | None = None
    owners: array = field(default_factory=lambda: array("q"))
    labels: array = field(default_factory=lambda: array("q"))
    places: array = field(default_factory=lambda: array("q"))
    marks: array = field(default_factory=lambda: array("b"))
    areas: array = field(default_factory=lambda: array("d"))
    corners: array = field(default_factory=lambda: array("d"))
    # What `finish` has yet to settle.
    _unusable: set[int] = field(default_factory=set)
    _skipped: list[tuple[int, str]] = field(default_factory=list)
    _ignored: list[tuple[int, Sequence[float], int]] = field(default_factory=list)

    def declare(self, names: Iterable[str]) -> None:
        for name in names:
            self.label_of(name)
            self.declares_classes = True

    def label_of(self, name: str) -> int:
        return self.classes.setdefault(class_name(name), len(self.classes))

    def add_picture(self, entry: Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def add_box(self, owner: int, name: str, xyxy: Sequence[float] | None, place: int, mark: Mark = Mark.PLAIN) -> None:
        """`xyxy` is None for a shape that cannot be read."""
        if xyxy is None:
            self.leave_out(owner, place, "bad_shape", "has no shape that can be read")
        elif not name.strip():
            self._report_shape(owner, place, "no_class", "names no class; its area is ignored")
            self.ignore(owner, xyxy, place)
        else:
            self._append(owner, self.label_of(name), xyxy, place, mark)

    def ignore(self, owner: int, xyxy: Sequence[float] | None, place: int) -> None:
        """An area that is neither an object nor background, for any class."""
        if xyxy is None or not isfinite(sum(xyxy)):
            self.add_box(owner, "", None, place)
        else:
            self._ignored.append((owner, xyxy, place))

    def skip(self, owner: int, name: str, place: int, kind: str, what: str) -> None:
        """A shape that is understood and gives no box, such as a point."""
        self._report_shape(owner, place, kind, f"{what}; dropped")
        self._skipped.append((owner, class_name(name)))

    def leave_out(self, owner: int, place: int, kind: str, what: str) -> None:
        """An object is somewhere in this picture, and would be learned as background."""
        self._report_shape(owner, place, kind, f"{what}; the picture is left out")
        self._unusable.add(owner)

    def finish(self) -> None:
        """Settle what depends on the source as a whole. Entries are numbered anew."""
        self._leave_out_incomplete()
        for owner, xyxy, place in self._ignored:
            for label in self.classes.values():  # scores ignore a crowd for its own class alone
                self._append(owner, label, xyxy, place, Mark.CROWD)
        if self._unusable:
            self._remove(self._unusable)
        self._unusable, self._skipped, self._ignored = set(), [], []

    def _leave_out_incomplete(self) -> None:
        """Pictures that would pass for being free of a class, or of any object, only because shapes were dropped."""
        finite = np.isfinite(np.asarray(self.corners).reshape(-1, 4)).all(1)
        dropped = self._skipped + [(owner, "") for owner in np.asarray(self.owners)[~finite].tolist()]
        if not self.classes:  # an ignored area needs one
            dropped += [(owner, "") for owner, _, _ in self._ignored]
        if not dropped:
            return
        boxed = set(
            zip(np.asarray(self.owners)[finite].tolist(), np.asarray(self.labels)[finite].tolist(), strict=True)
        )
        with_boxes = {owner for owner, _ in boxed}
        for owner, name in dropped:
            lacks_class = name in self.classes and (owner, self.classes[name]) not in boxed
            if owner not in self._unusable and (lacks_class or owner not in with_boxes):
                entry, what = self.entries[owner], repr(name) if lacks_class else "object"
                self.report(
                    entry.file, "bad_shape", f"{entry.names[0]} has a marked {what} but no usable box; left out"
                )
                self._unusable.add(owner)

    def _remove(self, owners: set[int]) -> None:
        stays = np.ones(len(self.entries), bool)
        stays[list(owners)] = False
        rows = stays[np.asarray(self.owners)]
        self.owners = array("q", (np.cumsum(stays, dtype=np.int64) - 1)[np.asarray(self.owners)[rows]].tobytes())
        self.corners = array("d", np.asarray(self.corners).reshape(-1, 4)[rows].tobytes())
        self.labels, self.places, self.marks, self.areas = (
            array(column.typecode, np.asarray(column)[rows].tobytes())
            for column in (self.labels, self.places, self.marks, self.areas)
        )
        self.left_out += [self.entries[owner] for owner in sorted(owners)]
        self.entries = [entry for owner, entry in enumerate(self.entries) if owner not in owners]

    def _append(self, owner: int, label: int, xyxy: Sequence[float], place: int, mark: Mark) -> None:
        self.owners.append(owner)
        self.labels.append(label)
        self.places.append(place)
        self.marks.append(mark)
        self.areas.append(nan)
        self.corners.extend(xyxy)

    def _report_shape(self, owner: int, place: int, kind: str, what: str) -> None:
        entry = self.entries[owner]
        whose = f" ({entry.names[0]})" if entry.file == self.origin else ""
        self.report(entry.file, kind, f"{self.place_word} {place}{whose} {what}")

    def report(self, file: Path, kind: str, message: str) -> None:
        self.problems.append(Problem(str(file), kind, message))


def class_name(text: str) -> str:
    """One spelling for text that looks the same: macOS and Windows compose accents differently."""
    return unicodedata.normalize("NFC", text.strip())
