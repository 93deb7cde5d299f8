"""`medium`, `large` and `auto`. Nothing is downloaded."""

import re

import cv2
import numpy as np
import onnx
import pytest
import timm
import torch
from conftest import weights
from msgspec.structs import replace
from test_plan import GPU, TWO_CORES, summary

import multibox
from multibox.errors import UsageError
from multibox.inference.loading import PACKAGED_FOLDER
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.runs.plan import plan_model
from multibox.runs.rules import Hardware
from multibox.runs.settings import gather, resolve
from multibox.runs.start import build_model, build_trainer

SMALL_SECOND = {"model.network.second_backbone": "tf_mobilenetv3_small_minimal_100"}


def plan(given, hardware=TWO_CORES, start=None, pictures=400):
    return plan_model(resolve(gather(None, given), start), summary(pictures), hardware, start)


@pytest.fixture
def downloads(monkeypatch):
    """In place of ImageNet's weights, random ones whose first filter is marked."""
    create, asked = timm.create_model, []

    def marked(name, pretrained=False, **options):
        model = create(name, **options)
        if pretrained:
            asked.append(name)
            next(model.parameters()).data[0] = 0.125
        return model

    monkeypatch.setattr(timm, "create_model", marked)
    return asked


@pytest.mark.quick
@pytest.mark.parametrize(
    ("budget", "hardware", "expected"),
    [
        ({}, TWO_CORES, "mobile"),
        ({"recipe.minutes": 5}, TWO_CORES, "mobile"),
        ({"recipe.minutes": 60}, TWO_CORES, "medium"),
        ({"recipe.minutes": 60}, Hardware(bfloat16=False), "mobile"),
        ({"recipe.minutes": 480}, TWO_CORES, "large"),
        ({"recipe.minutes": 30}, GPU, "large"),
        ({}, GPU, "medium"),
    ],
)
def test_auto_picks_what_the_default_only_mentions(budget, hardware, expected):
    picked, default = plan({"preset": "auto", **budget}, hardware), plan(budget, hardware)
    assert picked.settings[:2] == plan({"preset": expected, **budget}, hardware).settings[:2]
    assert (default.settings.spec.preset, default.larger_size or "mobile") == ("mobile", expected)
    assert picked.larger_size is plan({"preset": "mobile", **budget}, hardware).larger_size is None


@pytest.mark.quick
def test_many_pictures_keep_a_small_model_gaining():
    sizes = [plan({"preset": "auto", "recipe.minutes": 480}, pictures=each) for each in (400, 4000, 40_000)]
    assert [each.settings.spec.preset for each in sizes] == ["large", "medium", "mobile"]


@pytest.mark.quick
def test_a_dearer_model_gets_fewer_pixels_only_against_a_deadline():
    def widths(budget):
        return [plan({"preset": name, **budget}).settings.spec.input.width for name in ("mobile", "medium")]

    assert widths({"recipe.minutes": 60}) == [widths({"recipe.minutes": each})[0] for each in (60, 12)]
    assert len(set(widths({"recipe.minutes": 60}))) == 2
    assert len(set(widths({"recipe.epochs": 300}))) == 1


@pytest.mark.quick
def test_auto_keeps_the_size_of_the_model_that_it_starts_from():
    start = plan({}).settings.spec
    going_on = plan({"preset": "auto", "recipe.minutes": 480}, start=start)
    assert (going_on.settings.spec.network, going_on.larger_size) == (start.network, None)


@pytest.mark.quick
def test_a_mistyped_model_is_offered_auto_too():
    with pytest.raises(UsageError, match=r"'atuo'.* mobile, medium, large, .*auto"):
        plan({"preset": "atuo"})


@pytest.mark.quick
def test_a_second_backbone_needs_a_neck():
    with pytest.raises(UsageError, match="neck_channels"):
        plan({"preset": "medium", "model.network.neck_channels": 0})


@pytest.mark.quick
@pytest.mark.parametrize(
    ("given", "is_spared"),
    [({}, True), ({"recipe.pretrained": "imagenet"}, False), ({"model.network.neck_channels": 64}, False)],
)
def test_only_a_learned_neck_is_spared(given, is_spared):
    assert (plan(given).settings.recipe.solver.neck_rate < 1) == is_spared


def test_maps_of_odd_sizes_are_joined():
    spec = preset("medium", size_wh=(100, 70))
    model = SSD(replace(spec, network=replace(spec.network, second_backbone="convnext_atto")))
    assert model(torch.zeros(2, 3, 70, 100))[0].shape == (2, sum(each.box_count for each in model.spec.maps), 4)


def test_each_backbone_gets_the_pixels_that_its_weights_expect(downloads):
    model, seen = build_model(plan({"preset": "medium", **SMALL_SECOND}).settings, None), []
    model.second.layers.register_forward_pre_hook(lambda _, pictures: seen.append(pictures[0]))
    pictures = 255 * torch.rand(2, 3, 64, 64)
    model.second(model.normalise(pictures))
    torch.testing.assert_close(seen[0], pictures / 127.5 - 1)


@pytest.mark.parametrize(("name", "learns"), [("medium", False), ("large", True)])
def test_only_large_trains_its_second_backbone(downloads, name, learns):
    settings = plan({"preset": name, **SMALL_SECOND}).settings
    live = build_trainer(build_model(settings, None), settings.recipe, torch.device("cpu"))._live
    assert any(each.requires_grad for each in live.second.layers.parameters()) == learns
    assert all(each.requires_grad for each in live.second.bridges.parameters())


def test_medium_starts_from_both_sources_exports_plainly_and_trains_on(few_shapes, tmp_path, downloads, command):
    first, second = tmp_path / "first", tmp_path / "second"
    detector = multibox.train(few_shapes, first, model="medium", epochs=1, size=96, val_split="none", device="cpu")
    stem = "second.layers.conv_stem.weight"
    assert weights(first)[stem][0].mean() == pytest.approx(0.125, rel=0.01)
    ready = weights(PACKAGED_FOLDER)["backbone.conv_stem.weight"]
    torch.testing.assert_close(weights(first)["backbone.conv_stem.weight"], ready, rtol=0.01, atol=1e-3)

    assert not {"Shape", "Gather", "Pad"} & {node.op_type for node in onnx.load(first / "model.onnx").graph.node}
    pixels = np.random.default_rng(0).integers(256, size=(1, 96, 96, 3), dtype=np.uint8)
    network = cv2.dnn.readNetFromONNX(str(first / "model.onnx"))
    network.setInput(pixels.transpose(0, 3, 1, 2).astype(np.float32))
    in_float32 = multibox.load(first, engine="torch", device="cpu").engine
    np.testing.assert_allclose(network.forward("boxes"), in_float32.run(pixels)[0], atol=0.1)

    done = command("train", few_shapes, "--out", second, "--from", first, "--model", "auto", "--epochs", 1)
    assert re.search(
        r"medium on mobilenetv4\S* and tf_efficientnetv2_s.*\n.*predict in about \d+ ms a picture", done.err
    )
    assert downloads == [detector.spec.network.second_backbone]
    torch.testing.assert_close(weights(second)[stem], weights(first)[stem], rtol=0.01, atol=1e-3)
