"""Upright frames with their own timestamps, from files, streams and cameras."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from multibox.data.options import MAX_MEGAPIXELS
from multibox.data.pictures import reorient
from multibox.errors import PictureError
from multibox.inference.sources import Frame, public_name

_PATIENCE_SECONDS = 10
# Before version 19, PyAV refuses a title that is not UTF-8 unless told otherwise. Since then it has no such keyword.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}


def open_file(path: str) -> av.container.InputContainer:
    # A playlist under a video's name must not reach the network.
    return av.open(f"file:{Path(path).absolute()}", options={"protocol_whitelist": "file"}, **_ANY_METADATA)


def file_frames(path: str, stride: int) -> Iterator[Frame]:
    try:
        with open_file(path) as container:
            yield from islice(_decode(container, path, live=False), 0, None, stride)
    except av.FFmpegError as error:
        raise PictureError(f"{path} is cut off, damaged or not a video: {error.strerror}.") from error


def live_frames(source: str | int, stride: int) -> Iterator[Frame]:
    """The newest frame each time one is asked for. Those that came in meanwhile are dropped."""
    name = public_name(source)
    if str(source).isdecimal():
        yield from _newest(_camera(int(source)), stride)
        return
    try:
        with av.open(str(source), timeout=_PATIENCE_SECONDS, **_ANY_METADATA) as container:
            if container.duration:  # a recording behind an address has no stale frames
                yield from islice(_decode(container, name, live=False), 0, None, stride)
            else:
                yield from _newest(_decode(container, name, live=True), stride)
    except av.FFmpegError as error:
        raise PictureError(f"The stream {name} failed: {error.strerror}.") from None


def _decode(container: av.container.InputContainer, name: str, live: bool) -> Generator[Frame, None, None]:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream):
        raise PictureError(f"{name} has no video track.")
    if stream.codec_context.width * stream.codec_context.height > MAX_MEGAPIXELS * 1e6:
        raise PictureError(f"The frames of {name} have more than {MAX_MEGAPIXELS:g} megapixels.")
    numbers, packets, first = count(), 0, None
    for packet in container.demux(stream):
        packets += packet.size > 0
        for frame in packet.decode():
            number = next(numbers)
            moment = number / float(stream.average_rate or 25) if frame.time is None else frame.time
            first = moment if first is None else first
            yield Frame(name, number, moment - first, partial(_upright, frame), live)
    # Only MP4 and its kin list their frames exactly, and trimming may leave a few unread.
    if first is None or ("mp4" in container.format.name and _ends_early(stream, moment - first, packets)):
        raise PictureError(f"{name} is cut off after {packets} frames.")


def _ends_early(stream: av.VideoStream, seconds: float, packets: int) -> bool:
    declared = float((stream.duration or 0) * (stream.time_base or 0))
    return packets < stream.frames and seconds + 3 / float(stream.average_rate or 25) < declared


def _upright(frame: av.VideoFrame) -> np.ndarray:
    turns = round(frame.rotation / 90) % 4  # anticlockwise, as a phone notes how it was held
    pixels = np.ascontiguousarray(frame.to_ndarray(format="rgb24"))
    return reorient(pixels, turns % 2 == 1, turns in (2, 3), turns in (1, 2))


def _camera(index: int) -> Generator[Frame, None, None]:
    camera, started = cv2.VideoCapture(index), time.monotonic()
    try:
        for number in count():
            delivered, pixels = camera.read()
            if not delivered:
                raise PictureError(f"Camera {index} gives no picture. Is it connected, and free?")
            convert = partial(cv2.cvtColor, pixels, cv2.COLOR_BGR2RGB)
            yield Frame(str(index), number, time.monotonic() - started, convert, live=True)
    finally:
        camera.release()


def _newest(frames: Generator[Frame, None, None], stride: int) -> Iterator[Frame]:
    """Reads on a thread of its own, so that a slow consumer never makes the source queue up."""
    changed, stop = threading.Condition(), threading.Event()
    newest: list[Frame] = []
    ending: list[Exception | None] = []

    def read() -> None:
        failure = None
        try:
            with closing(frames):
                for frame in islice(frames, 0, None, stride):
                    with changed:
                        newest[:] = [frame]
                        changed.notify()
                    if stop.is_set():
                        break
        except Exception as error:  # raised again on the consumer's thread
            failure = error
        with changed:
            ending.append(failure)
            changed.notify()

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: newest or ending)
                if not newest:
                    break
                frame = newest.pop()
            yield frame
        if ending[0]:
            raise ending[0]
    finally:
        stop.set()
        reader.join()
