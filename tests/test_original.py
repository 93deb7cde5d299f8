"""The original SSD's numbers: counts, default boxes, codings, matching, mining and solver."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from msgspec.structs import replace

import multibox
from multibox.geometry.boxes import iou
from multibox.geometry.default_boxes import default_boxes_cxcywh
from multibox.network.coding import BoxCoder
from multibox.network.layers import L2Norm
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.network.vgg import VGG
from multibox.runs.settings import gather, resolve
from multibox.spec import Coding
from multibox.training.losses import MultiBoxLoss, hard_negatives
from multibox.training.matching import labels_of, match_by_overlap
from multibox.training.recipe import RECIPES, Solver
from multibox.training.solver import build_optimisers, rate_factor
from multibox.training.targets import IGNORED, NOTHING, Targets

pytestmark = pytest.mark.quick

RECIPE_FOLDER = Path(__file__).parents[1] / "recipes"
COCO_SIZES = (21, 45, 99, 153, 207, 261, 315)


def shell(spec):
    """The layers without their weights, which is quicker."""
    with torch.device("meta"):
        return SSD(spec)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def priors(spec, **rule):
    spec = shell(replace(spec, default_boxes=replace(spec.default_boxes, **rule))).spec
    return default_boxes_cxcywh(spec).astype(float) / spec.input.width


@pytest.fixture(scope="module")
def ssd300():
    return SSD(preset("ssd300"))


@pytest.mark.parametrize(
    ("name", "classes", "boxes", "parameters"),
    [
        ("ssd300", 20, 8732, 26_285_486),
        ("ssd300", 80, 8732, 34_305_206),
        ("ssd300", 90, 8732, 35_641_826),
        ("ssd512", 20, 24564, 27_188_676),
        ("ssd512", 80, 24564, 36_038_196),
        ("ssdlite320", 90, 3234, 3_440_060),
    ],
)
def test_counts(name, classes, boxes, parameters):
    model = shell(preset(name, list(map(str, range(classes)))))
    assert (len(model.coder.priors_xyxy), count(model)) == (boxes, parameters)


@pytest.mark.parametrize(
    ("name", "sides", "boxes", "extras", "heads"),
    [
        ("ssd300", [38, 19, 10, 5, 3, 1], [5776, 2166, 600, 150, 36, 4], 2_459_520, 3_341_550),
        ("ssd512", [64, 32, 16, 8, 4, 2, 1], [16384, 6144, 1536, 384, 96, 16, 4], 3_016_960, 3_687_300),
    ],
)
def test_maps_and_parts(name, sides, boxes, extras, heads):
    model = shell(preset(name))
    assert [(each.rows, each.box_count) for each in model.spec.maps] == list(zip(sides, boxes, strict=True))
    assert (count(model.backbone), count(model.first_map_norm), count(model.extras)) == (20_483_904, 512, extras)
    assert count(model.box_predictors) + count(model.class_predictors) == heads


def test_explain_gives_the_same_counts(command):
    told = command("explain", "ssd300", "--json").json
    assert (told["default_boxes"], told["parameters"]) == (8732, 26_285_486)
    assert [each["predictor_channels"] for each in told["maps"]] == [100, 150, 150, 150, 100, 100]


def test_prior_values():
    boxes = priors(preset("ssd300"))
    expected = {
        0: (0.013333, 0.013333, 0.1, 0.1),
        1: (0.013333, 0.013333, 0.141421, 0.141421),
        2: (0.013333, 0.013333, 0.141421, 0.070711),
        4: (0.04, 0.013333, 0.1, 0.1),
        5776: (0.026667, 0.026667, 0.2, 0.2),
        8731: (0.5, 0.5, 0.622254, 1.244508),
    }
    np.testing.assert_allclose(boxes[list(expected)], list(expected.values()), atol=1e-6)
    np.testing.assert_allclose(boxes.sum(0), [4443.9467] * 2 + [1510.4293] * 2, atol=1e-3)
    clamped = priors(preset("ssd300"), clip="centre_size")
    np.testing.assert_allclose(clamped.sum(0), [4443.1467] * 2 + [1510.1480] * 2, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "rule", "changed"),
    [
        ("ssd300", {"clip": "corners"}, 2869),
        ("ssd300", {"clip": "centre_size"}, 134),
        ("ssd300", {"clip": "size"}, 20),
        ("ssd300", {"clip": "size", "sizes": COCO_SIZES}, 2),
        ("ssdlite320", {"clip": "size"}, 38),
    ],
)
def test_the_meanings_of_clip(name, rule, changed):
    difference = priors(preset(name), **rule) - priors(preset(name), **rule | {"clip": "none"})
    assert (np.abs(difference) > 1e-6).any(1).sum() == changed


def test_the_papers_linear_rule():
    maps = shell(resolve(gather(None, {"preset": "ssd300", "model.default_boxes.kind": "linear"})).spec).spec.maps
    assert [each.shapes_wh[0][0] / 300 for each in maps] == pytest.approx([0.2, 0.34, 0.48, 0.62, 0.76, 0.9])
    assert maps[-1].shapes_wh[1][0] / 300 == pytest.approx((0.9 * 1.04) ** 0.5)
    assert maps[0].step_xy == pytest.approx((300 / 38, 300 / 38))


def test_the_encode_example(ssd300):
    box = torch.tensor([60.0, 40, 220, 260])
    overlaps = iou(ssd300.coder.priors_xyxy, box)
    assert (overlaps.argmax(), (overlaps >= 0.5).sum()) == (8708, 13)
    assert overlaps.max().item() == pytest.approx(0.7331, abs=1e-4)
    assert ssd300.coder.priors_cxcywh[8708].tolist() == [150, 150, 213, 213]
    assert ssd300.coder.encode(box)[8708].tolist() == pytest.approx([-0.46948, 0, -1.43059, 0.16168], abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("centre_size", [1.25, 2.5, 10 * np.log(1.25), 0]),
        ("corner", [0, 0.5, 0.5, 0.5]),
        ("corner_size", [0, 2.5, 2.5, 2.5]),
    ],
)
def test_codings(kind, expected):
    coder = BoxCoder(torch.tensor([[50.0, 30, 40, 20]]), Coding(kind, (0.1,) * 4), (200, 100))
    box = torch.tensor([[30.0, 25, 80, 45]])
    assert coder.encode(box)[0].tolist() == pytest.approx(expected, abs=1e-5)
    torch.testing.assert_close(coder.decode(coder.encode(box)), box)


def test_objects_that_share_a_best_prior_are_both_trained():
    overlaps = torch.tensor([[0.45, 0.30, 0.0], [0.40, 0.10, 0.35]])
    assert match_by_overlap(torch.stack([overlaps, overlaps.flip(0)])).tolist() == [[0, NOTHING, 1], [1, NOTHING, 0]]


def test_the_worked_example():
    objects = torch.tensor([[10.0, 10, 100, 100], [20, 190, 120, 290], [190, 90, 290, 290]])
    boxes = torch.tensor([[0.0, 0, 100, 100], [200, 0, 300, 100], [0, 200, 100, 300], [200, 200, 300, 300]])
    overlaps = iou(objects[:, None], boxes)
    assert overlaps.amax(0).tolist() == pytest.approx([0.81, 0.0309, 0.5625, 0.3699], abs=1e-4)
    assert overlaps.argmax(0).tolist() == [0, 2, 1, 2]
    labels = labels_of(match_by_overlap(overlaps[None]), Targets(objects[None], torch.tensor([[0, 1, 2]])), boxes)
    assert (labels + 1).tolist() == [[1, 0, 2, 3]]


def one_pair_at_a_time(overlaps):
    owners, free = np.full(overlaps.shape[1], NOTHING), overlaps.copy()
    while free.max() > 1e-6:
        box, winner = np.unravel_index(free.T.argmax(), free.T.shape)
        owners[box] = winner
        free[winner], free[:, box] = 0, 0
    return np.where((owners == NOTHING) & (overlaps.max(0) >= 0.5), overlaps.argmax(0), owners).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_batched_matching_equals_the_greedy_loop_even_with_ties(seed):
    rng = np.random.default_rng(seed)
    overlaps = (rng.integers(0, 8, (40, 7, 9)) * (rng.random((40, 7, 9)) < 0.5) / 10).astype("f")
    assert match_by_overlap(torch.from_numpy(overlaps)).tolist() == list(map(one_pair_at_a_time, overlaps))


@pytest.mark.parametrize("name", ["ssd300", "mobile"])
def test_annotation_order_changes_nothing_and_no_object_is_lost(name, ssd300):
    model, recipe = ssd300 if name == "ssd300" else SSD(preset(name)), RECIPES[name]
    boxes = np.array([[100, 100, 104, 104]] * 2 * (name == "ssd300") + [[9, 9, 12, 13], [50, 60, 250, 200]])
    labels = np.arange(len(boxes))
    outputs = [torch.randn(1, len(model.coder.priors_xyxy), width) / 10 for width in (4, model.spec.logit_count)]
    criterion = MultiBoxLoss(model, recipe.matching, recipe.loss)
    forwards, backwards = Targets.pad([boxes], [labels]), Targets.pad([boxes[::-1]], [labels[::-1]])
    assert criterion(*outputs, forwards) == criterion(*outputs, backwards)
    assert set(criterion.match(*outputs, forwards).flatten().tolist()) == {NOTHING, *labels}


def test_mining_is_for_each_picture():
    errors = torch.tensor([[9.0, 1, 5, 4, 3, 8], [7, 7, 7, 7, 7, 9]])
    labels = torch.tensor([[0, NOTHING, NOTHING, NOTHING, NOTHING, IGNORED], [NOTHING] * 6])
    assert hard_negatives(errors, labels).nonzero().tolist() == [[0, 2], [0, 3], [0, 4]]
    assert hard_negatives(errors, labels, at_least=1)[1].tolist() == [False] * 5 + [True]


@pytest.mark.parametrize(("name", "teaches"), [("ssd300", False), ("mobile", True)])
def test_empty_pictures_teach_only_the_default_model_and_crowds_teach_neither(name, teaches, ssd300):
    model, recipe = ssd300 if name == "ssd300" else SSD(preset(name)), RECIPES[name]
    outputs = [torch.zeros(1, len(model.coder.priors_xyxy), width) for width in (4, model.spec.logit_count)]
    criterion = MultiBoxLoss(model, recipe.matching, recipe.loss)
    assert (criterion(*outputs, Targets.pad([[]], [[]])).total > 0) == teaches
    assert criterion(*outputs, Targets.pad([[[-500, -500, 900, 900]]], [[IGNORED]])).total == 0


def test_l2_norm_starts_at_twenty_and_survives_half_precision():
    lengths = L2Norm(512)(torch.full((1, 512, 2, 2), 3000.0, dtype=torch.float16)).norm(dim=1)
    torch.testing.assert_close(lengths, torch.full((1, 2, 2), 20.0))


def test_fc6_and_fc7_are_subsampled_from_the_classifier():
    classifier, backbone = timm.create_model("vgg11"), VGG("vgg11", atrous=True)
    backbone.copy_classifier(classifier)
    fc6, fc7 = backbone.fc[1], backbone.fc[3]
    assert (fc6.dilation, fc6.weight.shape, fc7.weight.shape) == ((6, 6), (1024, 512, 3, 3), (1024, 1024, 1, 1))
    assert fc6.weight[5, 7, 1, 2] == classifier.pre_logits.fc1.weight[20, 7, 3, 6]
    assert fc7.weight[5, 7] == classifier.pre_logits.fc2.weight[20, 28]
    assert torch.equal(backbone.to_conv4[0][0].weight, classifier.features[0].weight)


def test_new_layers_start_as_caffes_xavier(ssd300):
    weight = ssd300.extras[0][2].weight
    assert weight.abs().max().item() == pytest.approx((3 / (256 * 9)) ** 0.5, rel=1e-3)


def test_the_solver(ssd300):
    (optimiser,) = build_optimisers(ssd300, Solver(), bfloat16=False)
    rules = {
        id(each): (group["lr"], group["weight_decay"]) for group in optimiser.param_groups for each in group["params"]
    }
    for name, parameter in ssd300.named_parameters():
        assert rules[id(parameter)] == ((2e-3, 0) if name.endswith("bias") else (1e-3, 5e-4))
    recipe = resolve(gather(RECIPE_FOLDER / "voc.toml", {})).recipe
    assert (recipe.iterations, recipe.batch * recipe.accumulate, optimiser.defaults["momentum"]) == (120_000, 32, 0.9)
    steps = (0, 79_999, 80_000, 99_999, 100_000)
    assert [rate_factor(recipe.solver, step / 120_000) for step in steps] == pytest.approx([1, 1, 0.1, 0.1, 0.01])


@pytest.mark.parametrize(
    ("name", "boxes"),
    [
        ("voc", 8732),
        ("voc-no-crop", 8732),
        ("voc-no-expand", 8732),
        ("voc-fewer-ratios", 7760),
        ("voc-fewer-maps", 8542),
        ("voc-no-atrous", 8732),
        ("common-augmentation", 8732),
    ],
)
def test_the_recipes_build(name, boxes):
    with torch.device("meta"):
        assert multibox.explain(config=RECIPE_FOLDER / f"{name}.toml").default_boxes == boxes
