"""A small labelled data set that is drawn on the spot: shapes on textured backgrounds."""

from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from multibox.data.formats.writers import PictureLabels, voc_file
from multibox.geometry.boxes import area, intersection

CLASSES = ("circle", "square", "star", "triangle")
_CORNERS = {"circle": 48, "square": 4, "star": 10, "triangle": 3}
_MOST_OBJECTS = 5


def draw_dataset(folder: Path, counts: dict[str, int], side: int = 192, seed: int = 0) -> None:
    """Write `counts[split]` pictures, each with VOC labels beside it, into a folder for each split."""
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels, boxes, labels = draw_picture(side, rng)
            path = folder / split / f"{split}-{index:04}.jpg"
            path.write_bytes(cv2.imencode(".jpg", pixels)[1].tobytes())
            picture = PictureLabels(PurePosixPath(path.name), (side, side), boxes, labels)
            path.with_suffix(".xml").write_bytes(voc_file(picture, CLASSES))


def draw_picture(side: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pixels, and the boxes and labels of the shapes in them. Colour says nothing about class."""
    clouds = cv2.resize(rng.uniform(10, 110, (5, 5, 3)), (side, side), interpolation=cv2.INTER_CUBIC)
    pixels = (clouds + rng.normal(0, 5, (side, side, 1))).clip(0, 255).astype(np.uint8)
    boxes, labels = np.empty((0, 4)), []
    for _ in range(rng.integers(2, _MOST_OBJECTS + 1)):
        label, radius = int(rng.integers(len(CLASSES))), side * np.exp(rng.uniform(np.log(0.07), np.log(0.24)))
        outline = (_outline(CLASSES[label], rng) * radius + rng.uniform(radius, side - radius, 2)).round()
        box = np.concatenate([outline.min(0), outline.max(0) + 1]).clip(0, side)
        if (intersection(boxes, box) <= 0.15 * np.minimum(area(boxes), area(box))).all():
            cv2.fillPoly(
                pixels,
                [outline.astype(np.int32)],
                rng.permutation([240, *rng.uniform(70, 255, 2)]).tolist(),
                cv2.LINE_AA,
            )
            boxes = np.vstack([boxes, box])
            labels.append(label)
    return pixels, boxes, np.array(labels)


def _outline(name: str, rng: np.random.Generator) -> np.ndarray:
    corners = np.arange(_CORNERS[name])
    angles = 2 * np.pi * (corners / len(corners) + rng.random())
    reach = np.where(corners % 2, 0.45, 1) if name == "star" else 1
    return np.stack([reach * np.cos(angles), reach * np.sin(angles)], 1)
