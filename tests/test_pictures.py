import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from multibox.data.pictures import read_header, read_picture, read_thumbnail, resize
from multibox.errors import PictureError, UsageError


@pytest.fixture
def picture():
    y, x = np.mgrid[:48, :64]
    return Image.fromarray(np.dstack([x * 4, y * 5, 255 - x * 2 - y]).astype(np.uint8))


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_comes_upright(tmp_path, picture, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a.{suffix}"
    picture.save(path, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(path))
    assert read_header(path).size_wh == expected.size
    for source in (path, path.read_bytes(), Image.open(path)):
        read = read_picture(source)
        assert read.size_wh == expected.size
        assert difference(read.pixels, expected) < 1
    assert difference(read_thumbnail(path), expected.convert("L")) < 2


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("LA", "PNG"), ("RGB", "BMP"), ("CMYK", "TIFF")],
)
def test_colour_modes_under_a_wrong_name_with_bytes_after_the_end(tmp_path, picture, mode, kind):
    encoded = io.BytesIO()
    picture.convert(mode).save(encoded, kind, quality=95) if kind == "JPEG" else picture.convert(mode).save(
        encoded, kind
    )
    path = tmp_path / "사진 1.png"
    path.write_bytes(encoded.getvalue() + b"trailer")
    assert read_header(path).size_wh == picture.size
    assert difference(read_picture(path).pixels, picture.convert(mode).convert("RGB")) < 2


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_sixteen_bits_turn_neither_white_nor_black(tmp_path, picture, white, suffix):
    grey = np.asarray(picture)[..., 0]
    deep = Image.fromarray((grey * (white / 255)).astype(np.uint16))
    deep.save(tmp_path / f"a.{suffix}")
    for source in (tmp_path / f"a.{suffix}", deep):
        assert difference(read_picture(source).pixels, grey[..., None]) < 1


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) * 3 // 4], lambda b: b"", lambda b: b"<html>404</html>"])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_damaged_files_are_named(tmp_path, picture, damage, suffix):
    path = tmp_path / f"broken.{suffix}"
    picture.resize((300, 300)).save(path)
    path.write_bytes(damage(path.read_bytes()))
    for read in (read_header, read_picture):
        with pytest.raises(PictureError, match="broken"):
            read(path)


def test_the_pixel_limit_is_applied_from_the_header(tmp_path):
    Image.new("1", (15000, 14000)).save(tmp_path / "huge.png")
    with pytest.raises(PictureError, match=r"210 megapixels.*--max-megapixels"):
        read_picture(tmp_path / "huge.png")
    assert read_header(tmp_path / "huge.png", max_megapixels=300).size_wh == (15000, 14000)


def test_a_large_jpeg_is_decoded_small_but_keeps_its_size(tmp_path, picture):
    picture.resize((2560, 1920)).save(tmp_path / "a.jpg")
    read = read_picture(tmp_path / "a.jpg", at_least_wh=(320, 320))
    assert (read.size_wh, read.pixels.shape) == ((2560, 1920), (480, 640, 3))
    assert difference(read.pixels, picture.resize((640, 480))) < 2


def test_shrinking_does_not_alias():
    stripes = np.zeros((900, 900, 3), np.uint8)
    stripes[:, ::2] = 200
    assert np.ptp(resize(stripes, (100, 100))) <= 1


@pytest.mark.parametrize(
    ("array", "remedy"),
    [(np.zeros((9, 9, 3), "f"), "uint8"), (np.zeros((3, 9, 9), "B"), "transpose"), ([[0]], "got list")],
)
def test_wrong_arrays_get_a_message(array, remedy):
    with pytest.raises(UsageError, match=remedy):
        read_picture(array)
