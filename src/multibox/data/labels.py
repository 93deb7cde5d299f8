"""Labels as one source states them, before anything is checked against the pictures."""

import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import nan
from pathlib import Path

from multibox.data.dataset import Id, Mark, Problem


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

    def declare(self, names: Iterable[str]) -> None:
        for name in names:
            self.label_of(name)
            self.declares_classes = True

    def label_of(self, name: str) -> int:
        return self.classes.setdefault(class_name(name), len(self.classes))

    def add_picture(self, entry: Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def add_box(self, owner: int, name: str, xyxy: Sequence[float], place: int, mark: Mark = Mark.PLAIN) -> None:
        if not name.strip():
            self.report(self.entries[owner].file, "no_class", f"{self.place_word} {place} names no class; dropped")
            return
        self.owners.append(owner)
        self.labels.append(self.label_of(name))
        self.places.append(place)
        self.marks.append(mark)
        self.areas.append(nan)
        self.corners.extend(xyxy)

    def report(self, file: Path, kind: str, message: str) -> None:
        self.problems.append(Problem(str(file), kind, message))


def class_name(text: str) -> str:
    """One spelling for text that looks the same: macOS and Windows compose accents differently."""
    return unicodedata.normalize("NFC", text.strip())
