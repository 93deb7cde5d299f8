"""Live sources: a real RTSP server, an MJPEG camera and a stand-in for a USB one."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import closing, suppress
from itertools import count, islice, pairwise

import av
import numpy as np
import pytest
from media import PIXELS, PORTRAIT, add_video, encode, ready, serving, write_clip

import multibox
from multibox.errors import PictureError
from multibox.inference.addresses import public_name
from multibox.inference.sources import expand

MJPEG = {"kind": "multipart/x-mixed-replace; boundary=frame", "Content_Length": None}
PART = b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + PORTRAIT.read_bytes() + b"\r\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


class RtspCamera:
    """MediaMTX on loopback, and a thread that publishes H.264 to it. It offers UDP as well as TCP."""

    def __init__(self, folder):
        port, rtp = free_port(), free_port() // 2 * 2
        self.address, self.log = f"rtsp://127.0.0.1:{port}/door", folder / "server.log"
        settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"], False)
        settings |= {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["udp", "tcp"], "paths": {"door": {}}}
        settings |= {"rtpAddress": f"127.0.0.1:{rtp}", "rtcpAddress": f"127.0.0.1:{rtp + 1}"}
        self._settings = folder / "server.yml"
        self._settings.write_text(json.dumps(settings))

    def start(self):
        with self.log.open("w") as log:
            self._server = subprocess.Popen(["mediamtx", self._settings], stdout=log, cwd=self.log.parent)
        self._wait_for("listener opened")
        self._publisher = threading.Thread(target=self._publish, daemon=True)
        self._publisher.start()
        self._wait_for("is publishing")

    def stop(self):
        self._server.kill()
        self._server.wait()
        self._publisher.join()

    def _wait_for(self, words):
        deadline = time.monotonic() + 30
        while words not in self.log.read_text():
            assert self._server.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)

    def _publish(self):
        with suppress(av.FFmpegError), av.open(self.address, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
            video = add_video(container, PIXELS, g="10", tune="zerolatency")
            for tick in count(0, 1000):
                container.mux(encode(video, PIXELS, tick))
                time.sleep(1 / 30)


@pytest.fixture
def rtsp(tmp_path):
    if not shutil.which("mediamtx"):
        stop = pytest.fail if os.environ.get("MULTIBOX_REQUIRE_RTSP") else pytest.skip
        stop("needs the RTSP server mediamtx, which conda-forge has, on the PATH")
    camera = RtspCamera(tmp_path)
    try:
        camera.start()
        yield camera
    finally:
        camera.stop()


def test_rtsp_comes_over_tcp_and_outlasts_a_restart_of_the_server(rtsp, tmp_path, capsys):
    with closing(multibox.predict(ready(), rtsp.address, out=tmp_path / "out")) as stream:
        found = list(islice(stream, 3))
        assert "is reading from path 'door', with TCP" in rtsp.log.read_text()
        rtsp.stop()
        time.sleep(1)
        rtsp.start()
        found += islice(stream, 5)
    assert all("person" in each.names for each in found)
    assert all(one.frame < other.frame and one.time < other.time for one, other in pairwise(found))
    assert max(other.time - one.time for one, other in pairwise(found)) > 1
    assert "is back" in capsys.readouterr().err
    drawn = [frame.time for frame in expand(tmp_path / "out/stream-1.mp4")]
    assert drawn == pytest.approx([each.time - found[0].time for each in found], abs=1e-3)


def test_a_lost_rtsp_stream_is_an_error(rtsp):
    stream = ready().stream(rtsp.address, reconnect=0.5)
    next(stream)
    rtsp.stop()
    with pytest.raises(PictureError, match=r"did not come back in 0\.5 s"):
        list(stream)


def test_a_wrong_address_fails_without_retries(rtsp, command):
    done = command("predict", "mobile-voc", rtsp.address.replace("//", "//me:secret@") + "x")
    assert (done.status, f"{rtsp.address}x failed" in done.err) == (1, True)
    assert "secret" not in done.err
    assert "Reconnecting" not in done.err


def test_a_live_stream_drops_stale_frames():
    def camera(request):
        request.reply(**MJPEG)
        for _ in range(200):
            request.wfile.write(PART)
            time.sleep(0.005)

    frames, errors = [], []
    with serving(camera) as host:
        for found in ready().stream(f"http://me:secret@{host}/video?token=secret", on_error=errors.append, reconnect=0):
            assert (found.source, len(found) > 0) == (f"http://{host}/video", True)
            frames.append(found.frame)
            time.sleep(0.2)
    assert [str(error).partition(" failed")[0] for error in errors] == [f"The stream http://{host}/video"]
    assert frames == sorted(frames)
    assert len(frames) < 100
    assert frames[-1] >= 198


def test_a_stream_that_falls_silent_ends_the_command_with_a_failure(command, monkeypatch):
    monkeypatch.setattr("multibox.inference.video.PATIENCE_SECONDS", 1)
    finished = threading.Event()

    def camera(request):
        request.reply(PART * 150, **MJPEG)
        finished.wait(60)

    with serving(camera) as host:
        done = command("predict", "mobile-voc", f"http://{host}/video", "--reconnect", 0, "--json")
        finished.set()
    assert (done.status, len(done.lines) > 0, "did not come back" in done.err) == (1, True, True)


@pytest.mark.parametrize("name", ["a.mkv", "a.h264"])
def test_a_recording_behind_an_address_gives_every_frame_once(tmp_path, name):
    content = write_clip(tmp_path / name).read_bytes()
    with serving(lambda request: request.reply(content, "video/x-any")) as host:
        assert [found.frame for found in islice(ready().stream(f"http://{host}/{name}"), 9)] == list(range(6))


def test_a_camera_is_opened_again_until_it_stays_away(monkeypatch):
    frames_by_opening, taken = iter([1, 0, 1]), threading.Semaphore()

    class Capture:
        def __init__(self, index):
            self.left, self.release = next(frames_by_opening, 0), lambda: None

        def read(self):
            self.left -= 1
            return self.left >= 0 and taken.acquire(), np.ascontiguousarray(PIXELS[..., ::-1])

    monkeypatch.setattr("cv2.VideoCapture", Capture)
    monkeypatch.setattr("multibox.inference.live._RETRY_SECONDS", 0.01)
    stream = ready().stream(0, reconnect=1)
    first = next(stream)
    taken.release()
    second = next(stream)
    assert (first.frame, second.frame, first.time < second.time) == (0, 1, True)
    np.testing.assert_allclose(second.scores, ready()(PIXELS).scores)
    with pytest.raises(PictureError, match=r"Camera 0.*did not come back"):
        next(stream)


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("rtsp://admin:p@ss@camera/main?key=1", "rtsp://camera/main"),
        ("rtsp://admin:p/s?s@camera/main", "rtsp://camera/main"),
        ("http://host:80/logo@2x.png", "http://host:80/logo@2x.png"),
        ("http://me:secret@host/logo@2x.png", "http://host/logo@2x.png"),
    ],
)
def test_an_address_is_named_without_its_secrets(address, name):
    assert public_name(address) == name
