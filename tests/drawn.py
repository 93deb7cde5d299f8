"""Drawn data sets whose labels some augmentations would falsify."""

import cv2
import numpy as np

ARROW = np.array([(-1, -0.25), (0.2, -0.25), (0.2, -0.7), (1, 0), (0.2, 0.7), (0.2, 0.25), (-1, 0.25)])
HOUSE = np.array([(-0.8, 1), (-0.8, 0), (-1, 0), (0, -1), (1, 0), (0.8, 0), (0.8, 1)])
DISC = np.stack([np.cos(angles := np.linspace(0, 2 * np.pi, 24)), np.sin(angles)], 1)


def _scattered(rng):
    cells = rng.permutation(9)[: rng.integers(2, 5)]
    return [(np.array(divmod(cell, 3)) + rng.uniform(0.4, 0.6, 2)) / 3 for cell in cells]


def _any_colour(rng):
    return rng.integers(130, 256, 3)


def _of_hue(degrees, rng):
    hsv = np.uint8([[[(degrees + rng.uniform(-2, 2)) / 2, rng.integers(190, 256), rng.integers(170, 256)]]])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0]


def _turned(outline, rng):
    angle = rng.uniform(0, 2 * np.pi)
    return outline @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]


def _two(first, second):
    """Each object is of either class, and is drawn by that class's function of a generator."""

    def scene(rng):
        labels = rng.integers(2, size=4)
        return [
            (label, at, 0.11, *(first, second)[label](rng)) for label, at in zip(labels, _scattered(rng), strict=False)
        ]

    return scene


def _slots(rng):
    """Six discs in a row, numbered from the left."""
    start, colour = rng.uniform((0.12, 0.4), (0.18, 0.6)), _any_colour(rng)
    return [(slot, np.add(start, (0.14 * slot, 0)), 0.055, DISC, colour) for slot in range(6)]


SCENES = {
    "arrows": (["left", "right"], _two(lambda rng: (-ARROW, _any_colour(rng)), lambda rng: (ARROW, _any_colour(rng)))),
    "hues": (["red", "orange"], _two(lambda rng: (DISC, _of_hue(8, rng)), lambda rng: (DISC, _of_hue(20, rng)))),
    "upright": (["house", "disc"], _two(lambda rng: (HOUSE, _any_colour(rng)), lambda rng: (DISC, _any_colour(rng)))),
    "from above": (
        ["house", "arrow"],
        _two(lambda rng: (_turned(HOUSE, rng), _any_colour(rng)), lambda rng: (_turned(ARROW, rng), _any_colour(rng))),
    ),
    "slots": (list("abcdef"), _slots),
}


def draw(folder, kind, count, seed=0, side=192):
    """A YOLO folder of one of the `SCENES`."""
    classes, scene = SCENES[kind]
    folder.mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(classes))
    rng = np.random.default_rng(seed)
    for number in range(count):
        pixels, rows = cv2.resize(rng.integers(0, 100, (6, 6, 3), np.uint8), (side, side)), []
        for label, centre, radius, outline, colour in scene(rng):
            corners = centre + radius * rng.uniform(0.8, 1.1) * outline
            cv2.fillPoly(pixels, [np.int32(corners * side)], colour.tolist(), cv2.LINE_AA)
            low, high = corners.min(0), corners.max(0)
            rows.append(" ".join(map(str, [label, *(low + high) / 2, *(high - low)])))
        cv2.imwrite(str(folder / f"{seed}-{number}.png"), pixels[..., ::-1])
        (folder / f"{seed}-{number}.txt").write_text("\n".join(rows))
    return folder
