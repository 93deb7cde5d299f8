import numpy as np
import pytest
from conftest import FROM_SCRATCH
from labelling import write_picture, write_voc
from msgspec.structs import replace

import multibox
from multibox.data.loading import load_dataset
from multibox.data.pictures import read_picture
from multibox.data.summary import DataSummary
from multibox.geometry.boxes import area, from_centres, iou
from multibox.inference.selection import Selected
from multibox.inference.tiling import merge, tile_grid
from multibox.runs.plan import plan_model
from multibox.runs.rules import Hardware
from multibox.runs.settings import resolve
from multibox.training.input.batches import Batches
from multibox.training.recipe import RECIPES


@pytest.mark.parametrize("size", [(50, 50), (100, 100), (101, 640), (999, 181)])
def test_tiles_cover_the_picture_and_overlap(size):
    grid = tile_grid(size, (100, 100))
    assert (*grid[0, 0, :2], *grid[-1, -1, 2:]) == (0, 0, *size)
    assert (grid[0, :-1, 2] - grid[0, 1:, 0] >= 20).all()
    assert (grid[:-1, 0, 3] - grid[1:, 0, 1] >= 20).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_perfect_detector_finds_each_object_once_whatever_seams_cut_it(seed):
    rng, grid = np.random.default_rng(seed), tile_grid((900, 700), (200, 200))
    objects = np.empty((0, 4))
    for _ in range(150):
        box = from_centres(rng.uniform(0, (900, 700)), np.exp(rng.uniform(2.3, 5.8)) * rng.uniform(0.7, 1, 2))
        box = box.clip(0, (900, 700) * 2)
        objects = objects if iou(objects, box).any() else np.vstack([objects, box])
    found = []
    for tile in grid.reshape(-1, 4):
        seen = objects.clip(np.tile(tile[:2], 2), np.tile(tile[2:], 2))
        seen = seen[area(seen) > 0]
        found.append(Selected(seen, rng.random(len(seen)), np.zeros(len(seen), int), 1, False))
    merged = merge(grid, found, agnostic=False)
    assert len(merged.scores) == len(objects) > 20
    assert iou(objects[:, None], merged.boxes_xyxy).max(1).min() > 0.99
    assert (np.diff(merged.scores) <= 0).all()


def test_tiles_find_what_shrinking_loses(run, detector, shapes, tmp_path, command):
    samples = load_dataset(shapes).splits["test"][:36]
    rows = [np.hstack([read_picture(each.path).pixels for each in samples[at : at + 6]]) for at in range(0, 36, 6)]
    truth = np.vstack([each.boxes_xyxy + (128 * (at % 6), 128 * (at // 6)) * 2 for at, each in enumerate(samples)])

    def recall(found):
        return (iou(truth[:, None], found.xyxy).max(1, initial=0) > 0.5).mean()

    tiled = detector(np.vstack(rows), tile=True, max_detections=12, agnostic_nms=True)
    assert recall(tiled) > 0.6 > 3 * recall(detector(np.vstack(rows)))
    assert 12 < len(tiled) < 1.3 * len(truth)
    tiled.draw().save(tmp_path / "large.jpg")
    assert "--tile" in command("predict", run, tmp_path / "large.jpg").err
    assert "--tile" not in command("predict", run, tmp_path / "large.jpg", "--tile").err
    assert "--tile" not in command("predict", run, samples[0].path).err


def input_and_crop(samples):
    settings = plan_model(resolve({"recipe": {"minutes": 5}}), DataSummary.of(["dot"], samples), Hardware()).settings
    return settings.spec.input, settings.recipe.augmentation.crop


def specks(folder, size, side):
    for number in range(3):
        objects = [("speck", x, 100 * number, x + side, 100 * number + side) for x in (10, 200)]
        write_voc(write_picture(folder / f"{number}.jpg", size).with_suffix(".xml"), objects, size)
    return load_dataset(folder).samples


@pytest.mark.parametrize(
    ("size", "side", "expected"),
    [
        ((800, 600), 200, ((416, 320), False, False)),
        ((1200, 900), 21, ((928, 672), True, False)),
        ((3000, 2000), 24, ((1024, 1024), True, True)),
    ],
)
def test_the_input_follows_the_objects(tmp_path, size, side, expected):
    target, crop = input_and_crop(specks(tmp_path, size, side))
    assert (target.size_wh, crop is not None, target.tiled) == expected


def test_crops_show_objects_at_the_scale_of_the_tiles(tmp_path):
    samples, recipe = specks(tmp_path, (3000, 2000), 24), RECIPES["mobile"]
    target, crop = input_and_crop(samples)[0], (352, 320)
    batch = Batches(
        samples, target, replace(recipe, augmentation=replace(recipe.augmentation, crop=crop, focus=1, zoom=(1, 1)))
    ).batch(0)
    assert batch.pixels.shape[1:3] == crop[::-1]
    assert area(batch.targets.boxes_xyxy[batch.targets.labels >= 0]).median().sqrt() == pytest.approx(16, rel=0.1)


def test_a_model_trained_on_crops_tiles_by_default(tmp_path):
    specks(tmp_path / "data", (3000, 2000), 24)
    detector = multibox.train(tmp_path / "data", tmp_path / "run", epochs=1, val_split="none", settings=FROM_SCRATCH)
    found = detector(tmp_path / "data/0.jpg", threshold=0, max_detections=2)
    assert len(found) > 2
    assert len(detector(tmp_path / "data/0.jpg", threshold=0, max_detections=2, tile=False)) == 2
