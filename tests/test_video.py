import http.server
import threading
import time
from fractions import Fraction

import av
import numpy as np
import pytest

import multibox
from multibox.data.pictures import read_picture
from multibox.errors import PictureError
from multibox.inference.sources import expand, public_name

TICKS = (0, 1001, 2002, 5005, 6006, 9009)  # of 1/30000 s: an uneven rate


def write_clip(path, pixels, ticks=TICKS, sound=None, rotation=0, codec="libx264", **options):
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream(codec, 30)
        video.width, video.height = pixels.shape[1], pixels.shape[0]
        video.pix_fmt, video.time_base = "yuv444p", Fraction(1, 30000)
        video.codec_context.time_base = video.time_base
        if rotation:
            video.set_display_rotation(rotation)
        if sound:
            audio = container.add_stream(sound, 44100, layout="mono")
            tone = av.AudioFrame.from_ndarray(
                (9000 * np.sin(np.arange(15000) / 9)).astype(np.int16)[None], layout="mono"
            )
            tone.sample_rate, tone.pts = 44100, 0
            container.mux(audio.encode(tone) + audio.encode())
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 30000)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


@pytest.fixture
def pixels(photo):
    return read_picture(photo).pixels[:127, :111]


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_frames_come_upright(tmp_path, pixels, rotation):
    clip = write_clip(tmp_path / "a.mp4", np.rot90(pixels, -rotation // 90), rotation=rotation)
    assert np.abs(next(expand(clip)).pixels().astype(int) - pixels).mean() < 8


@pytest.mark.parametrize(("name", "sound"), [("a.mp4", "aac"), ("a.mov", "pcm_s16le")])
def test_the_drawn_video_keeps_timing_and_sound_and_suits_browsers(run, tmp_path, pixels, command, name, sound):
    clip = write_clip(tmp_path / name, pixels, sound=sound)
    lines = command("predict", run, clip, "--json", "--out", tmp_path / "out").lines
    times = pytest.approx([tick / 30000 for tick in TICKS], abs=1e-3)
    assert ([line["frame"] for line in lines], [line["time"] for line in lines]) == (list(range(6)), times)
    assert all(line["detections"] and (line["width"], line["height"]) == (111, 127) for line in lines)
    with av.open(tmp_path / "out/a.mp4") as drawn:
        video = drawn.streams.video[0]
        assert (video.codec_context.name, video.pix_fmt, video.width, video.height) == ("h264", "yuv420p", 112, 128)
        assert [frame.time for frame in drawn.decode(video)] == times
    with av.open(tmp_path / "out/a.mp4") as drawn:
        assert np.hstack([frame.to_ndarray() for frame in drawn.decode(audio=0)]).std() > 0.1
    content = (tmp_path / "out/a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


def test_stride_and_stopping_early(detector, tmp_path, pixels):
    stream = multibox.predict(detector, write_clip(tmp_path / "a.mp4", pixels), out=tmp_path / "out", stride=2)
    assert [next(stream).frame, next(stream).frame] == [0, 2]
    stream.close()
    assert [found.frame for found in detector.stream(tmp_path / "out/a.mp4")] == [0, 1]


def test_a_cut_off_video_gives_its_frames_and_then_its_name(run, tmp_path, command):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    clip = write_clip(tmp_path / "a.mp4", noise, range(0, 60_000, 1000), movflags="faststart")
    with av.open(clip) as container:
        cut = [packet.pos for packet in container.demux() if packet.size][30]
    clip.write_bytes(clip.read_bytes()[:cut])
    (tmp_path / "b.mp4").write_text("<html>")
    done = command("predict", run, clip, tmp_path / "b.mp4", "--json")
    assert (done.status, len(done.lines)) == (1, 30)
    assert all(f"{name} is cut off" in done.err for name in ("a.mp4", "b.mp4"))


def test_a_live_stream_drops_stale_frames(detector, photo):
    part = b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + photo.read_bytes() + b"\r\n"

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for _ in range(200):
                self.wfile.write(part)
                time.sleep(0.005)

    with http.server.HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address, frames, errors = f"127.0.0.1:{server.server_port}/video", [], []
        for found in detector.stream(f"http://me:secret@{address}?token=secret", on_error=errors.append):
            assert (found.source, len(found) > 0) == (f"http://{address}", True)
            frames.append(found.frame)
            time.sleep(0.2)
    assert [str(error).partition(" failed")[0] for error in errors] == [f"The stream http://{address}"]  # it hung up
    assert frames == sorted(frames)
    assert len(frames) < 100
    assert frames[-1] >= 198


def test_a_camera_is_read_until_it_fails(detector, pixels, monkeypatch):
    class Capture:
        def __init__(self, index):
            self.frames = [(False, None), (True, np.ascontiguousarray(pixels[..., ::-1]))]
            self.read, self.release = self.frames.pop, lambda: None

    monkeypatch.setattr("cv2.VideoCapture", Capture)
    stream = detector.stream(0)
    assert next(stream).names == detector(pixels).names
    with pytest.raises(PictureError, match="Camera 0"):
        next(stream)


def test_an_address_is_named_without_its_secrets():
    assert public_name("rtsp://admin:p@ss@camera/main?key=1") == "rtsp://camera/main"
