"""A large picture as overlapping tiles, and their detections as one set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import ceil
from typing import NamedTuple

import numpy as np

from multibox.geometry.boxes import iou
from multibox.inference.selection import Selected

_OVERLAP = 0.2  # the least, as a share of a tile's side
_NEAR_EDGE = 0.01  # likewise: a box this close to a seam may go on beyond it
_SAME_OBJECT = 0.5


def tile_grid(size_wh: tuple[int, int], tile_wh: tuple[int, int]) -> np.ndarray:
    """Corners [rows, columns, 4] of evenly spread tiles that cover the picture and stay within it."""
    spans = []
    for side, tile in zip(size_wh, tile_wh, strict=True):
        slack = max(0, side - tile)
        starts = np.linspace(0, slack, 1 + ceil(slack / (tile * (1 - _OVERLAP)))).round().astype(int)
        spans.append([(start, start + min(side, tile)) for start in starts])
    return np.array([[(x0, y0, x1, y1) for x0, x1 in spans[0]] for y0, y1 in spans[1]])


class _Views(NamedTuple):
    """Every tile's detections, in one table."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    starts: np.ndarray  # each tile's first row, and then the end


def merge(grid: np.ndarray, found: Sequence[Selected], agnostic: bool) -> Selected:
    """Join the detections of all tiles, given row by row in the whole picture's pixels, so each object counts once."""
    boxes, scores, labels = (np.concatenate([each[field] for each in found]) for field in range(3))
    views = _Views(boxes, scores, labels, np.cumsum([0, *(len(each.scores) for each in found)]))
    margin = max(2, _NEAR_EDGE * (grid[0, 0, 2:] - grid[0, 0, :2]).max())
    on_seam = _sides_on_seams(grid, views, margin)
    kept = ~_seen_better_next_door(grid, views.starts, boxes, on_seam, margin)
    objects = _views_by_object(grid, views, kept, agnostic)
    best = [rows[0] for rows in objects]
    merged = np.array([_whole_box(boxes[rows], on_seam[rows]) for rows in objects], np.float32).reshape(-1, 4)
    return Selected(
        merged, scores[best], labels[best], max(each.best_score for each in found), any(each.capped for each in found)
    )


def _sides_on_seams(grid: np.ndarray, views: _Views, margin: float) -> np.ndarray:
    """Which sides [N, 4] of each box touch an edge of its tile that is not an edge of the picture."""
    own_tiles = np.repeat(grid.reshape(-1, 4), np.diff(views.starts), 0)
    picture = (*grid[0, 0, :2], *grid[-1, -1, 2:])
    return (np.abs(views.boxes - own_tiles) <= margin) & (own_tiles != picture)


def _views_by_object(grid: np.ndarray, views: _Views, kept: np.ndarray, agnostic: bool) -> list[list[int]]:
    """The rows that show each object. Objects, and the rows of each, are in order of falling score."""
    tiles = grid.reshape(-1, 4)
    rows_of = [start + np.flatnonzero(kept[start:end]) for start, end in pairwise(views.starts)]
    parents = list(range(len(kept)))
    for tile, neighbour in _neighbours(*grid.shape[:2]):
        ours, theirs = rows_of[tile], rows_of[neighbour]
        allowed = agnostic | (views.labels[ours][:, None] == views.labels[theirs])
        for a, b in _same_objects(views.boxes[ours], views.boxes[theirs], tiles[[tile, neighbour]], allowed):
            parents[_root(parents, ours[a])] = _root(parents, theirs[b])

    objects = defaultdict(list)
    for row in np.argsort(-views.scores, kind="stable").tolist():
        if kept[row]:
            objects[_root(parents, row)].append(row)
    return list(objects.values())


def _neighbours(rows: int, columns: int) -> Iterator[tuple[int, int]]:
    """Each pair of tiles that touch, once."""
    for row, column, (down, across) in product(range(rows), range(columns), ((0, 1), (1, -1), (1, 0), (1, 1))):
        if row + down < rows and 0 <= column + across < columns:
            yield row * columns + column, (row + down) * columns + column + across


def _seen_better_next_door(
    grid: np.ndarray, starts: np.ndarray, boxes: np.ndarray, on_seam: np.ndarray, margin: float
) -> np.ndarray:
    """Fragments that lie wholly within the overlap. The neighbouring tile sees them together with the rest."""
    row, column = np.divmod(np.repeat(np.arange(len(starts) - 1), np.diff(starts)), grid.shape[1])
    last_row, last_column = grid.shape[0] - 1, grid.shape[1] - 1
    within = [
        boxes[:, 2] < grid[row, np.maximum(column - 1, 0), 2] - 2 * margin,
        boxes[:, 3] < grid[np.maximum(row - 1, 0), column, 3] - 2 * margin,
        boxes[:, 0] > grid[row, np.minimum(column + 1, last_column), 0] + 2 * margin,
        boxes[:, 1] > grid[np.minimum(row + 1, last_row), column, 1] + 2 * margin,
    ]
    return (on_seam & np.stack(within, 1)).any(1)


def _same_objects(
    first: np.ndarray, second: np.ndarray, tiles: np.ndarray, allowed: np.ndarray
) -> list[tuple[int, int]]:
    """Pairs that are each other's best match in the part of the picture that both tiles see."""
    if not allowed.size:
        return []
    low, high = np.tile(tiles[:, :2].max(0), 2), np.tile(tiles[:, 2:].min(0), 2)
    overlaps = iou(first.clip(low, high)[:, None], second.clip(low, high)) * allowed
    partners = overlaps.argmax(1)
    mutual = (overlaps.argmax(0)[partners] == np.arange(len(first))) & (overlaps.max(1) >= _SAME_OBJECT)
    return list(zip(np.flatnonzero(mutual).tolist(), partners[mutual].tolist(), strict=True))


def _root(parents: list[int], index: int) -> int:
    while parents[index] != index:
        index = parents[index]
    return index


def _whole_box(boxes: np.ndarray, on_seam: np.ndarray) -> np.ndarray:
    """The best view that no seam cuts; for an object larger than the overlap, the box around all its pieces."""
    uncut = boxes[~on_seam.any(1)]
    hull = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
    return next((box for box in uncut if iou(box, hull) >= 0.7), hull)
