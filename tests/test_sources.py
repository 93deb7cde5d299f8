"""What may be passed to a detector and to `predict`, and what comes back."""

import base64
import json
import shutil
import threading

import numpy as np
import pytest
from media import PIXELS, PORTRAIT, ready, serving
from PIL import Image

import multibox
from multibox.errors import KeywordError, PictureError, UsageError

JPEG = PORTRAIT.read_bytes()


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos [2020]"
    (folder / "more").mkdir(parents=True)
    for name in ("a.jpg", "b.jpg", "c.jpeg", "more/d.jpg"):
        shutil.copy(PORTRAIT, folder / name)
    return folder


@pytest.mark.parametrize(
    ("pattern", "names"),
    [("*.jpg", ["a.jpg", "b.jpg"]), ("**/*.jpg", ["a.jpg", "b.jpg", "more/d.jpg"]), ("m?re", ["more/d.jpg"])],
)
def test_a_quoted_pattern_is_expanded(photos, command, pattern, names):
    expected = [str(photos / name) for name in names]
    assert [line["source"] for line in command("predict", "mobile-voc", photos / pattern, "--json").lines] == expected
    assert [found.source for found in ready().stream(str(photos / pattern))] == expected


def test_a_pattern_without_matches_is_named(photos, command):
    done = command("predict", "mobile-voc", photos / "*.png", photos / "a.jpg", "--json")
    assert (done.status, len(done.lines), "*.png matches no pictures" in done.err) == (1, 1, True)


def test_a_folder_says_what_it_leaves_out(photos, command):
    for name in ("art.KRA", "scan", "a.txt"):
        (photos / name).write_bytes(JPEG)
    done = command("predict", "mobile-voc", photos, "--json")
    assert len(done.lines) == 4
    assert all(words in done.err for words in ("Skipped 2 ", "art.KRA", ".kra, no suffix"))


def test_an_animated_gif_is_its_first_frame_and_says_so(tmp_path, command):
    Image.fromarray(PIXELS).save(tmp_path / "a.gif", save_all=True, append_images=[Image.new("RGB", (111, 127))])
    done = command("predict", "mobile-voc", tmp_path, "--json")
    assert done.json["detections"][0]["label"] == "person"
    assert "only its first frame" in done.err


@pytest.mark.parametrize("path", ["/a.jpg", "/café 1@2x.JPG?token=secret", "/snapshot.cgi"])
def test_a_pictures_address_is_a_picture(command, path):
    with serving(lambda request: request.reply(JPEG)) as host:
        address, name = f"http://{host}{path}", f"http://{host}{path.partition('?')[0]}"
        called, (streamed,) = ready()(address), ready().stream(address)
        done = command("predict", "mobile-voc", address, "--json", "--engine", "onnxruntime")
    expected = ready()(PORTRAIT).to_dict() | {"source": name}
    assert (done.status, done.json, called.to_dict()) == (0, expected, expected)
    assert (streamed.source, streamed.frame, streamed.counts()) == (name, None, called.counts())
    assert called.draw().size == (512, 600)  # with the server gone


def test_a_password_in_the_address_is_used_and_never_shown():
    def guarded(request):
        known = request.headers.get("Authorization") == f"Basic {base64.b64encode(b'me:se@cret').decode()}"
        request.reply(JPEG) if known else request.reply(status=401, WWW_Authenticate='Basic realm="door"')

    with serving(guarded) as host:
        assert ready()(f"http://me:se%40cret@{host}/a.jpg").source == f"http://{host}/a.jpg"
        with pytest.raises(PictureError, match=f"^http://{host}/a.jpg .*401"):
            ready()(f"http://me:wrong@{host}/a.jpg")


@pytest.mark.parametrize(("format", "suffix"), [("pictures", ".jpg"), ("voc", ".xml")])
def test_addresses_get_outputs_of_their_own_inside_the_folder(photos, tmp_path, format, suffix):
    with serving(lambda request: request.reply(JPEG)) as host:
        addresses = [f"http://{host}/{path}" for path in ("a.jpg?n=1", "a.jpg?n=2", "..%2F..%2Fb.jpg", "")]
        found = list(multibox.predict(ready(), [photos / "a.jpg", *addresses], out=tmp_path / "out", format=format))
    assert len({each.source for each in found}) == len(list((tmp_path / "out").glob(f"*{suffix}"))) == 5


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"status": 404}, "404"),
        ({"body": b"<html>", "kind": "text/html"}, "not a picture"),
        ({"body": JPEG[:999], "Content_Length": len(JPEG)}, "hung up"),
        ({"body": JPEG, "Content_Length": 10**10}, "over 1 MB"),
        ({"body": JPEG * 20, "Content_Length": None}, "over 1 MB"),
        (None, "timed out"),
    ],
)
def test_an_address_that_gives_no_picture_is_named_and_the_rest_go_on(command, monkeypatch, reply, words):
    monkeypatch.setattr("multibox.inference.addresses._DOWNLOAD_MEGABYTES", 1)
    monkeypatch.setattr("multibox.inference.addresses.PATIENCE_SECONDS", 10 if reply else 0.2)
    finished = threading.Event()
    with serving(lambda request: request.reply(**reply) if reply else finished.wait(60)) as host:
        done = command("predict", "mobile-voc", f"http://{host}/a.jpg", PORTRAIT, "--json")
        finished.set()
    assert (done.status, len(done.lines)) == (1, 1)
    assert f"http://{host}/a.jpg" in done.err
    assert words in done.err


def test_a_call_with_many_pictures_points_to_stream(photos):
    batches = [[PIXELS, PIXELS], (PORTRAIT, PORTRAIT), np.stack([PIXELS] * 2), photos.glob("*.jpg"), photos / "*.jpg"]
    for many in (*batches, photos, "clip.mp4", "rtsp://127.0.0.1/door", 0):
        with pytest.raises(UsageError, match=r"detector\.stream"):
            ready()(many)
    assert [len(list(ready().stream(batch))) for batch in batches] == [2] * 5
    assert len(list(ready().stream(bytearray(JPEG)))) == 1
    with pytest.raises(UsageError, match=r"detector\.stream"):
        multibox.predict(ready(), [PIXELS])


@pytest.mark.parametrize(("array", "words"), [(PIXELS / 255, "uint8"), (PIXELS.transpose(2, 0, 1), "transpose")])
def test_a_float_or_channels_first_array_gets_a_message(array, words):
    for detect in (ready(), lambda each: list(ready().stream(each)), lambda each: list(ready().stream(each[None]))):
        with pytest.raises(UsageError, match=words):
            detect(array)


def test_names_are_an_array_of_plain_text():
    found = ready()(PORTRAIT, threshold=0.01)
    assert 0 < len(found[found.names == "person"]) == found.counts()["person"] < len(found)
    assert len(found[np.isin(found.names, ["person", "unicorn"])]) == len(found) - len(found[found.names != "person"])
    assert ("person" in found.names, "unicorn" in found.names, type(found.names[0])) == (True, False, str)
    assert json.loads(json.dumps(list(found.names))) == found.names.tolist()
    nothing = found[:0]
    assert (len(nothing[nothing.names == "person"]), "person" in nothing.names) == (0, False)
    for index in (False, np.True_):
        with pytest.raises(UsageError, match="single"):
            found[index]


def test_a_mistyped_keyword_is_refused_at_once(tmp_path):
    for call in (ready(), ready().stream, lambda *given, **keywords: multibox.predict("absent", *given, **keywords)):
        with pytest.raises(KeywordError, match="Did you mean 'threshold'"):
            call(PORTRAIT, treshold=0.5)
    with pytest.raises(KeywordError, match="Did you mean 'stride'"):
        ready().stream(PORTRAIT, strides=2)
    with pytest.raises(UsageError, match="threshold"):
        ready().stream(PORTRAIT, 50)
