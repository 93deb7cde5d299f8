"""Video files, read and written."""

from itertools import pairwise

import av
import numpy as np
import pytest
from media import PIXELS, TICKS, note_rotation, ready, serving, write_clip

import multibox
from multibox.inference.sources import expand

SIXTY = range(0, 60_000, 1000)


def packet_places(clip, kind="video"):
    with av.open(clip) as container:
        return [(packet.pos, packet.size, packet.pts) for packet in container.demux(**{kind: 0}) if packet.size]


def damage(clip, position, size):
    content = bytearray(clip.read_bytes())
    content[position : position + size] = b"\xff" * size
    clip.write_bytes(content)


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_frames_come_upright(tmp_path, rotation):
    clip = note_rotation(write_clip(tmp_path / "a.mp4", np.rot90(PIXELS, -rotation // 90)), rotation)
    assert np.abs(next(expand(clip)).pixels().astype(int) - PIXELS).mean() < 8


@pytest.mark.parametrize(("name", "sound"), [("a.mp4", "aac"), ("a.mov", "pcm_s16le")])
def test_a_phone_clip_is_drawn_upright_with_its_timing_and_sound_for_browsers(tmp_path, command, name, sound):
    clip = note_rotation(write_clip(tmp_path / name, np.rot90(PIXELS), sound=sound), -90)
    lines = command("predict", "mobile-voc", clip, "--json", "--out", tmp_path / "out").lines
    times = pytest.approx([tick / 30000 for tick in TICKS], abs=1e-3)
    assert ([line["frame"] for line in lines], [line["time"] for line in lines]) == (list(range(6)), times)
    assert all(line["detections"] and (line["width"], line["height"]) == (111, 127) for line in lines)
    with av.open(tmp_path / "out/a.mp4") as drawn:
        video = drawn.streams.video[0].codec_context
        assert (video.name, video.pix_fmt, video.width, video.height) == ("h264", "yuv420p", 112, 128)
        assert [frame.time for frame in drawn.decode(video=0)] == times
    with av.open(tmp_path / "out/a.mp4") as drawn:
        assert np.hstack([frame.to_ndarray() for frame in drawn.decode(audio=0)]).std() > 0.1
    content = (tmp_path / "out/a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_title_that_is_not_utf8_does_no_harm(tmp_path, name):
    clip = write_clip(tmp_path / name, sound="aac", title="Caf??")
    assert b"Caf??" in clip.read_bytes()
    clip.write_bytes(clip.read_bytes().replace(b"Caf??", b"Caf\xe9\xff"))
    assert len(list(multibox.predict(ready(), clip, out=tmp_path / "out"))) == len(TICKS)


def test_a_playlist_under_a_videos_name_stays_off_the_network(tmp_path):
    requests = []
    with serving(requests.append) as host:
        (tmp_path / "a.mp4").write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{host}/a.ts\n#EXT-X-ENDLIST\n"
        )
        (error,) = expand(tmp_path / "a.mp4")
    assert ("not a video" in str(error), requests) == (True, [])


def test_stride_and_stopping_early(tmp_path):
    stream = multibox.predict(ready(), write_clip(tmp_path / "a.mp4"), out=tmp_path / "out", stride=2)
    assert [next(stream).frame, next(stream).frame] == [0, 2]
    stream.close()
    assert [found.frame for found in ready().stream(tmp_path / "out/a.mp4")] == [0, 1]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_cut_off_video_gives_its_frames_and_then_its_name(tmp_path, command, name):
    clip = write_clip(tmp_path / name, ticks=SIXTY, muxing={"movflags": "faststart"} if name == "a.mp4" else None)
    assert len(list(expand(clip))) == 60
    clip.write_bytes(clip.read_bytes()[: packet_places(clip)[20][0]])
    (tmp_path / "b.mp4").write_text("<html>")
    done = command("predict", "mobile-voc", clip, tmp_path / "b.mp4", "--json")
    assert (done.status, len(done.lines)) == (1, 20)
    assert all(f"{each} is cut off" in done.err for each in (name, "b.mp4"))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mov", "mjpeg")])
def test_damaged_packets_are_skipped_and_counted(tmp_path, command, name, codec):
    clip = write_clip(tmp_path / name, ticks=SIXTY, codec=codec)
    places, lost = packet_places(clip), []
    for position, size, tick in (places[15], places[40]):
        damage(clip, position, size)
        lost.append(tick // 1000)
    done = command("predict", "mobile-voc", clip, "--json", "--out", tmp_path / "out")
    assert (done.status, f"Skipped 2 damaged frames of {clip}" in done.err) == (0, True)
    kept = [number for number in range(60) if number not in lost]
    assert [line["frame"] for line in done.lines] == [round(line["time"] * 30) for line in done.lines] == kept
    assert len(list(expand(tmp_path / "out/a.mp4"))) == 58


@pytest.mark.parametrize("packet", [0, 20, 40])
def test_frames_lost_with_a_key_frame_are_counted_too(tmp_path, capsys, packet):
    clip = write_clip(tmp_path / "a.mp4", ticks=SIXTY, g="20")
    damage(clip, *packet_places(clip)[packet][:2])
    frames = list(expand(clip))
    assert 40 <= len(frames) < 60
    assert f"Skipped {60 - len(frames)} damaged frame" in capsys.readouterr().err
    assert all(frame.number - frames[0].number == round(frame.time * 30) for frame in frames)


def test_frames_lost_with_a_part_of_the_container_are_counted(tmp_path, capsys):
    clip = write_clip(tmp_path / "a.ts", ticks=SIXTY, bf="0")
    damage(clip, packet_places(clip)[14][0], 188)
    assert len(list(expand(clip))) == 59
    assert "lacks 1 frame" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.flv", "a.h264"])
def test_a_whole_video_is_read_in_order_and_without_a_word(tmp_path, capsys, name):
    frames = list(expand(write_clip(tmp_path / name, ticks=SIXTY)))
    assert [frame.number for frame in frames] == list(range(60))
    assert all(one.time < other.time for one, other in pairwise(frames))
    assert capsys.readouterr().err == ""


def test_timestamps_out_of_order_are_not_taken_for_damage(tmp_path, capsys):
    with av.open(write_clip(tmp_path / "a.mkv", ticks=SIXTY)) as source, av.open(tmp_path / "b.mp4", "w") as target:
        track = target.add_stream_from_template(source.streams.video[0])
        for place, packet in enumerate(each for each in source.demux() if each.size):
            packet.pts = packet.dts = 33 * place
            packet.stream = track
            target.mux(packet)
    frames = list(expand(tmp_path / "b.mp4"))
    assert any(one.time > other.time for one, other in pairwise(frames))
    assert ([frame.number for frame in frames], capsys.readouterr().err) == (list(range(60)), "")


@pytest.mark.parametrize("sound", ["aac", "alac"])
def test_the_sound_goes_on_after_a_damaged_packet(tmp_path, sound):
    clip = write_clip(tmp_path / "a.mov", ticks=SIXTY, sound=sound)
    damage(clip, *packet_places(clip, "audio")[3][:2])
    assert len(list(multibox.predict(ready(), clip, out=tmp_path / "out", stride=10))) == 6
    with av.open(tmp_path / "out/a.mp4") as drawn:
        assert max(packet.pts * packet.time_base for packet in drawn.demux(audio=0) if packet.size) > 1.5
