"""Pictures, clips and servers for the tests of prediction. None of it needs PyTorch."""

import http.server
import struct
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
from matplotlib import cbook

import multibox
from multibox.data.pictures import read_picture, resize

PORTRAIT = Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
PIXELS = resize(read_picture(PORTRAIT).pixels, (111, 127))
TICKS = (0, 1001, 2002, 5005, 6006, 9009)  # of 1/30000 s: an uneven rate
_TICK = Fraction(1, 30000)


@cache
def ready():
    return multibox.load("mobile-voc", engine="onnxruntime")


def add_video(container, pixels, codec="libx264", tick=_TICK, **options):
    video = container.add_stream(codec, 30, options)
    encoder = video.codec_context
    encoder.height, encoder.width = pixels.shape[:2]
    encoder.pix_fmt = "yuvj444p" if codec == "mjpeg" else "yuv444p"
    video.time_base = encoder.time_base = tick
    return video


def encode(video, pixels, tick):
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
    frame.pts, frame.time_base = tick, _TICK
    return video.encode(frame)


def write_clip(path, pixels=PIXELS, ticks=TICKS, sound=None, codec="libx264", title="", muxing=None, **options):
    with av.open(str(path), "w", container_options=muxing or {}) as container:
        video = add_video(container, pixels, codec, Fraction(1, 30) if path.suffix == ".avi" else _TICK, **options)
        container.metadata["title"] = video.metadata["title"] = title
        if sound:
            audio = container.add_stream(sound, 44100, layout="mono")
            samples = 9000 * np.sin(np.arange(44100 * ticks[-1] // 30000 + 2000) / 9)
            tone = av.AudioFrame.from_ndarray(samples.astype(np.int16)[None], layout="mono")
            tone.sample_rate, tone.pts = 44100, 0
            container.mux(audio.encode(tone) + audio.encode())
        for tick in ticks:
            container.mux(encode(video, np.roll(pixels, tick // 1000 % 3, 1), tick))
        container.mux(video.encode())
    return path


def note_rotation(clip, degrees):
    """Fill in an MP4's track matrix as a phone does: anticlockwise, in 16.16 fixed point."""
    cos, sin = (round(65536 * part(np.radians(degrees))) for part in (np.cos, np.sin))
    content = bytearray(clip.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, cos, -sin, 0, sin, cos)
    clip.write_bytes(content)
    return clip


@contextmanager
def serving(answer):
    """A web server on loopback, whose host and port are yielded. `answer` gets each request's handler."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                answer(self)

        def reply(self, body=b"", kind="image/jpeg", status=200, **headers):
            self.send_response(status)
            for name, value in ({"Content_Type": kind, "Content_Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
