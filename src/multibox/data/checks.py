"""Checking one source's boxes against their pictures. Every format passes through here."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multibox.data.dataset import Sample
from multibox.data.labels import Labels
from multibox.data.pictures import UPRIGHTING, Header
from multibox.errors import DataError
from multibox.geometry import boxes as geometry

_SIZE_SLACK = 2  # pixels by which a declared size may be off
_EDGE_SLACK = 1  # and a box may cross the edge unremarked
_FAR_OVER = 0.1  # share of a side beyond which crossing the edge is no slip of the hand
_FEWEST_FOR_A_PATTERN = 3


def checked_samples(
    labels: Labels, paths: Sequence[Path | None], headers: Sequence[Header | None], usable: np.ndarray
) -> list[Sample | None]:
    """A sample for each usable entry, its boxes mended or dropped. What was done is added to `labels.problems`."""
    owners = np.asarray(labels.owners)
    boxes = np.array(labels.corners).reshape(-1, 4)
    order = np.argsort(owners, kind="stable")
    sizes, on_stored_pixels, wrong_size = _settle_sizes(labels, headers, usable)
    sized = (sizes > 0).all(1)
    for index in np.flatnonzero(usable & ~sized).tolist() if any(headers) else ():
        entry = labels.entries[index]
        labels.report(entry.file, "missing_picture", f"nothing gives the size of {entry.names[0]}; left out")
    usable = usable & sized & ~wrong_size
    limits = np.tile(sizes, 2)[owners]
    alive = usable[owners]

    def report(rows: np.ndarray | np.bool, kind: str, what: str) -> None:
        for row in np.flatnonzero(rows & alive).tolist():
            entry = labels.entries[owners[row]]
            whose = f" ({entry.names[0]})" if entry.file == labels.origin else ""
            labels.report(entry.file, kind, f"{labels.place_word} {labels.places[row]}{whose} {what}")

    broken = ~(np.abs(boxes).max(1) < 1e9)
    report(broken, "bad_number", "has a missing or non-finite coordinate; dropped")
    alive &= ~broken
    boxes[broken] = 0
    report((boxes[:, :2] > boxes[:, 2:]).any(1), "swapped_corners", "has its corners swapped; sorted")
    boxes = np.concatenate([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])], 1)
    if labels.in_fractions:
        boxes *= np.where(on_stored_pixels[owners, None], limits[:, ::-1], limits)
    starts = np.searchsorted(owners[order], np.arange(len(paths) + 1))
    for index in np.flatnonzero(on_stored_pixels).tolist():
        rows, header = order[starts[index] : starts[index + 1]], headers[index]
        assert header
        boxes[rows] = geometry.reorient(boxes[rows], header.size_wh, *UPRIGHTING[header.orientation])

    empty = geometry.sizes_wh(boxes).min(1) < 1e-3
    report(empty, "zero_size", "has no width or height; dropped")
    alive &= ~empty
    clipped = boxes.clip(0, limits)
    over = np.abs(boxes - clipped)
    outside = geometry.sizes_wh(clipped).min(1) < 1e-3
    specks = boxes.max(1) <= 1.5
    _stop_if_most_are_wrong(labels, (over > _FAR_OVER * limits).any(1)[alive], specks[alive])
    report(outside, "outside", "lies wholly outside its picture; dropped")
    report(specks & ~outside, "zero_size", "lies within the first pixel, as if it were in fractions; dropped")
    alive &= ~(outside | specks)
    report(over.max(1) > _EDGE_SLACK, "over_the_edge", "crosses the edge of its picture; clipped")

    areas = np.asarray(labels.areas)
    areas = np.where(areas > 0, areas, geometry.area(clipped))
    order = order[alive[order]]
    columns = (
        clipped[order],
        np.asarray(labels.labels)[order],
        np.asarray(labels.marks)[order],
        areas[order],
    )
    return _cut_into_samples(labels, paths, sizes, usable, owners[order], columns)


def _settle_sizes(
    labels: Labels, headers: Sequence[Header | None], usable: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each picture's upright size, whether it was labelled before being set upright, and whether its size is wrong."""
    declared = np.array([entry.size_wh for entry in labels.entries], np.float64).reshape(-1, 2)
    declared[~((declared >= 1) & (declared < 1e9)).all(1)] = 0
    sizes = declared.round()
    turned = np.zeros(len(sizes), bool)
    for index, header in enumerate(headers):
        if header:
            sizes[index], turned[index] = header.size_wh, UPRIGHTING[header.orientation][0]
    differs = declared.all(1) & (np.abs(declared - sizes) > _SIZE_SLACK).any(1) & usable
    on_stored_pixels = differs & turned & (np.abs(declared - sizes[:, ::-1]) <= _SIZE_SLACK).all(1)
    wrong = differs & ~on_stored_pixels
    if labels.in_fractions:  # these survive resizing, though not a quarter turn
        wrong &= (declared[:, 0] - declared[:, 1]) * (sizes[:, 0] - sizes[:, 1]) < 0
    for index in np.flatnonzero(wrong).tolist():
        entry, (width, height), (said_width, said_height) = labels.entries[index], sizes[index], declared[index]
        what = f"says that {entry.names[0]} is {said_width:g}x{said_height:g}, and the picture is {width:g}x{height:g}"
        if wrong.sum() > usable.sum() / 2 and wrong.sum() >= min(_FEWEST_FOR_A_PATTERN, len(wrong)):
            raise DataError(
                f"{entry.file} {what}. So it is with {wrong.sum()} of {usable.sum()} pictures: they were probably "
                "resized or turned after labelling. Pass the originals with --images, or export the labels again."
            )
        labels.report(entry.file, "wrong_size", f"{what}; left out")
    return sizes, on_stored_pixels, wrong


def _stop_if_most_are_wrong(labels: Labels, far_over: np.ndarray, specks: np.ndarray) -> None:
    """Clipping or dropping nearly everything would hide a mistake of units."""
    overflow_cause = "They are probably pixels, where this format wants fractions of the picture."
    if not labels.in_fractions:
        overflow_cause = "The pictures were probably resized after labelling, or corners were written as sizes."
    for wrong, what, cause in (
        (far_over, "reach far outside their pictures", overflow_cause),
        (specks, "are no larger than a pixel", "They are probably fractions, where this format wants pixels."),
    ):
        if wrong.sum() > len(wrong) / 2 and wrong.sum() >= min(_FEWEST_FOR_A_PATTERN, len(labels.owners)):
            raise DataError(f"{wrong.sum()} of the {len(wrong)} boxes in {labels.origin} {what}. {cause}")


def _cut_into_samples(
    labels: Labels,
    paths: Sequence[Path | None],
    sizes: np.ndarray,
    usable: np.ndarray,
    owners: np.ndarray,
    columns: tuple[np.ndarray, ...],
) -> list[Sample | None]:
    boxes, classes, marks, areas = columns
    starts = np.searchsorted(owners, np.arange(len(paths) + 1)).tolist()
    samples: list[Sample | None] = []
    for index, (entry, path, (width, height)) in enumerate(
        zip(labels.entries, paths, sizes.astype(int).tolist(), strict=True)
    ):
        rows = slice(starts[index], starts[index + 1])
        name = path.name if path else entry.names[0]
        sample = Sample(name, path, width, height, boxes[rows], classes[rows], marks[rows], areas[rows])
        sample.image_id, sample.category_ids = entry.image_id, labels.category_ids
        samples.append(sample if usable[index] else None)
    return samples
