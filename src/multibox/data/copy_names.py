"""What file names say about copies of one picture and frames of one clip."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from multibox.data.split_names import exact_split

_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp|webp|tiff?))*\.rf\.[0-9a-z]+.*")
# File managers' words for a copy. A bare "(2)" is left alone: Windows numbers different pictures that way.
_COPY = re.compile(r"^copy of |([ _-]+\(?(copy|kopie|copie|copia|cópia|копия|副本|복사본|コピー)( ?\(?\d+\)?)?\)?)+$")
_AUGMENTED = re.compile(r"(?<=\d)([_-](aug(mented)?|[hv]?flip(ped)?|mirror(ed)?|rot(ated?)?|resized)([_-]?\d+)?)+$")
# A number alone makes no frame: cameras and data sets number unrelated pictures too.
_FRAME = re.compile(r"(.*?)(?:(?<![a-z])frame|[._](?:mp4|mov|avi|mkv|webm|m4v|wmv|mpg)(?:#t=|[ ._-]))[ ._-]*\d[\d.]*")


class Naming(NamedTuple):
    original: str  # the name without the marks of a copy
    is_copy: bool
    from_roboflow: bool
    clip: str | None  # what stands before a frame's number, which may be nothing
    folder: str  # without the folders that name splits

    @property
    def series(self) -> tuple[str, str]:
        """What pictures that differ only in their numbers have in common."""
        return self.folder, re.sub(r"\d+", "0", self.original)

    @property
    def order(self) -> tuple[str, str]:
        """Sorts frame 9 before frame 10."""
        return self.folder, re.sub(r"\d+", lambda number: number[0].zfill(20), self.original)


def naming(path: Path) -> Naming:
    stem = path.stem.casefold()
    exported = _ROBOFLOW.sub("", stem)
    original = _AUGMENTED.sub("", _COPY.sub("", exported))
    frame = _FRAME.fullmatch(original)
    clip = frame[1].strip(" ._-") if frame else None
    return Naming(original, original != stem, exported != stem, clip, _without_splits(path.parts[:-1]))


@lru_cache(maxsize=256)
def _without_splits(folders: tuple[str, ...]) -> str:
    return "/".join(name for name in folders if not exact_split(name))
