"""Upright frames with their own timestamps, from anything that FFmpeg opens."""

from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from multibox.data.options import MAX_MEGAPIXELS
from multibox.data.pictures import reorient
from multibox.errors import PictureError
from multibox.inference.addresses import PATIENCE_SECONDS
from multibox.inference.lost_frames import LostFrames
from multibox.inference.sources import Frame

# Before version 19, PyAV refuses a title that is not UTF-8 unless told otherwise. Since then it has no such keyword.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}


def open_file(path: str) -> InputContainer:
    # A playlist under a video's name must not reach the network.
    return _open(f"file:{Path(path).absolute()}", None, {"protocol_whitelist": "file"})


def open_address(address: str) -> InputContainer:
    # Firewalls and containers drop RTSP's UDP packets without a word, so UDP is only for a server that refuses TCP.
    options = {"rtsp_flags": "prefer_tcp"} if address.startswith("rtsp") else {}
    return _open(address, PATIENCE_SECONDS, options)


def _open(address: str, timeout: float | None, options: dict[str, Any]) -> InputContainer:
    # Given as `options`, they crash PyAV 15 on formats whose tracks appear only while reading, such as FLV.
    return av.open(address, timeout=timeout, container_options=options, **_ANY_METADATA)


def file_frames(path: str) -> Iterator[Frame]:
    try:
        with open_file(path) as container:
            yield from decode(container, path, live=False)
    except av.FFmpegError as error:
        raise PictureError(f"{path} is cut off, damaged or not a video: {error.strerror}.") from error


def decode(container: InputContainer, name: str, live: bool) -> Generator[Frame, None, None]:
    """Damaged frames are skipped, and counted in a notice."""
    stream = _video_track(container, name)
    lost, packets, start, reached = LostFrames(stream, live), 0, None, 0.0
    interval = 1 / float(stream.average_rate or 25)
    moment = -interval
    try:
        for packet in container.demux():
            reached = reached if packet.is_corrupt else max(reached, _end_seconds(packet))
            if packet.stream is not stream:
                continue
            packets += packet.size > 0
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                lost.sent(packet, refused=True)
                continue
            lost.sent(packet, refused=False)
            for frame in frames:
                if (number := lost.number(frame)) is None:
                    continue
                # AVI has only times of decoding, and the times of showing that FFmpeg makes up are out of order.
                tick = frame.dts if container.format.name == "avi" else frame.pts
                moment = moment + interval if tick is None else tick * float(stream.time_base or 0)
                start = moment if start is None else start
                yield Frame(name, number, moment - start, partial(_upright, frame), live)
        lost.ended()
    finally:
        lost.report(name)
    if not live and start is None:
        raise PictureError(f"{name} is cut off or damaged: it has no frame that can be decoded.")
    if not live and _ends_early(container, stream, packets, reached):
        raise PictureError(f"{name} is cut off after {packets} frames.")


def _video_track(container: InputContainer, name: str) -> av.VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise PictureError(f"{name} has no video track that can be decoded.")
    if stream.codec_context.width * stream.codec_context.height > MAX_MEGAPIXELS * 1e6:
        raise PictureError(f"The frames of {name} have more than {MAX_MEGAPIXELS:g} megapixels.")
    return stream


def _end_seconds(packet: av.Packet) -> float:
    return ((packet.pts or packet.dts or 0) + (packet.duration or 0)) * float(packet.time_base or 0)


def _ends_early(container: InputContainer, stream: av.VideoStream, packets: int, seconds: float) -> bool:
    """Whether a recording is shorter than it says. Other formats than these only estimate their length."""
    kinds, tick = set(container.format.name.split(",")), float(stream.time_base or 0)
    seconds += 3 / float(stream.average_rate or 25)  # trimming may leave a few frames unread
    if "mp4" in kinds:
        return packets < stream.frames and seconds < (stream.duration or 0) * tick
    if "avi" in kinds:
        return packets < stream.frames and seconds < stream.frames * tick
    return bool(kinds & {"matroska", "flv", "rtsp"}) and seconds + 1 < (container.duration or 0) / av.time_base


def _upright(frame: av.VideoFrame) -> np.ndarray:
    turns = round(frame.rotation / 90) % 4  # anticlockwise, as a phone notes how it was held
    pixels = np.ascontiguousarray(frame.to_ndarray(format="rgb24"))
    return reorient(pixels, turns % 2 == 1, turns in (2, 3), turns in (1, 2))
