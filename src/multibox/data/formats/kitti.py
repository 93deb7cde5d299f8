"""KITTI: one text file for each picture. A row has a class name, three numbers, corners in pixels, and a 3D box."""

from pathlib import Path

from multibox.data.formats.label_file import LabelFile, Surroundings, may_be_text_labels
from multibox.data.formats.syntax import numbers
from multibox.data.labels import Entry, Labels

_NUMBERS = (15, 14, 7)  # with a score; as published; without the 3D box


def recognises(file: LabelFile) -> bool:
    return file.around.once(_holds_labels, file.folder) and may_be_text_labels(file.path)


def _holds_labels(around: Surroundings, folder: Path) -> bool:
    lines = around.once(Surroundings.sample_lines, folder)
    return 2 * sum(_is_typical(line) for line in lines) >= len(lines) > 0


def _is_typical(line: str) -> bool:
    """A long YOLO row may have as many fields, but no pixels among them."""
    name, values = _row(line)
    if not values or name.endswith(":") or (len(values) == min(_NUMBERS) and numbers([name])):
        return False
    return 0 <= abs(values[0]) <= 1 and values[1].is_integer() and max(values[3:7]) > 2


def read(file: LabelFile, labels: Labels) -> None:
    lines = file.lines
    labels.place_word = "line"
    owner = labels.add_picture(Entry((file.path.stem,), file.path))
    for place, line in lines:
        name, values = _row(line)
        if not values:
            labels.leave_out(owner, place, "bad_row", "is not a class name and 14 numbers")
        elif name.lower() == "dontcare":
            labels.ignore(owner, values[3:7], place)
        else:
            labels.add_box(owner, name, values[3:7], place)


def _row(line: str) -> tuple[str, list[float] | None]:
    """Counted from the end, as converters leave spaces in class names."""
    for count in _NUMBERS:
        name, *fields = line.rsplit(maxsplit=count)
        is_name = " " not in name or not numbers(name.split()[-1:])
        if len(fields) == count and is_name and (values := numbers(fields)):
            return name, values
    return "", None
