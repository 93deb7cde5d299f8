"""From a shape to the box around it. Every format comes through here. None stands for a shape that cannot be read."""

from collections.abc import Iterable, Sequence
from math import cos, hypot, isfinite, radians, sin

Box = Sequence[float]  # x0, y0, x1, y1


def points(flat: Sequence[float] | None) -> Box | None:
    """A polygon or any other points, as x, y, x, y..."""
    if not flat or len(flat) < 4 or len(flat) % 2 or not isfinite(sum(flat)):
        return None
    xs, ys = flat[::2], flat[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def group(parts: Iterable[Box | None]) -> Box | None:
    """An object drawn in several pieces."""
    flat: list[float] = []
    for part in parts:
        if part is None:
            return None
        flat += part
    return points(flat)


def rectangle(xyxy: Box, degrees: float = 0, pivot: tuple[float, float] | None = None) -> Box | None:
    """A rectangle turned clockwise about `pivot`, by default its centre. An upright one is kept as written."""
    if not degrees:
        return xyxy
    if not isfinite(degrees):
        return None
    x0, y0, x1, y1 = xyxy
    pivot_x, pivot_y = pivot or ((x0 + x1) / 2, (y0 + y1) / 2)
    c, s = cos(radians(degrees)), sin(radians(degrees))
    corners = [(x - pivot_x, y - pivot_y) for x in (x0, x1) for y in (y0, y1)]
    return points([value for x, y in corners for value in (pivot_x + x * c - y * s, pivot_y + x * s + y * c)])


def centred(x: float, y: float, width: float, height: float, degrees: float = 0) -> Box | None:
    """A rectangle given by its centre and its sides."""
    return rectangle((x - width / 2, y - height / 2, x + width / 2, y + height / 2), degrees)


def ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box | None:
    """An ellipse or a circle, given by its centre."""
    if not isfinite(degrees):
        return None
    c, s = cos(radians(degrees)), sin(radians(degrees))
    across, down = hypot(radius_x * c, radius_y * s), hypot(radius_x * s, radius_y * c)
    return points((x - across, y - down, x + across, y + down))


def mask(runs: Iterable[tuple[int, int]], width: int) -> Box | None:
    """A mask, as the start and the end of each run of set pixels, counted row by row."""
    flat: list[float] = []
    for start, end in runs:
        if start < end and width > 0:
            (top, left), (bottom, right) = divmod(start, width), divmod(end - 1, width)
            flat += (left, top, right + 1, bottom + 1) if top == bottom else (0, top, width, bottom + 1)
    return points(flat)


def scaled(box: Box | None, across: float, down: float) -> Box | None:
    """Shapes turn in pixels, so formats that count in fractions go there and back."""
    return box and (box[0] * across, box[1] * down, box[2] * across, box[3] * down)
