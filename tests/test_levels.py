import base64
import re

import cv2
import numpy as np
import pytest
import tifffile
from labelling import write_voc
from PIL import Image

import multibox
from multibox.data import pictures
from multibox.data.levels import measure_levels
from multibox.data.pictures import read_picture, read_thumbnail
from multibox.errors import UsageError

pytestmark = pytest.mark.quick


def frame(seed, background=29300, warmth=600):
    """A thermal camera's noise, and a warm object."""
    values = np.random.default_rng(seed).normal(background, 15, (120, 160))
    values[40:60, 50:80] += warmth
    return values.astype(np.uint16)


def write(folder, frames, suffix="png"):
    paths = [folder / f"{index}.{suffix}" for index in range(len(frames))]
    for path, values in zip(paths, frames, strict=True):
        Image.fromarray(values).save(path)
    return paths


def contrast(path, levels):
    pixels = read_picture(path, levels=levels).pixels
    return np.median(pixels[40:60, 50:80]) - np.median(pixels[70:])


def test_a_narrow_range_is_plain_despite_faulty_pixels_and_borders(tmp_path):
    frames = [frame(seed) for seed in range(6)]
    for values in frames:
        values[3, 3], values[20:22, 100:102], values[:, 140], values[:, :8] = 65535, 60000, 12, 0
    paths = write(tmp_path, frames)
    assert contrast(paths[0], None) < 4
    assert contrast(paths[0], measure_levels(paths)) > 200


def test_a_value_looks_the_same_in_every_frame(tmp_path):
    frames = [frame(0, warmth=warmth) for warmth in (0, 300, *[600] * 17, 30000)]
    paths = write(tmp_path, frames)
    levels = measure_levels(paths)
    assert len({read_picture(path, levels=levels).pixels[70:].tobytes() for path in paths}) == 1
    assert 90 < contrast(paths[1], levels) < 130


def test_frames_that_drift_all_keep_their_object(tmp_path):
    paths = write(tmp_path, [frame(0, background) for background in range(27000, 30000, 150)])
    levels = measure_levels(paths)
    assert min(contrast(path, levels) for path in paths) > 20


def test_floats_may_be_negative_and_have_holes(tmp_path):
    celsius = (frame(0) - 29500.0).astype(np.float32) / 25
    celsius[:30, :30], celsius[:30, 100:], celsius[100, 100] = -9999, np.nan, np.inf
    tifffile.imwrite(tmp_path / "a.tif", celsius, extratags=[(42113, "s", 0, "-9999")])
    levels = measure_levels([tmp_path / "a.tif"])
    assert levels == pytest.approx((-8, 16), abs=3)
    assert contrast(tmp_path / "a.tif", levels) > 200


def test_eight_bit_pictures_have_no_levels_and_ignore_them(tmp_path):
    grey = (frame(0) // 200).astype(np.uint8)
    (plain,), (deep,) = write(tmp_path, [grey], "bmp"), write(tmp_path, [frame(0)])
    assert measure_levels([]) is None
    assert measure_levels([plain, tmp_path / "missing.png"]) is None
    levels = measure_levels([plain] * 99 + [deep])
    assert levels == measure_levels([deep])
    assert (read_picture(plain, levels=levels).pixels[..., 0] == grey).all()


def test_fractions_beside_integers_go_by_their_own_depth(tmp_path, capsys):
    assert measure_levels(write(tmp_path, [frame(0), frame(0) / np.float32(65535)], "tif")) is None
    assert "own bit depth" in capsys.readouterr().err


def test_every_kind_of_source_gets_the_same_scale(tmp_path):
    values = np.array([[999, 1000, 1100, 1510, 60000]], np.uint16)
    (path,) = write(tmp_path, [values])
    coloured = cv2.imencode(".png", np.dstack([values] * 3))[1].tobytes()
    for source in (path, coloured, Image.open(path), values, values.astype(float)):
        assert read_picture(source, levels=(1000, 1510)).pixels[0, :, 1].tolist() == [0, 0, 50, 255, 255]
    with pytest.raises(UsageError, match="uint8"):
        read_picture(values)


def test_a_picture_in_other_units_is_reported(capsys, monkeypatch):
    monkeypatch.setattr(pictures, "_said", set())
    read_picture(frame(0) / 65535, levels=(29000, 30000))
    assert "values of 29000 to 30000" in capsys.readouterr().err


def test_the_check_page_shows_a_thermal_object(tmp_path):
    (path,) = write(tmp_path, [frame(0)])
    write_voc(path.with_suffix(".xml"), [("warm", 50, 40, 80, 60)], (160, 120))
    multibox.check(tmp_path, out=tmp_path / "check.html")
    (address,) = re.findall(r'image/jpeg;base64,([^"]+)', (tmp_path / "check.html").read_text())
    crop = read_picture(base64.b64decode(address)).pixels.astype(int)
    assert crop[62, 62, 0] - crop[8, 8, 0] > 200


def test_a_thumbnail_of_a_narrow_range_shows_the_object(tmp_path):
    (path,) = write(tmp_path, [frame(0)])
    assert np.ptp(read_thumbnail(path)) > 200
