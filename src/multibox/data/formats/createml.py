"""Create ML: a JSON list of pictures, with the centre and the size of each box in pixels."""

import msgspec

from multibox.data.formats import enclosing
from multibox.data.formats.label_file import LabelFile
from multibox.data.formats.syntax import decode, numbers
from multibox.data.labels import Entry, Labels
from multibox.data.pairing import stem_key


class Annotation(msgspec.Struct):
    label: str | int | None = None
    coordinates: dict[str, float | str | None] = {}


class Picture(msgspec.Struct):
    """Apple's documentation has both spellings of each field."""

    image: str = ""
    imagefilename: str = ""
    annotations: list[Annotation] = []
    annotation: list[Annotation] = []


def recognises(file: LabelFile) -> bool:
    if not isinstance(file.json, list) or not file.json or bytes(file.json[0])[:1] != b"{":
        return False
    keys = set(decode(file.json[0], dict[str, msgspec.Raw], file.path, "content"))
    has_keys = bool(keys & {"image", "imagefilename"} and keys & {"annotations", "annotation"})
    marked = (bytes(each) for each in file.json if b'"label"' in bytes(each) or b"box" in bytes(each))
    return has_keys and b'"coordinates"' in next(marked, b'"coordinates"')


def is_for_one_picture(file: LabelFile) -> bool:
    """As labelImg writes them."""
    return len(file.json) == 1 and stem_key(_name(_pictures(file)[0])) == stem_key(file.path.stem)


def read(file: LabelFile, labels: Labels) -> None:
    for picture in _pictures(file):
        owner = labels.add_picture(Entry((_name(picture),), file.path))
        for place, each in enumerate(picture.annotations or picture.annotation, 1):
            values = numbers(str(each.coordinates.get(key)) for key in ("x", "y", "width", "height"))
            name = "" if each.label is None else str(each.label)
            labels.add_box(owner, name, values and enclosing.centred(*values), place)


def _pictures(file: LabelFile) -> list[Picture]:
    assert isinstance(file.json, list)
    return [decode(raw, Picture, file.path, f"fields in picture {place}") for place, raw in enumerate(file.json, 1)]


def _name(picture: Picture) -> str:
    return picture.image or picture.imagefilename
