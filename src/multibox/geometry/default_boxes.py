"""Default boxes: the fixed boxes that every prediction is an offset from."""

from collections.abc import Sequence
from math import ceil, log2, sqrt

import numpy as np

from multibox.errors import UsageError
from multibox.geometry.boxes import clip, cxcywh_to_xyxy, xyxy_to_cxcywh
from multibox.spec import BoxRule, FeatureMap, ModelSpec, Shapes

# The side of a default box, in cells, where there are no labels to fit it to.
CELLS_PER_BOX = 4


def lay_out_maps(
    rule: BoxRule, size_wh: tuple[int, int], shapes_chw: Sequence[Sequence[int]]
) -> tuple[FeatureMap, ...]:
    """Apply `rule` to the maps that a network really produces from an input of `size_wh`."""
    count = len(shapes_chw)
    if rule.steps:
        steps = [(step, step) for step in _one_each(rule.steps, count, "steps")]
    elif rule.kind == "fitted":  # the layers' own strides, so that the same boxes serve any input size
        steps = [
            (2.0 ** ceil(log2(max(size_wh[0] / columns, size_wh[1] / rows))),) * 2 for _, rows, columns in shapes_chw
        ]
    else:
        steps = [(size_wh[0] / columns, size_wh[1] / rows) for _, rows, columns in shapes_chw]
    cells = _cell_shapes(rule, min(size_wh), [sqrt(x * y) for x, y in steps])
    return tuple(
        FeatureMap(rows, columns, channels, step, shapes)
        for (channels, rows, columns), step, shapes in zip(shapes_chw, steps, cells, strict=True)
    )


def default_boxes_cxcywh(spec: ModelSpec) -> np.ndarray:
    """All default boxes in input pixels, ordered by map, row, column and shape, as the predictors are."""
    boxes = np.concatenate([_tile(feature_map) for feature_map in spec.maps])
    size = spec.input.size_wh
    match spec.default_boxes.clip:
        case "corners":
            boxes = xyxy_to_cxcywh(clip(cxcywh_to_xyxy(boxes), size))
        case "centre_size":
            boxes = clip(boxes, size)
        case "size":
            boxes[:, 2:] = np.minimum(boxes[:, 2:], size)
    return boxes.astype(np.float32)


def _tile(feature_map: FeatureMap) -> np.ndarray:
    boxes = np.empty((feature_map.rows, feature_map.columns, len(feature_map.shapes_wh), 4))
    boxes[..., 0] = (np.arange(feature_map.columns)[:, None] + 0.5) * feature_map.step_xy[0]
    boxes[..., 1] = (np.arange(feature_map.rows)[:, None, None] + 0.5) * feature_map.step_xy[1]
    boxes[..., 2:] = feature_map.shapes_wh
    return boxes.reshape(-1, 4)


def _cell_shapes(rule: BoxRule, shorter_side: int, steps: list[float]) -> Sequence[Shapes]:
    count = len(steps)
    if rule.kind == "fitted" and rule.shapes:
        return _one_each(rule.shapes, count, "shapes")
    ratios = _one_each(rule.ratios * count if len(rule.ratios) == 1 else rule.ratios, count, "ratios")
    if rule.kind == "fitted":
        return [_shapes([CELLS_PER_BOX * step], each) for step, each in zip(steps, ratios, strict=True)]
    if rule.kind == "linear":
        first, last = rule.scales
        sizes = [shorter_side * (first + (last - first) * k / max(count - 1, 1)) for k in range(count + 1)]
    else:
        sizes = _one_each(rule.sizes, count + 1, "sizes")
    return [_shapes([sizes[k], sqrt(sizes[k] * sizes[k + 1])], ratios[k]) for k in range(count)]


def _shapes(squares: list[float], ratios: Sequence[float]) -> Shapes:
    """The squares, then a wide and a tall box with the first square's area for each ratio."""
    shapes = [(side, side) for side in squares]
    for ratio in ratios:
        if ratio != 1:
            long, short = squares[0] * sqrt(ratio), squares[0] / sqrt(ratio)
            shapes += [(long, short), (short, long)]
    return tuple(shapes)


def _one_each(values: Sequence, count: int, name: str) -> list:
    if len(values) != count:
        raise UsageError(f"model.default_boxes.{name} has {len(values)} entries, and this network needs {count}.")
    return list(values)
