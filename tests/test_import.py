"""Other projects' checkpoints, with torchvision's own modules on random weights as the reference."""

import argparse
import hashlib
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.models import detection, mobilenet_v3_large
from torchvision.ops import sigmoid_focal_loss

import multibox
from multibox.errors import ModelError, UsageError
from multibox.exchange.foreign_checkpoints import convert
from multibox.geometry.boxes import iou
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.training.losses import MultiBoxLoss, focal_loss
from multibox.training.recipe import Loss
from multibox.training.targets import Targets
from multibox.workflows import models

UNUSED_COCO_IDS = [12, 26, 29, 30, 45, 66, 68, 69, 71, 83]


def picture(side):
    return np.random.default_rng(0).integers(0, 255, (side // 10, side // 10, 3), np.uint8).repeat(10, 0).repeat(10, 1)


def tensor(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255


@torch.no_grad()
def torchvision_model(builder, classes=91):
    """Random weights, with settled norms and few high scores, as a trained model has."""
    torch.manual_seed(0)
    model = builder(weights=None, weights_backbone=None, num_classes=classes)
    side = model.transform.fixed_size[0]
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    pixels = torch.stack([tensor(picture(side)), *torch.rand(3, 3, side, side)])
    maps = list(model.train().backbone(model.transform.normalize(pixels)).values())
    for head, spread in ((model.head.classification_head, 2), (model.head.regression_head, 0.5)):
        for layers, features in zip(head.module_list, maps, strict=True):
            last = layers[-1] if isinstance(layers, torch.nn.Sequential) else layers
            last.weight *= spread / layers(features).std()
            if spread == 2:
                last.bias.view(-1, classes)[:, 0] += 10
                last.bias.view(-1, classes)[:, UNUSED_COCO_IDS if classes == 91 else []] -= 3
    return model.eval()


@pytest.fixture(scope="module")
def vgg():
    return torchvision_model(detection.ssd300_vgg16, 21)


@pytest.mark.parametrize("builder", [detection.ssd300_vgg16, detection.ssdlite320_mobilenet_v3_large])
def test_torchvisions_detections_are_reproduced(builder, tmp_path, command):
    reference = torchvision_model(builder)
    torch.save({"model": reference.state_dict()}, tmp_path / "a.pth")
    assert "assuming COCO's class names" in command("import", tmp_path / "a.pth", "--out", tmp_path / "model").err
    pixels = picture(reference.transform.fixed_size[0])
    with torch.no_grad():
        (expected,) = reference([tensor(pixels)])
    real = ~np.isin(expected["labels"], UNUSED_COCO_IDS) & (iou(expected["boxes"], expected["boxes"]) > 0).numpy()
    boxes, scores, ids = (expected[key].numpy()[real] for key in ("boxes", "scores", "labels"))
    assert len(boxes) > 100

    detector = multibox.load(tmp_path / "model", engine="torch", device="cpu")
    found = detector(pixels, threshold=reference.score_thresh)
    found_ids = np.array(detector.spec.category_ids)[found.labels]
    # Scores a hair apart may swap places, so each is looked for among all.
    same = (np.abs(boxes[:, None] - found.xyxy).max(2) < 0.1) & (np.abs(scores[:, None] - found.scores) < 1e-3)
    assert (same & (ids[:, None] == found_ids)).any(1).all()
    np.testing.assert_allclose(found.scores[: len(scores)], scores, atol=1e-3)
    names = detection.SSD300_VGG16_Weights.COCO_V1.meta["categories"]
    assert found.names.tolist() == [names[each] for each in found_ids]


def test_the_loss_agrees_with_torchvisions(vgg):
    pixels = np.stack([picture(300), picture(300)[::-1]])
    boxes, labels = [[[60.0, 40, 220, 260], [5, 9, 40, 33]], [[150.0, 100, 290, 180]]], [[3, 19], [0]]
    theirs = [{"boxes": torch.tensor(b), "labels": torch.tensor(c) + 1} for b, c in zip(boxes, labels, strict=True)]
    model = convert(renamed(vgg, {"backbone.scale_weight": "backbone.l2.weight"}), "a.pth")
    with torch.no_grad():
        expected = vgg.train()(list(map(tensor, pixels)), theirs)
        losses = MultiBoxLoss(model)(*model(torch.from_numpy(pixels).permute(0, 3, 1, 2)), Targets.pad(boxes, labels))
    assert losses.classes.item() == pytest.approx(expected["classification"].item(), rel=1e-4)
    assert losses.boxes.item() == pytest.approx(expected["bbox_regression"].item(), rel=1e-4)


@pytest.mark.parametrize(("classes", "gamma"), [(3, 2), (6000, 1.5)])
def test_focal_loss_and_its_gradient_agree_with_torchvisions(classes, gamma):
    logits = (3 * torch.randn(2, 50, classes)).requires_grad_()
    positives = torch.tensor([0, 1]), torch.tensor([4, 9]), torch.tensor([2, 0])
    counted = (torch.arange(50) < 40).expand(2, -1)
    aims = torch.zeros_like(logits).index_put_(positives, torch.ones(2))
    expected = sigmoid_focal_loss(logits, aims, gamma=gamma)[counted].sum()
    ours = focal_loss(logits, positives, None, counted, Loss("focal", focal_gamma=gamma))
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(expected, logits))


def renamed(model, patterns):
    state = model.state_dict()
    for old, new in patterns.items():
        state = {re.sub(old, new, key): value for key, value in state.items()}
    return state


def port_keys(vgg, norm, extras, boxes, classes):
    return {
        r"backbone.features": vgg,
        r"backbone.extra.0.7.(\d)": lambda match: f"{vgg}.{30 + int(match[1])}",
        r"backbone.extra.0.(\d)": lambda match: f"{vgg}.{23 + int(match[1])}",
        r"backbone.extra\.(\d).(\d)": lambda match: f"{extras}.{2 * int(match[1]) - 2 + int(match[2]) // 2}",
        r"backbone.scale_weight": f"{norm}.weight",
        r"head.regression_head.module_list": boxes,
        r"head.classification_head.module_list": classes,
    }


AMDEGROOT = port_keys("vgg", "L2Norm", "extras", "loc", "conf")
LUFFICC = port_keys(
    "backbone.vgg",
    "backbone.l2_norm",
    "backbone.extras",
    "box_head.predictor.reg_headers",
    "box_head.predictor.cls_headers",
)


@pytest.mark.parametrize("keys", [AMDEGROOT, LUFFICC])
def test_the_vgg_ports_are_pure_renamings(vgg, keys):
    model = convert(dict(sorted(renamed(vgg, keys).items())), "a.pth")
    pixels = picture(300)
    with torch.no_grad():
        expected = vgg.head(list(vgg.backbone(vgg.transform.normalize(tensor(pixels))[None]).values()))
        offsets, logits = model(torch.from_numpy(pixels[None]).permute(0, 3, 1, 2))
    torch.testing.assert_close(
        (offsets, logits), (expected["bbox_regression"], expected["cls_logits"]), atol=1e-3, rtol=0
    )
    assert (model.spec.classes[0], model.spec.default_boxes.clip) == ("aeroplane", "centre_size")
    assert model.spec.default_boxes.sizes[0] == 30


@pytest.mark.parametrize(("keys", "first_size"), [(AMDEGROOT, 21), (LUFFICC, 30)])
def test_with_other_classes_than_vocs_amdegroot_has_cocos_box_sizes(vgg, keys, first_size):
    state = {
        key: each[: len(each) // 7] if "classification_head" in key else each for key, each in vgg.state_dict().items()
    }
    source = SimpleNamespace(state_dict=lambda: state)
    assert convert(renamed(source, keys), "a.pth", ["cat", "dog"]).spec.default_boxes.sizes[0] == first_size


def test_lufficcs_ssd512_with_cocos_classes():
    source = SSD(preset("ssd512", list(map(str, range(80)))))
    keys = {
        r"backbone\.to_conv4": "backbone.vgg.0",
        r"backbone\.conv5": "backbone.vgg.1",
        r"backbone\.fc": "backbone.vgg.2",
        "first_map_norm": "backbone.l2_norm",
        "^extras": "backbone.extras",
        r"box_predictors.layers.(\d).0": r"box_head.predictor.reg_headers.\1",
        r"class_predictors.layers.(\d).0": r"box_head.predictor.cls_headers.\1",
    }
    model = convert(renamed(source, keys), "a.pth")
    assert (model.spec.preset, model.spec.classes[11], model.spec.default_boxes.sizes[0]) == (
        "ssd512",
        "stop sign",
        20.48,
    )
    torch.testing.assert_close(model.state_dict(), source.state_dict())


def test_a_fine_tuned_ssdlite_has_a_wide_tail_and_needs_its_class_names(monkeypatch):
    monkeypatch.setattr(
        "torchvision.models.detection.ssdlite.mobilenet_v3_large",
        lambda **options: mobilenet_v3_large(**options | {"reduced_tail": False}),
    )
    state = torchvision_model(detection.ssdlite320_mobilenet_v3_large, 3).state_dict()
    with pytest.raises(UsageError, match=r"2 classes.*--classes"):
        convert(state, "a.pth")
    spec = convert(state, "a.pth", ["__background__", "cat", "dog"]).spec
    assert (spec.classes, spec.maps[1].channels) == (("cat", "dog"), 960)


@pytest.mark.parametrize(
    ("content", "cause"), [({"args": argparse.Namespace()}, "Python objects"), ({"w": torch.ones(1)}, "not an SSD")]
)
def test_other_files_are_refused(tmp_path, content, cause):
    torch.save(content, tmp_path / "a.pth")
    with pytest.raises(ModelError, match=cause):
        multibox.import_checkpoint(tmp_path / "a.pth", tmp_path / "out")


def test_a_ready_model_is_hash_checked_and_downloaded_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    file = tmp_path / "lite-00000000.pth"
    torch.save(torchvision_model(detection.ssdlite320_mobilenet_v3_large).state_dict(), file)
    monkeypatch.setitem(models.READY_MODELS, "ssdlite320-coco", file.as_uri())
    with pytest.raises(ModelError, match="hash"):
        multibox.load("ssdlite320-coco")
    file = file.rename(tmp_path / f"lite-{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}.pth")
    monkeypatch.setitem(models.READY_MODELS, "ssdlite320-coco", file.as_uri())
    assert len(multibox.load("ssdlite320-coco").classes) == 80
    file.unlink()
    assert len(multibox.load("ssdlite320-coco").classes) == 80


def test_the_ready_models_are_torchvisions_files():
    weights = detection.SSD300_VGG16_Weights.COCO_V1, detection.SSDLite320_MobileNet_V3_Large_Weights.COCO_V1
    assert [models.READY_MODELS[name] for name in ("ssd300-coco", "ssdlite320-coco")] == [each.url for each in weights]
