"""A large picture as overlapping tiles, and their detections as one set."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from math import ceil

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


def merge(grid: np.ndarray, found: Sequence[Selected], agnostic: bool) -> Selected:
    """Join the detections of all tiles, given row by row in the whole picture's pixels, so each object counts once."""
    rows, columns, _ = grid.shape
    tiles = grid.reshape(-1, 4)
    starts = np.cumsum([0, *(len(each.scores) for each in found)])
    boxes, scores, labels = (np.concatenate([each[field] for each in found]) for field in range(3))
    own = np.repeat(tiles, np.diff(starts), 0)
    margin = max(2, _NEAR_EDGE * (tiles[0, 2:] - tiles[0, :2]).max())
    on_seam = (np.abs(boxes - own) <= margin) & (own != (*tiles[0, :2], *tiles[-1, 2:]))
    alive = ~_seen_better_next_door(grid, starts, boxes, on_seam, margin)

    group = list(range(len(boxes)))
    for row, column, (down, across) in product(range(rows), range(columns), ((0, 1), (1, -1), (1, 0), (1, 1))):
        if row + down < rows and 0 <= column + across < columns:
            pair = row * columns + column, (row + down) * columns + column + across
            first, second = (starts[tile] + np.flatnonzero(alive[starts[tile] : starts[tile + 1]]) for tile in pair)
            allowed = agnostic | (labels[first][:, None] == labels[second])
            for a, b in _same_objects(boxes[first], boxes[second], tiles[list(pair)], allowed):
                group[_root(group, first[a])] = _root(group, second[b])

    members = defaultdict(list)
    for index in np.argsort(-scores, kind="stable").tolist():
        if alive[index]:
            members[_root(group, index)].append(index)
    best = [each[0] for each in members.values()]
    merged = np.array([_whole_box(boxes[each], on_seam[each]) for each in members.values()], np.float32).reshape(-1, 4)
    return Selected(
        merged, scores[best], labels[best], max(each.best_score for each in found), any(each.capped for each in found)
    )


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


def _root(group: list[int], index: int) -> int:
    while group[index] != index:
        index = group[index]
    return index


def _whole_box(boxes: np.ndarray, on_seam: np.ndarray) -> np.ndarray:
    """The best view that no seam cuts; for an object larger than the overlap, the box around all its pieces."""
    uncut = boxes[~on_seam.any(1)]
    hull = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
    return next((box for box in uncut if iou(box, hull) >= 0.7), hull)
