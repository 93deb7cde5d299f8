import numpy as np
import pytest
import torch
from torchvision import ops

from multibox.geometry import boxes
from multibox.geometry.fitting import first_useful_map, fit_shapes
from multibox.geometry.nms import suppress
from multibox.geometry.placement import place
from multibox.geometry.voting import vote
from multibox.spec import Input

pytestmark = pytest.mark.quick


def random_boxes(rng, count):
    return boxes.xywh_to_xyxy(np.hstack([rng.uniform(0, 100, (count, 2)), rng.uniform(1, 60, (count, 2))])).astype("f")


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_overlaps_agree_with_torchvision_on_arrays_and_tensors(convert):
    rng = np.random.default_rng(0)
    a, b = random_boxes(rng, 30), random_boxes(rng, 20)
    for ours, theirs in ((boxes.iou, ops.box_iou), (boxes.generalised_iou, ops.generalized_box_iou)):
        expected = theirs(torch.from_numpy(a), torch.from_numpy(b))
        np.testing.assert_allclose(ours(convert(a)[:, None], convert(b)), expected, atol=1e-6)


def test_conversions_agree_with_torchvision():
    corners = torch.from_numpy(random_boxes(np.random.default_rng(1), 10))
    for form in ("cxcywh", "xywh"):
        converted = getattr(boxes, f"xyxy_to_{form}")(corners)
        torch.testing.assert_close(converted, ops.box_convert(corners, "xyxy", form))
        torch.testing.assert_close(getattr(boxes, f"{form}_to_xyxy")(converted), corners)


def test_empty_boxes_overlap_by_zero():
    assert boxes.iou(np.zeros(4), np.zeros(4)) == 0


@pytest.mark.parametrize("seed", range(10))
def test_nms_agrees_with_torchvision(seed):
    rng = np.random.default_rng(seed)
    corners, scores = random_boxes(rng, 200), rng.random((200, 3), "f")
    kept = suppress(corners, scores, threshold=0.3, iou=0.45, top_k=400, limit=1000)
    rows, labels = np.nonzero(scores > 0.3)
    expected = ops.batched_nms(*map(torch.from_numpy, (corners[rows], scores[rows, labels], labels)), 0.45).numpy()
    assert (kept.rows.tolist(), kept.labels.tolist()) == (rows[expected].tolist(), labels[expected].tolist())
    assert not kept.capped
    for limit in (1, 5, 20):  # these stop at the best few candidates
        first = suppress(corners, scores, threshold=0.3, iou=0.45, top_k=400, limit=limit)
        assert (first.rows.tolist(), first.capped) == (rows[expected][:limit].tolist(), True)


@pytest.mark.parametrize("limits", [{"top_k": 2, "limit": 9}, {"top_k": 9, "limit": 2}])
def test_nms_says_when_a_limit_bites(limits):
    apart = np.array([[10.0 * i, 0, 10 * i + 5, 5] for i in range(4)])
    kept = suppress(apart, np.array([[0.6], [0.9], [0.7], [0.8]]), threshold=0.5, iou=0.5, **limits)
    assert (kept.rows.tolist(), kept.capped) == ([1, 3], True)


def voted(corners, scores, above=0.1):
    kept = suppress(corners, scores, threshold=0.01, iou=0.6, top_k=1000, limit=1000)
    return kept, vote(corners, scores, kept, above=above, iou=0.6)


def test_voting_by_worked_numbers():
    corners = np.array([[0, 0, 100, 100], [0, 0, 80, 100], [0, 0, 100, 90], [0, 0, 100, 70]], "f")
    scores = np.array([[0.9, 0], [0.5, 0], [0.09, 0], [0, 0.8]], "f")  # the last two are too weak, and of another class
    own, other = (1 - 0.6) * 0.8**2, (0.8 - 0.6) * 0.4**2
    right = (100 * own + 80 * other) / (own + other)
    np.testing.assert_allclose(voted(corners, scores)[1], [[0, 0, right, 100], [0, 0, 100, 70]], atol=0.01)
    assert voted(corners, scores, above=1)[1].tolist() == corners[[0, 3]].tolist()


def test_voting_brings_boxes_nearer_to_their_objects_however_many():
    rng = np.random.default_rng(0)
    objects = 100.0 * np.tile(np.mgrid[:20, :20].reshape(2, -1).T, 2) + (0, 0, 60, 60)
    guesses = (objects.repeat(10, 0) + rng.normal(0, 1.5, (4000, 4))).astype("f")
    kept, moved = voted(guesses, np.eye(5, dtype="f")[np.arange(4000) // 10 % 5] * rng.uniform(0.5, 0.9, (4000, 1)))
    before, after = (np.abs(each - objects[kept.rows // 10]).mean(1) for each in (guesses[kept.rows], moved))
    assert len(moved) == 400
    assert after[:20].mean() < 0.6 * before.mean() > after[-20:].mean()


@pytest.mark.parametrize(
    ("stretch", "expected"), [(0, (0, 0, 320, 320)), (1, (0, 70, 320, 180)), (1.5, (0, 25, 320, 270))]
)
def test_placement_stretches_no_further_than_allowed(stretch, expected):
    placed = place((1280, 720), Input(320, 320, max_stretch=stretch))
    assert placed == expected
    whole = np.array([[0, placed.top, 320, placed.top + placed.height]], "f")
    np.testing.assert_allclose(placed.to_source(whole, (1280, 720)), [[0, 0, 1280, 720]], atol=1e-3)


def test_fitted_shapes_find_the_objects_shapes():
    sizes = np.repeat([[12.0, 60.0], [150.0, 100.0]], 500, 0)
    fine, _, coarse = fit_shapes(sizes, [8, 16, 32])
    assert np.abs(np.array(fine) - (12, 60)).sum(1).min() < 1
    assert np.abs(np.array(coarse) - (150, 100)).sum(1).min() < 2
    assert first_useful_map(sizes, [8, 16, 32, 64]) == 0
    assert first_useful_map(sizes[500:], [8, 16, 32, 64]) == 1
