"""Cameras and streams: always the newest frame, and a new connection when one drops out."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, islice

import av
import cv2
from av.container import InputContainer

from multibox.errors import PictureError
from multibox.inference import video
from multibox.inference.addresses import PATIENCE_SECONDS, public_name
from multibox.inference.sources import Frame
from multibox.notices import log

_RETRY_SECONDS = 0.5

Connection = Generator[Frame, None, None]  # numbered and timed from its own start; it ends only by a PictureError


def live_frames(source: str | int, stride: int, reconnect: float) -> Iterator[Frame]:
    """The newest frame each time one is asked for. A source that drops out is tried for `reconnect` seconds."""
    if str(source).isdecimal():
        connect = partial(_camera, int(source))
        first = connect()
    else:
        address = str(source)
        with _naming_failures(address):
            container = video.open_address(address)
            if _is_recording(container):  # it has no stale frames, and an end
                with container:
                    yield from islice(video.decode(container, public_name(address), live=False), 0, None, stride)
                return
        connect, first = partial(_stream, address), _stream(address, container)
    stop = threading.Event()
    yield from _newest(_reconnecting(first, connect, reconnect, stop), stride, stop)


def _is_recording(container: InputContainer) -> bool:
    is_playlist = container.format.name in ("hls", "dash", "sdp")
    return bool(container.duration) or (not is_playlist and (container.size or 0) > 0)


@contextmanager
def _naming_failures(address: str) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:  # its own text holds the password
        reason = f"no answer in {PATIENCE_SECONDS} s" if isinstance(error, av.ExitError) else error.strerror
        raise PictureError(f"The stream {public_name(address)} failed: {reason}.") from None


def _stream(address: str, opened: InputContainer | None = None) -> Connection:
    with _naming_failures(address), opened or video.open_address(address) as container:
        yield from video.decode(container, public_name(address), live=True)
    raise PictureError(f"The stream {public_name(address)} failed: the server hung up.")


def _camera(index: int) -> Connection:
    camera, started = cv2.VideoCapture(index), None
    try:
        for number in count():
            delivered, pixels = camera.read()
            if not delivered:
                raise PictureError(f"Camera {index} gives no picture: it is not connected, or is in use.")
            now = time.monotonic()
            started = started or now
            yield Frame(str(index), number, now - started, partial(cv2.cvtColor, pixels, cv2.COLOR_BGR2RGB), live=True)
    finally:
        camera.release()


def _reconnecting(
    connection: Connection, connect: Callable[[], Connection], seconds: float, stop: threading.Event
) -> Generator[Frame, None, None]:
    """One connection after another. Numbers go on where they stopped, and times include the gap."""
    last: Frame | None = None
    last_seen, deadline = 0.0, None
    while True:
        numbered_from, timed_from = 0, 0.0
        try:
            with closing(connection):
                for frame in connection:
                    now = time.monotonic()
                    if last and deadline is not None:
                        log.warning("%s is back after %.1f s.", frame.source, now - last_seen)
                        numbered_from, timed_from, deadline = last.number + 1, last.time + now - last_seen, None
                    last_seen = now
                    last = frame._replace(number=numbered_from + frame.number, time=timed_from + frame.time)
                    yield last
        except PictureError as error:
            if last is None:  # more likely a wrong address than a dropout
                raise
            if deadline is None:
                deadline = time.monotonic() + seconds
                log.warning("%s Reconnecting for up to %g s.", error, seconds)
            if time.monotonic() >= deadline:
                raise PictureError(
                    f"{error} It did not come back in {seconds:g} s; --reconnect waits longer."
                ) from None
        if stop.wait(_RETRY_SECONDS):
            return
        connection = connect()


def _newest(frames: Generator[Frame, None, None], stride: int, stop: threading.Event) -> Iterator[Frame]:
    """Reads on a thread of its own, so that a slow consumer never makes the source queue up."""
    changed = threading.Condition()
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
        reader.join(1)  # a stalled connection closes itself later
