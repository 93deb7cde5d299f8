"""YOLO and Darknet: one text file for each picture, with a class number and fractions on each row."""

import re
from collections.abc import Iterator
from contextlib import suppress
from math import degrees, isfinite
from pathlib import Path

from multibox.data.formats import enclosing, unread
from multibox.data.formats.label_file import LabelFile, Surroundings, first_lines, may_be_text_labels
from multibox.data.formats.syntax import UnreadableError, number, numbers
from multibox.data.formats.yolo_columns import Columns, Row, judge
from multibox.data.labels import Entry, Labels
from multibox.errors import DataError


def recognises(file: LabelFile) -> bool:
    return file.around.once(_holds_labels, file.folder) and may_be_text_labels(file.path)


def _holds_labels(around: Surroundings, folder: Path) -> bool:
    lines = around.once(Surroundings.sample_lines, folder)
    if unread.format_of_rows(lines):
        return False
    if rows := [_fields(line) for line in lines if _is_box_row(line)]:
        # A class name in place of the number is YOLO only with fractions behind it.
        return any(number(kind).is_integer() or all(0 < number(each) <= 1 for each in rest) for kind, *rest in rows)
    return "labels" in [part.lower() for part in folder.parts[-2:]]


def has_box_row(path: Path) -> bool:
    return any(map(_is_box_row, first_lines(path)))


def _is_box_row(line: str) -> bool:
    fields = _fields(line)
    return len(fields) >= 5 and all(isfinite(number(field)) for field in fields[1:])


def read(file: LabelFile, labels: Labels) -> None:
    lines, path = file.lines, file.path
    class_list = file.around.once(Surroundings.class_list, file.folder)
    names = class_list.names if class_list else {}
    if not labels.in_fractions:  # the folder's first file
        labels.place_word, labels.in_fractions = "line", True
        labels.declare(names.values())
    rows = [(place, _fields(line)) for place, line in lines]
    if rows and not any(_has_numbers(fields) for _, fields in rows):
        labels.report(path, "bad_row", "has no row with a class number and a box; skipped")
        labels.left_out.append(Entry((path.stem,), path))
        return
    owner = labels.add_picture(Entry((path.stem,), path))
    for place, fields in rows:
        if not _has_numbers(fields):
            labels.report(path, "bad_row", f"line {place} is text, not a class number and a box; skipped")
            continue
        index, values = number(fields[0]), numbers(fields[1:])
        box = _enclosing_box(values, file, bool(class_list and class_list.has_keypoints)) if values else None
        if box is None or not (index.is_integer() or fields[0] in labels.classes):
            labels.leave_out(owner, place, "bad_row", "is not a class number and a box or polygon")
        elif not index.is_integer():
            labels.add_box(owner, fields[0], box, place)
        elif not names:
            if not labels.classes:
                message = "no data.yaml, classes.txt or .names file; classes are numbers"
                labels.report(labels.origin, "no_class_names", message)
            labels.add_box(owner, str(int(index)), box, place)
        elif name := names.get(int(index)):
            labels.add_box(owner, name, box, place)
        else:
            file.around.once(_refuse_counting_from_one, file.folder)
            labels.skip(owner, "", place, "unknown_class", f"has class {index:.0f}, which has no name")


def _fields(line: str) -> list[str]:
    spaced = [field.strip(',"') for field in re.split(r"[\s;|]+", line)]
    return [field for field in (spaced if len(spaced) >= 5 else re.split(r'[\s,"]+', line)) if field]


def _has_numbers(fields: list[str]) -> bool:
    """A title or a header holds no object."""
    return bool(fields) and (isfinite(number(fields[0])) or sum(isfinite(number(field)) for field in fields) > 2)


def _enclosing_box(values: list[float], file: LabelFile, has_keypoints: bool) -> enclosing.Box | None:
    if len(values) < 4:
        return None
    x, y, width, height, *extras = values
    if not extras or has_keypoints:
        return enclosing.centred(x, y, width, height)
    columns = file.around.once(_columns)
    if len(extras) > 1 and columns.polygons:
        return enclosing.points(columns.outline(values))
    if not columns.angle or not extras[0]:
        return enclosing.centred(x, y, width, height)
    if not (size := file.around.picture_size(file.path)):
        return None
    across, down = size
    turn = degrees(extras[0]) if columns.angle == "radians" else extras[0]
    box = enclosing.centred(x * across, y * down, width * across, height * down, turn)
    return enclosing.scaled(box, 1 / across, 1 / down)


def _rows(around: Surroundings, folder: Path) -> Iterator[Row]:
    """A folder's rows once more, for the questions that no single row can answer."""
    for path in around.texts[folder]:
        with suppress(UnreadableError):
            for place, line in LabelFile(path, around).lines:
                fields = _fields(line)
                if (values := numbers(fields[1:])) and len(values) >= 4 and isfinite(sum(values)):
                    yield Row(path, place, number(fields[0]), values)


def _columns(around: Surroundings) -> Columns:
    folders = [folder for folder in list(around.texts) if around.once(_holds_labels, folder)]
    return judge((row for folder in folders for row in _rows(around, folder)), around.options["yolo_columns"])


def _refuse_counting_from_one(around: Surroundings, folder: Path) -> None:
    class_list = around.once(Surroundings.class_list, folder)
    used = {int(row.kind) for row in _rows(around, folder) if row.kind.is_integer()}
    if class_list and used and min(used) > 0 and max(used) == len(class_list.names) not in class_list.names:
        raise DataError(
            f"The labels in {folder} use classes {min(used)} to {max(used)}, but {class_list.file} names 0 to "
            f"{len(class_list.names) - 1}. Either they count from 1, or the list lacks a name: add the missing one."
        )
