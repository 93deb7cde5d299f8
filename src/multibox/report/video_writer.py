"""Drawn frames as an MP4 that browsers play, with the source's timing and sound."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from multibox.inference.video import open_file

_TICK = Fraction(1, 90_000)
_BT601 = 6  # what the conversion from RGB uses; left unsaid, players assume another for large frames


class VideoWriter:
    def __init__(self, path: Path, source_file: str | None) -> None:
        """`source_file` lends its sound, and the shape of its pixels."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._output = av.open(f"file:{path.absolute()}", "w", format="mp4", options={"movflags": "faststart"})
        self._source = open_file(source_file) if source_file else None
        self._video: Any = None
        self._sound: Iterator[av.Packet] = iter(())
        self._last_tick = -1
        self._ticks_apart = 0

    def write(self, pixels: np.ndarray, seconds: float) -> None:
        # H.264 in its common form needs even sides.
        pixels = np.pad(pixels, ((0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)), "edge")
        if self._video is None:
            self._start(pixels.shape[1], pixels.shape[0])
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        tick = max(self._last_tick + 1, round(seconds / _TICK))
        self._ticks_apart, self._last_tick = tick - self._last_tick, tick
        frame.pts, frame.time_base = tick, _TICK
        self._output.mux(self._video.encode(frame))
        self._copy_sound(until=seconds)

    def close(self) -> None:
        with self._output:
            if self._video is not None:
                self._output.mux(self._video.encode())
                self._copy_sound(until=float((self._last_tick + self._ticks_apart) * _TICK))
        if self._source:
            self._source.close()

    def _start(self, width: int, height: int) -> None:
        picture: Any = self._source.streams.best("video") if self._source else None
        rate = (picture and picture.average_rate) or 30
        self._video = self._output.add_stream("libx264", rate, {"preset": "superfast", "crf": "21"})
        encoder = self._video.codec_context
        encoder.width, encoder.height, encoder.pix_fmt, encoder.colorspace = width, height, "yuv420p", _BT601
        self._video.time_base = encoder.time_base = _TICK
        if picture and (shape := picture.sample_aspect_ratio):
            turned = (width > height) != (picture.codec_context.width > picture.codec_context.height)
            encoder.sample_aspect_ratio = 1 / shape if turned else shape
        tracks = self._source.streams.audio if self._source else ()
        if track := next((each for each in tracks if each.codec_context), None):  # the first that has a decoder
            start = float((picture.start_time or 0) * picture.time_base)
            if track.codec_context.name == "aac":
                self._sound = _copied(self._source, track, self._output.add_stream_from_template(track), start)
            else:
                layout = "mono" if track.codec_context.channels == 1 else "stereo"
                target = self._output.add_stream("aac", 48_000, layout=layout)
                self._sound = _encoded(self._source, track, target, start)

    def _copy_sound(self, until: float) -> None:
        for packet in self._sound:
            seconds = float((packet.pts or 0) * (packet.time_base or 0))
            with suppress(av.FFmpegError):  # a damaged packet leaves a gap in the sound
                self._output.mux(packet)
            if seconds > until:
                break


def _copied(source: Any, track: Any, target: Any, start: float) -> Iterator[av.Packet]:
    with suppress(av.FFmpegError):  # where a file is cut off, the frames report it
        for packet in source.demux(track):
            if packet.pts is not None:
                packet.pts = packet.dts = packet.pts - round(start / packet.time_base)
                packet.stream = target
                yield packet


def _encoded(source: Any, track: Any, target: Any, start: float) -> Iterator[av.Packet]:
    with suppress(av.FFmpegError):
        for packet in source.demux(track):
            with suppress(av.FFmpegError):  # a damaged packet leaves a gap in the sound
                for frame in packet.decode():
                    if frame.pts is not None:
                        frame.pts -= round(start / frame.time_base)
                    yield from target.encode(frame)
    yield from target.encode()
