"""YOLO and Darknet: one text file for each picture, with a class number and fractions on each row."""

import re
from collections.abc import Sequence
from math import isfinite
from pathlib import Path

from multibox.data.formats.syntax import UnreadableError, enclose, number, read_lines
from multibox.data.formats.yolo_config import NAME_LISTS, ClassList
from multibox.data.labels import Entry, Labels
from multibox.errors import DataError

_NOT_LABELS = re.compile(r"(readme|licen[cs]e|requirements|comp\d_).*", re.IGNORECASE)
_SAMPLED_FILES = 200


def label_files(texts: Sequence[Path]) -> list[Path]:
    """Of one folder's text files, those that are labels: none, unless some read like labels."""
    files = [path for path in texts if path.name.lower() not in NAME_LISTS and not _NOT_LABELS.fullmatch(path.name)]
    sample = files[:: max(1, len(files) // _SAMPLED_FILES)]
    in_labels_folder = bool(files) and "labels" in [part.lower() for part in files[0].parts[-3:-1]]
    return files if in_labels_folder or any(map(has_box_row, sample)) else []


def read(files: Sequence[Path], class_list: ClassList | None) -> Labels:
    labels = Labels("yolo", files[0].parent, place_word="line", in_fractions=True)
    names = class_list.names if class_list else {}
    labels.declare(names.values())
    used: set[int] = set()
    for path in files:
        try:
            lines = [(place, line) for place, line in read_lines(path) if not line.startswith("#")]
        except UnreadableError as error:
            labels.report(path, "unreadable_labels", str(error))
            continue
        boxes, reported = [], len(labels.problems)
        for place, line in lines:
            fields = _fields(line)
            box = _box([number(field) for field in fields[1:]], bool(class_list and class_list.has_keypoints))
            index = number(fields[0]) if fields else 0.0
            if box and isfinite(index) and index.is_integer():
                used.add(int(index))
                if name := names.get(int(index)) if names else str(int(index)):
                    boxes.append((name, box, place))
                else:
                    labels.report(
                        path, "unknown_class", f"line {place} has class {index:.0f}, which has no name; dropped"
                    )
            elif box and fields[0] in labels.classes:
                boxes.append((fields[0], box, place))
            else:
                labels.report(path, "bad_row", f"line {place} is not a class number and a box or polygon; skipped")
        if boxes or not lines:
            owner = labels.add_picture(Entry((path.stem,), path))
            for name, box, place in boxes:
                labels.add_box(owner, name, box, place)
        else:  # nothing but bad rows must not pass for a picture without objects; the first says enough
            del labels.problems[reported + 1 :]
    if class_list and used and min(used) > 0 and max(used) == len(names) and len(names) not in names:
        raise DataError(
            f"The labels in {labels.origin} use classes {min(used)} to {max(used)}, but {class_list.file} names 0 to "
            f"{len(names) - 1}. Either they count from 1, or the list lacks a name: add the missing one."
        )
    if used and not class_list:
        labels.report(labels.origin, "no_class_names", "no data.yaml, classes.txt or .names file; classes are numbers")
    return labels


def _fields(line: str) -> list[str]:
    spaced = [field.strip(',"') for field in re.split(r"[\s;|]+", line)]
    return [field for field in (spaced if len(spaced) >= 5 else re.split(r'[\s,"]+', line)) if field]


def _box(values: list[float], has_keypoints: bool) -> tuple[float, ...] | None:
    if len(values) in (4, 5) or (has_keypoints and len(values) > 4):  # a fifth value is a confidence
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return enclose(values[::2], values[1::2]) if len(values) >= 6 and len(values) % 2 == 0 else None


def has_box_row(path: Path) -> bool:
    try:
        rows = (_fields(line) for _, line in read_lines(path)[:20])
        return any(len(row) >= 5 and all(isfinite(number(field)) for field in row[1:]) for row in rows)
    except UnreadableError:
        return False
