"""What YOLO rows with more than a box hold. One row rarely tells: six numbers are a triangle, or a tracked box."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import dist, tau
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from multibox.data.formats import enclosing
from multibox.errors import DataError
from multibox.notices import log

_NEARLY_ALL = 0.9  # a few damaged rows must not change how the others are read
_SLACK = 0.05  # share of the picture by which a shape may cross its edge
_MOST_ROWS = 5000  # kept for judging, spread evenly over the data set


class Row(NamedTuple):
    file: Path
    line: int
    kind: float  # the class number
    values: list[float]


class Columns(NamedTuple):
    angle: str | None = None  # the unit of a fifth value that turns the box
    polygons: bool = False  # whether rows of six values or more are outlines, and not boxes with extras
    one_extra: bool = True  # whether a confidence or a track id may follow an outline
    two_extras: bool = False  # or both

    def outline(self, values: list[float]) -> list[float]:
        if len(values) % 2:
            return values[:-1] if self.one_extra else []
        return values[:-2] if self.two_extras else values


def judge(rows: Iterable[Row], choice: str) -> Columns:
    """`choice` is the value of --yolo-columns."""
    if choice in ("box", "degrees", "radians"):
        return Columns(angle=None if choice == "box" else choice)
    lengths: Counter[int] = Counter()
    fives, long, stride = [], [], 1
    for row in rows:
        lengths[len(row.values)] += 1
        if len(row.values) == 5:
            fives.append(row)
        elif len(row.values) > 5 and lengths[len(row.values)] % stride == 0:
            long.append(row)
            if len(long) > _MOST_ROWS:
                long, stride = long[::2], stride * 2
    columns = Columns(angle=_angle_unit(fives) if fives and choice == "auto" else None)
    if columns.angle:
        log.info("YOLO rows with a sixth column are read as boxes turned by that many %s.", columns.angle)
    if not long:
        return columns
    even = [row.values[-1] for row in long if len(row.values) % 2 == 0 and len(row.values) > 6]
    two_extras = all(last.is_integer() for last in even) and max(even, default=0) > 1
    one_extra = _share(lambda values: len(values) % 2 == 1, long) > 1 - _NEARLY_ALL
    as_polygons = columns._replace(polygons=True, one_extra=one_extra, two_extras=two_extras)
    if choice == "polygon" or _are_polygons(long, as_polygons, among_boxes=lengths[4] > 0):
        return as_polygons
    log.info("Long YOLO rows are read as a box and extras, such as key points, a confidence or a track id.")
    return columns


def _angle_unit(rows: Sequence[Row]) -> str | None:
    """None where the fifth value is a confidence or a track id."""
    fifths = [row.values[4] for row in rows]
    low, high = min(fifths), max(fifths)
    if _share(lambda values: 0 <= values[4] <= 1, rows) == 1:
        return None
    whole = all(value.is_integer() for value in fifths)
    once_in_a_picture = len({(row.file, row.values[4]) for row in rows}) == len(rows)
    may_be_ids = whole and low >= 0 and once_in_a_picture
    if high > 360 or (may_be_ids and low <= 1 and len(set(fifths)) > high / 2 and high < 45):
        return None
    if not whole and max(high, -low) <= tau + 1e-3:
        return "radians"
    may_be_percent = low > 0 and high <= 100
    if may_be_ids or may_be_percent:
        row = max(rows, key=lambda row: row.values[4])
        raise DataError(
            f"{row.file}, line {row.line}: the last column, {high:g}, may be an angle, or else a track id or a "
            "confidence. Choose with --yolo-columns degrees, or --yolo-columns box to pass over it."
        )
    return "degrees"


def _are_polygons(rows: Sequence[Row], columns: Columns, among_boxes: bool) -> bool:
    if _share(_is_box_and_its_outline, rows) >= _NEARLY_ALL:
        return False
    length, count = Counter(len(row.values) for row in rows).most_common(1)[0]
    if count < _NEARLY_ALL * len(rows):  # only outlines vary in length
        return True
    rows = [row for row in rows if len(row.values) == length]
    if _share(lambda values: _is_closed_or_parallelogram(columns.outline(values)), rows) >= _NEARLY_ALL:
        return True
    as_boxes = _share(_is_box_with_extras, rows)
    as_polygons = _share(lambda values: _is_solid_polygon(columns.outline(values)), rows)
    ends_in_ids = length == 6 and len(rows) > 2 and all(row.values[5].is_integer() for row in rows)
    if as_boxes >= _NEARLY_ALL and (as_polygons < 0.75 or ends_in_ids):
        return False
    has_strays = _share(lambda values: _in_picture(values[:4]) and not _in_picture(columns.outline(values)), rows) > 0.5
    if not has_strays and (as_boxes < 0.5 or (as_polygons >= _NEARLY_ALL and (among_boxes or as_boxes < _NEARLY_ALL))):
        return True
    raise DataError(
        f"{rows[0].file}, line {rows[0].line}: rows of {length + 1} columns may be polygons, or boxes followed by key "
        "points or other extras. Choose with --yolo-columns polygon or --yolo-columns box."
    )


def _share(test: Callable[[list[float]], bool], rows: Sequence[Row]) -> float:
    return sum(test(row.values) for row in rows) / len(rows)


def _in_picture(values: Sequence[float] | None) -> bool:
    return all(-_SLACK <= value <= 1 + _SLACK for value in values or ())


def _is_box_and_its_outline(values: list[float]) -> bool:
    box, outline = enclosing.centred(*values[:4]), enclosing.points(values[4:])
    return bool(box and outline and dist(box, outline) < 0.005)


def _is_closed_or_parallelogram(flat: list[float]) -> bool:
    """Turned rectangles stay parallelograms in fractions."""
    if len(flat) == 8 and all(abs(flat[at] + flat[at + 4] - flat[at + 2] - flat[at + 6]) < 0.005 for at in (0, 1)):
        return True
    return len(flat) >= 8 and flat[:2] == flat[-2:]


def _is_solid_polygon(flat: list[float]) -> bool:
    """A box and key points, joined up as if they were an outline, make a spike or a tangle."""
    if not flat or not _in_picture(flat):
        return False
    corners = np.array(flat, np.float32).reshape(-1, 2)
    return cv2.contourArea(corners) > max(0.6 * cv2.contourArea(cv2.convexHull(corners)), 1e-7)


def _is_box_with_extras(values: list[float]) -> bool:
    x, y, width, height, *extras = values
    if min(width, height) <= 0 or not _in_picture(enclosing.centred(x, y, width, height)):
        return False
    if len(extras) == 2 and 0 <= extras[0] <= 1 and extras[1].is_integer():
        return True  # a confidence and a track id

    def are_keypoints(flat: list[float], step: int) -> bool:
        if not flat or len(flat) % step or (step == 3 and not all(0 <= flag <= 2 for flag in flat[2::3])):
            return False
        points = zip(flat[::step], flat[1::step], strict=True)
        near = [max(a, b) <= 0 or (abs(a - x) <= 0.65 * width and abs(b - y) <= 0.65 * height) for a, b in points]
        return sum(near) >= 0.8 * len(near)

    # A confidence and a track id may follow the key points.
    tails = [extras, extras[:-1], *([extras[:-2]] if extras[-1].is_integer() else [])]
    return any(are_keypoints(tail, step) for tail in tails for step in (2, 3))
