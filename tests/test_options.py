"""Every option goes through the one pipeline: it trains, is saved, exports and predicts."""

import csv
from pathlib import Path

import numpy as np
import pytest
from conftest import FROM_SCRATCH, python
from PIL import Image

import multibox

OPTIONS = {
    "the original": {"preset": "ssd300"},
    "ssd512 with corners and focal loss": {
        "preset": "ssd512",
        "model.coding.kind": "corner",
        "recipe.loss.classes": "focal",
        "recipe.accumulate": 2,
    },
    "vgg19 with batch norm, some maps and the linear rule": {
        "preset": "ssd300",
        "model.network.backbone": "vgg19",
        "model.network.first_map_norm": "batch",
        "model.network.maps": [0, 2],
        "model.default_boxes.kind": "linear",
        "model.coding.kind": "corner_size",
    },
    "a timm backbone under the original's layers": {
        "preset": "ssd300",
        "model.network.backbone": "resnet18",
        "model.default_boxes.clip": "corners",
        "recipe.matching.kind": "aligned",
        "recipe.loss.boxes": "giou",
    },
    "no atrous layer": {"preset": "ssd300", "model.network.backbone": "vgg11", "model.network.atrous": False},
    "ssdlite": {"preset": "ssdlite320"},
    "mobile with the original's matching and loss": {
        "model.network.maps": [1, 3],
        "recipe.matching.kind": "overlap",
        "recipe.loss.classes": "softmax",
        "recipe.loss.boxes": "smooth_l1",
    },
}


@pytest.mark.parametrize("settings", OPTIONS.values(), ids=OPTIONS)
def test_an_option_trains_and_exports(few_shapes, tmp_path, settings, monkeypatch):
    monkeypatch.setattr("multibox.network.vgg._FULL_FC_WIDTH", 128)  # 120 M parameters would take a minute
    brief = {"recipe.iterations": 2, "recipe.batch": 2, "recipe.solver.rate": 1e-6}
    multibox.train(few_shapes, tmp_path, size=(96, 64), val_split="none", settings=FROM_SCRATCH | brief | settings)
    (row,) = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    assert 0 < float(row["loss"]) < np.inf
    pixels = np.random.default_rng(0).integers(0, 255, (3, 64, 96, 3), np.uint8)
    expected = multibox.load(tmp_path, engine="torch", device="cpu").engine.run(pixels)
    exported = multibox.load(tmp_path, engine="onnxruntime").engine.run(pixels)
    np.testing.assert_allclose(exported[0], expected[0], rtol=1e-2, atol=0.1)
    np.testing.assert_allclose(exported[1], expected[1], atol=2e-3)
    assert multibox.load(tmp_path).engine.run(pixels)[1].shape == expected[1].shape


def test_the_own_loop_example_learns_and_saves_a_model(few_shapes, tmp_path, command):
    done = python(Path(__file__).parents[1] / "examples/own_loop.py", few_shapes, tmp_path / "model", 40, check=True)
    losses = [float(line.split()[-1]) for line in done.out.splitlines()]
    assert np.mean(losses[-10:]) < np.mean(losses[:10])
    assert command("eval", tmp_path / "model", few_shapes, "--json").json["pictures"] == 3
    assert command("export", tmp_path / "model", "--out", tmp_path / "a.onnx").status == 0
    assert multibox.load(tmp_path / "a.onnx").classes == ("circle", "square", "star", "triangle")


@pytest.mark.parametrize("model", ["ssdlite320", "mobile", None])
def test_explain_draws_each_step(model, run, shapes, tmp_path, command):
    assert "default boxes" in command("explain", model or run, "--data", shapes, "--out", tmp_path).out
    drawn = {path.stem: np.asarray(Image.open(path)) for path in tmp_path.iterdir()}
    assert set(drawn) == {"default-boxes", "matches", "negatives", "augmented", "nms"}
    assert all(each.std() > 20 for each in drawn.values())


def test_explain_draws_default_boxes_without_data_or_weights(run, tmp_path, command):
    assert command("explain", run / "model.onnx", "--out", tmp_path, "--json").json["input_size"] == [128, 128]
    assert [path.name for path in tmp_path.iterdir()] == ["default-boxes.png"]
