"""The one way from a picture to detections: decode, resize, engine, NMS, source pixels."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import cv2
import numpy as np

from multibox.data.pictures import MAX_MEGAPIXELS, PictureSource, read_picture, resize
from multibox.errors import PictureError, UsageError
from multibox.geometry.boxes import clip, sizes_wh
from multibox.geometry.nms import suppress
from multibox.geometry.placement import Placement, place
from multibox.inference.detections import Detections
from multibox.inference.engines import Engine
from multibox.inference.sources import expand
from multibox.spec import Input


@dataclass(frozen=True)
class Options:
    """The keywords of a call. None stands for the value stored with the model."""

    threshold: float | None = None
    max_detections: int | None = None
    bgr: bool = False
    max_megapixels: float = MAX_MEGAPIXELS

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UsageError(f"The threshold must lie between 0 and 1, and {self.threshold} does not.")
        if self.max_detections is not None and self.max_detections < 1:
            raise UsageError(f"The limit on detections must be at least 1, and is {self.max_detections}.")


class _Prepared(NamedTuple):
    source: PictureSource
    pixels: np.ndarray
    size_wh: tuple[int, int]
    placement: Placement


def fit_to_input(pixels: np.ndarray, placement: Placement, target: Input) -> np.ndarray:
    """The network's input: the picture resized into its place, with padding around it."""
    left, top, width, height = placement
    pixels = resize(pixels, (width, height))
    if (width, height) == target.size_wh:
        return pixels
    bottom, right = target.height - height - top, target.width - width - left
    return cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=target.fill)


class Detector:
    """Finds objects in pictures. Get one from `multibox.load` or `multibox.train`; threads may share it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.spec = engine.spec

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    def __repr__(self) -> str:
        width, height = self.spec.input.size_wh
        return f"Detector({len(self.classes)} classes, {width}x{height}, on {self.engine.name})"

    def __call__(self, picture: PictureSource, threshold: float | None = None, **keywords: Any) -> Detections:
        """Detect in a path, encoded bytes, a PIL image or an RGB uint8 array. `Options` lists the keywords."""
        options = Options(threshold, **keywords)
        return self._detect([self._prepare(picture, options)], options, streaming=False)[0]

    def stream(
        self,
        sources: PictureSource | Iterable[PictureSource],
        threshold: float | None = None,
        *,
        on_error: Callable[[PictureError], None] | None = None,
        **keywords: Any,
    ) -> Iterator[Detections]:
        """Detect in a folder or any iterable of pictures, in order, keeping every core busy.

        An unreadable picture raises, unless `on_error` is there to take the error.
        """
        options = Options(threshold, **keywords)
        for result in self._in_lanes(expand(sources), options):
            if isinstance(result, Detections):
                yield result
            elif on_error:
                on_error(result)
            else:
                raise result

    def _in_lanes(self, pictures: Iterator[PictureSource], options: Options) -> Iterator[Detections | PictureError]:
        with ThreadPoolExecutor(self.engine.lanes) as pool:
            running: deque[Future[list[Detections | PictureError]]] = deque()
            while batch := list(islice(pictures, self.engine.batch)):
                running.append(pool.submit(self._detect_readable, batch, options))
                if len(running) > 2 * self.engine.lanes:
                    yield from running.popleft().result()
            for future in running:
                yield from future.result()

    def _detect_readable(self, pictures: Sequence[PictureSource], options: Options) -> list[Detections | PictureError]:
        outcomes: list[_Prepared | PictureError] = []
        for picture in pictures:
            try:
                outcomes.append(self._prepare(picture, options))
            except PictureError as error:
                outcomes.append(error)
        readable = [each for each in outcomes if isinstance(each, _Prepared)]
        found = iter(self._detect(readable, options, streaming=True) if readable else ())
        return [next(found) if isinstance(each, _Prepared) else each for each in outcomes]

    def _prepare(self, source: PictureSource, options: Options) -> _Prepared:
        target = self.spec.input
        picture = read_picture(
            source, bgr=options.bgr, at_least_wh=target.size_wh, max_megapixels=options.max_megapixels
        )
        placement = place(picture.size_wh, target)
        return _Prepared(source, fit_to_input(picture.pixels, placement, target), picture.size_wh, placement)

    def _detect(self, pictures: Sequence[_Prepared], options: Options, streaming: bool) -> list[Detections]:
        boxes, scores = self.engine.run(np.stack([picture.pixels for picture in pictures]), streaming)
        return [self._select(*each, options) for each in zip(pictures, boxes, scores, strict=True)]

    def _select(self, picture: _Prepared, boxes: np.ndarray, scores: np.ndarray, options: Options) -> Detections:
        rules, source = self.spec.selection, picture.source
        threshold = rules.threshold if options.threshold is None else options.threshold
        limit = options.max_detections or rules.max_detections
        best = scores.max()
        passing = np.unique(np.flatnonzero(scores > threshold) // scores.shape[1])
        boxes, scores = picture.placement.to_source(boxes[passing], picture.size_wh), scores[passing]
        clipped = clip(boxes, picture.size_wh)
        scores[(sizes_wh(clipped) <= 0).any(1)] = 0  # wholly in the padding or beyond the edge
        kept = suppress(
            clipped if rules.clip_before_nms else boxes,
            scores,
            threshold=threshold,
            iou=rules.nms_iou,
            top_k=max(rules.top_k, rules.top_k * limit // rules.max_detections),
            limit=limit,
        )
        return Detections(
            clipped[kept.rows],
            kept.scores,
            kept.labels,
            self.classes,
            *picture.size_wh,
            source=os.fspath(source) if isinstance(source, str | os.PathLike) else None,
            pixels=lambda: read_picture(source, bgr=options.bgr, max_megapixels=options.max_megapixels).pixels,
            best_score=float(best),
            capped=kept.capped,
        )
