"""What the plan makes of drawn pictures whose labels an augmentation would falsify."""

import tomllib

import cv2
import numpy as np
import pytest
from drawn import draw
from labelling import write_voc

import multibox
from multibox.data.loading import load_dataset
from multibox.data.specimens import cut_specimens
from multibox.data.summary import DataSummary, _variance_explained
from multibox.runs.plan import plan_model, plan_schedule
from multibox.runs.probe import probe
from multibox.runs.rules import Hardware
from multibox.runs.settings import gather, resolve

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("kind", "turned_off", "turned_on"),
    [
        ("arrows", {"flip_x"}, set()),
        ("slots", {"flip_x", "mosaic_probability"}, set()),
        ("hues", {"hue", "mixup_probability"}, {"flip_y", "quarter_turn"}),
        ("upright", set(), set()),
        ("from above", set(), {"flip_y", "quarter_turn"}),
    ],
)
def test_augmentation_keeps_labels_true(tmp_path, kind, turned_off, turned_on):
    dataset = load_dataset(draw(tmp_path / "data", kind, 40 if kind == "slots" else 80))
    settings, data = resolve(gather(None, {"recipe.epochs": 200})), DataSummary.of(dataset.classes, dataset.samples)
    evidence = probe(dataset.samples, None, settings.recipe, 2)
    chosen = plan_schedule(plan_model(settings, data, Hardware(), evidence=evidence), 100).settings.recipe.augmentation
    usual = {"flip_x", "mosaic_probability", "mixup_probability", "hue"}
    in_use = {
        key for key in usual | {"flip_y", "quarter_turn"} if getattr(chosen.colour if key == "hue" else chosen, key)
    }
    assert in_use == usual - turned_off | turned_on


def test_a_run_prints_and_records_the_decision(tmp_path, capsys, without_export):
    multibox.train(draw(tmp_path / "data", "arrows", 16), tmp_path / "run", epochs=1, size=64, val_split="none")
    assert "No mirroring: 'left' and 'right' would pass for each other." in capsys.readouterr().err
    assert tomllib.loads((tmp_path / "run/config.toml").read_text())["recipe"]["augmentation"]["flip_x"] == 0


def test_specimens_hold_rare_classes_and_pass_over_damaged_pictures(tmp_path):
    samples = load_dataset(draw(tmp_path / "data", "slots", 120, side=96)).samples
    for sample in samples:
        sample.labels[:] = 0
    for sample in samples[:6]:
        sample.labels[0] = 1
    samples[0].path.write_bytes(b"")
    specimens = cut_specimens(samples, None, 1)
    assert len(specimens.labels) <= 400
    assert np.count_nonzero(specimens.labels) == 5
    assert specimens.pixels[:, 32, 32].min() >= 130  # each disc is in the middle of its square


def test_a_very_large_object_beside_a_small_one_is_cut_out_in_place(tmp_path):
    pixels = np.zeros((1500, 2000, 3), np.uint8)
    pixels[100:1400, 600:1900] = pixels[20:40, 20:40] = 255
    cv2.imwrite(str(tmp_path / "a.png"), pixels)
    write_voc(tmp_path / "a.xml", [("large", 600, 100, 1900, 1400), ("small", 20, 20, 40, 40)], (2000, 1500))
    squares = cut_specimens(load_dataset(tmp_path).samples, None, 1).pixels[..., 0] > 127
    assert len(squares) == 2
    for square in squares:  # the object is 1 / 1.3 of its square
        assert square[8:56, 8:56].all()
        assert square.sum() <= 50 * 50


def test_the_scatter_that_classes_explain():
    x = np.array([0.1, 0.3, 0.7, 0.9])  # 0.4 / 3 in all, and 0.04 / 2 within the classes
    explained = _variance_explained(np.c_[x, 0 * x], np.array([0, 0, 1, 1]))
    assert explained == pytest.approx(1 - 0.02 / (0.4 / 3), abs=0.01)
