"""The validation cut, and near-copies."""

import cv2
import numpy as np
import pytest
from labelling import write, write_voc

from multibox.data import likeness
from multibox.data.copies import Comparison
from multibox.data.copy_names import naming
from multibox.data.grouping import groups
from multibox.data.holdout import training_splits
from multibox.data.loading import load_dataset

pytestmark = pytest.mark.quick


def scene(seed, width=256):
    """Detail at every scale, as a photo has."""
    rng = np.random.default_rng(seed)
    layers = [
        cv2.resize(rng.random((n, n * width // 256)), (width, 192), interpolation=cv2.INTER_CUBIC) for n in (4, 12, 48)
    ]
    return (np.average(layers, 0, [3, 2, 1]).clip(0, 1) * 255).astype(np.uint8)


def page(seed):
    rng, pixels = np.random.default_rng(seed), np.full((500, 400), 255, np.uint8)
    pixels[20:50, 30:370] = 60
    for y in range(80, 480, 16):
        words = ("".join(rng.choice(list("abcdeghiklmnoprstuw"), rng.integers(2, 9))) for _ in range(20))
        cv2.putText(pixels, " ".join(words), (30, y), cv2.FONT_HERSHEY_SIMPLEX, 0.4, 0)
    pixels[:, 370:] = 255
    return pixels


def save(path, pixels, name="cat", box=(0.2, 0.2, 0.6, 0.6), scale=1, quality=90):
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    write(path, cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes())
    size = pixels.shape[1::-1]
    write_voc(path.with_suffix(".xml"), [(name, *np.multiply(box, size * 2))], size)


def held_out(folder, seed=0):
    dataset = load_dataset(folder)
    splits = training_splits(dataset, None, None, seed)
    assert sorted(map(id, splits.train + splits.validation)) == sorted(map(id, dataset.samples))
    return {sample.path.stem for sample in splits.validation}


def grouped(folder, gigabytes=1):
    samples = load_dataset(folder).samples
    found = groups(samples, Comparison(samples, gigabytes).links(samples))
    return sorted(sorted(sample.path.stem for sample in group) for group in found if len(group) > 1)


@pytest.mark.parametrize(
    ("name", "original", "clip"),
    [
        ("Cat_1_jpeg_jpg.rf.0a1b2c", "cat_1", None),
        ("cat - Copy (2)", "cat", None),
        ("Copy of cat", "cat", None),
        ("cat copy 2", "cat", None),
        ("cat7_aug_3", "cat7", None),
        ("cat_aug_3", "cat_aug_3", None),
        ("cat (2)", "cat (2)", None),
        ("microscopy_2", "microscopy_2", None),
        ("IMG_0001", "img_0001", None),
        ("wireframe_12", "wireframe_12", None),
        ("clip0_frame_0012", "clip0_frame_0012", "clip0"),
        ("frame_000012", "frame_000012", ""),
        ("IMG_6260_MOV-39_jpg.rf.b8a4", "img_6260_mov-39", "img_6260"),
        ("walk.mp4#t=1.5", "walk.mp4#t=1.5", "walk"),
    ],
)
def test_what_a_name_says(tmp_path, name, original, clip):
    found = naming(tmp_path / f"{name}.jpg")
    assert (found.original, found.clip) == (original, clip)


@pytest.mark.parametrize("draw", [scene, page])
def test_copies_are_grouped_and_pictures_that_look_alike_are_not(tmp_path, draw):
    for number in range(30):
        save(tmp_path / f"IMG_{number:04}.jpg", draw(number))
    save(tmp_path / "again.jpg", draw(3), quality=50), save(tmp_path / "small.jpg", draw(7), scale=0.6)
    assert grouped(tmp_path) == [["IMG_0003", "again"], ["IMG_0007", "small"]]


def test_boards_of_one_design_with_other_defects_are_no_copies(tmp_path):
    for number in range(20):
        pixels, x = scene(0), 12 * number
        pixels[96:104, x : x + 8] = 255
        save(tmp_path / f"{chr(97 + number)}.jpg", pixels, box=(x / 256, 0.5, (x + 8) / 256, 0.54))
    assert grouped(tmp_path) == []


def test_copies_are_found_across_hash_buckets_and_past_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(likeness, "_BUCKET", 8)
    for number in range(60):
        for name, scale in [("a", 1), ("b", 0.7)][: 1 + (number % 20 == 0)]:
            save(tmp_path / f"{number}{name}.jpg", scene(number), box=(number / 70, 0.1, 0.95, 0.5), scale=scale)
    assert grouped(tmp_path) == grouped(tmp_path, 2e-4) == [["0a", "0b"], ["20a", "20b"], ["40a", "40b"]]


def test_added_pictures_and_copies_move_no_others(tmp_path):
    for number in range(60):
        save(tmp_path / f"p{number}.jpg", scene(number))
        save(tmp_path / f"r{number}_jpg.rf.ff.jpg", scene(100 + number))
    before = held_out(tmp_path)
    for number in range(60):
        save(tmp_path / f"a{number}.jpg", scene(number), scale=0.8)
        save(tmp_path / f"r{number}_jpg.rf.00.jpg", scene(100 + number)[::-1])
        save(tmp_path / f"new{number}.jpg", scene(200 + number))
    copies = {name.replace("ff", "00") if "rf" in name else name.replace("p", "a") for name in before}
    assert len(before) > 5
    assert {name for name in held_out(tmp_path) if "new" not in name} == before | copies


def test_a_class_with_one_picture_keeps_it_and_the_rest_validate(tmp_path):
    for number in range(60):
        save(tmp_path / f"{number}.jpg", scene(number))
    rare, *others = sorted(held_out(tmp_path))
    write_voc(tmp_path / f"{rare}.xml", [("unicorn", 1, 1, 50, 50)], (256, 192))
    assert others
    assert held_out(tmp_path) == set(others)


def test_rare_classes_get_their_share(tmp_path):
    for number in range(150):
        save(tmp_path / f"{number}.jpg", scene(number), name="common" if number >= 90 else f"rare{number % 3}")
    for seed in range(6):
        held = [int(name) for name in held_out(tmp_path, seed)]
        assert min(np.bincount([number % 3 for number in held if number < 90], minlength=3)) >= 2
        assert len(held) < 30


@pytest.mark.parametrize("pattern", ["clip{}_frame_{}", "{}{:03}"])
def test_whole_clips_validate(tmp_path, pattern):
    for clip in range(1, 5):
        for frame in range(10):
            save(tmp_path / f"{pattern.format(clip, frame)}.jpg", scene(clip, 512)[:, 3 * frame : 3 * frame + 256])
    clips = [{pattern.format(clip, frame) for frame in range(10)} for clip in range(1, 5)]
    assert all(held_out(tmp_path, seed) in clips for seed in range(5))


@pytest.mark.parametrize("pattern", ["frame_{}", "{}"])
def test_one_long_clip_validates_on_its_end(tmp_path, pattern):
    view = scene(0, 512)
    for frame in range(60):
        save(tmp_path / f"{pattern.format(frame)}.jpg", view[:, 3 * frame : 3 * frame + 256])
    held = held_out(tmp_path)
    assert 6 <= len(held) <= 10
    assert held == {pattern.format(frame) for frame in range(60 - len(held), 60)}
    assert "last frames" in training_splits(load_dataset(tmp_path), None, None, 0).description


def test_near_copies_that_cross_given_splits_are_reported(tmp_path, command, capsys, monkeypatch):
    pairs = {"a": "b", "x_jpg.rf.1": "x_jpg.rf.2", "walk_frame_1": "walk_frame_9", "1": "1"}
    for number, (trained, validated) in enumerate(pairs.items()):
        save(tmp_path / f"train/{trained}.jpg", scene(number))
        save(tmp_path / f"val/{validated}.jpg", scene(10 * number), scale=0.7)
    problems = command("check", tmp_path, "--json").json["problems"]
    expected = {"b": "near_copy", "x_jpg.rf.2": "near_copy", "walk_frame_9": "same_clip"}
    assert {each["file"]: each["kind"] for each in problems} == {
        str(tmp_path / f"val/{name}.jpg"): kind for name, kind in expected.items()
    }

    hashed, read = [], likeness.read_thumbnail
    monkeypatch.setattr(likeness, "read_thumbnail", lambda path: hashed.append(path) or read(path))
    dataset = load_dataset(tmp_path)
    assert not hashed
    assert len(training_splits(dataset, None, None, 0).validation) == 4
    assert len(hashed) == 8
    said = capsys.readouterr().err
    assert all(f"{name}.jpg" in said for name in expected)
