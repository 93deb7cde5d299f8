from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from multibox.geometry.boxes import area, iou, sizes_wh
from multibox.runs.settings import gather, resolve
from multibox.spec import Input
from multibox.training.augmentation import Augmenter, Example
from multibox.training.input.colour import distort
from multibox.training.input.framing import original_window
from multibox.training.recipe import RECIPES, UNCHANGED, Augmentation, Colour

pytestmark = pytest.mark.quick

NO_COLOUR = Colour(probability=0)
BOX = np.array([[60.0, 30, 140, 90]])


def white_box():
    pixels = np.zeros((150, 200, 3), np.uint8)
    pixels[30:90, 60:140] = 255
    return Example(pixels, BOX, np.array([2]))


@pytest.mark.parametrize("name", ["ssd300", "mobile"])
def test_boxes_stay_on_their_pixels(name):
    settings = replace(RECIPES[name].augmentation, colour=NO_COLOUR, flip_y=0.5, quarter_turn=0.5, mosaic_probability=0)
    augment, rng, kept = Augmenter(settings, Input(160, 96)), np.random.default_rng(0), 0
    for _ in range(200):
        pixels, boxes, labels, _ = augment(white_box(), rng)
        assert pixels.shape == (96, 160, 3)
        if len(boxes):
            y, x = np.nonzero(pixels[..., 2] > 128)
            np.testing.assert_allclose(boxes[0], [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1.6)
            kept += labels[0] == 2
    assert kept > 150


def test_a_mosaic_labels_each_of_its_pictures():
    settings = replace(RECIPES["mobile"].augmentation, colour=NO_COLOUR, mosaic_probability=1, min_visible=0)
    augment, rng = Augmenter(settings, Input(256, 192)), np.random.default_rng(0)
    for _ in range(30):
        pixels, boxes, *_ = augment(white_box(), rng, [white_box()])
        assert area(boxes).sum() == pytest.approx((pixels[..., 2] > 128).sum(), rel=0.05, abs=100)
    assert len(augment(white_box(), rng, [white_box()], calm=True).labels) == 1


def test_mixup_shows_and_labels_both_pictures():
    settings = replace(RECIPES["mobile"].augmentation, colour=NO_COLOUR, mosaic_probability=0, mixup_probability=1)
    augment = Augmenter(replace(settings, min_visible=0), Input(200, 150, mean=(0, 0, 0)))
    red, blue = (
        Example(white_box().pixels * (np.arange(3) == channel), BOX, np.array([channel])) for channel in (0, 2)
    )
    rng = np.random.default_rng(0)
    for _ in range(30):
        pixels, boxes, labels, _ = augment(red, rng, [blue])
        assert labels.tolist() == [0, 2]
        assert 100 < pixels[..., 0].max() == pytest.approx(255 - int(pixels[..., 2].max()), abs=1)
        for box, channel in zip(boxes, labels, strict=True):
            y, x = np.nonzero(pixels[..., channel] > 60)
            np.testing.assert_allclose(box, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1.6)
    assert augment(red, rng, [blue], calm=True).labels.tolist() == [0]


def test_a_quarter_turn_mirrors_nothing():
    pixels = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    settings = Augmentation(expand_probability=0, crop_overlaps=(), flip_x=0, quarter_turn=1, colour=NO_COLOUR)
    augment = Augmenter(replace(settings, interpolation="linear"), Input(64, 64))
    turned = {
        augment(Example(pixels, BOX[:0], np.empty(0)), np.random.default_rng(i)).pixels.tobytes() for i in range(9)
    }
    assert turned == {np.rot90(pixels, turns).tobytes() for turns in (1, 3)}


def windows(count=2000, **settings):
    rng = np.random.default_rng(0)
    return np.array([original_window((200, 150), BOX, Augmentation(**settings), rng) for _ in range(count)])


def test_expand_holds_the_whole_picture_at_up_to_four_times_its_side():
    found = windows(crop_overlaps=())
    ratios = sizes_wh(found)[:, 0] / 200
    assert ((found[:, :2] <= 0) & (found[:, 2:] >= (200, 150))).all()
    assert (ratios == 1).mean() == pytest.approx(0.5, abs=0.04)
    assert 3.9 < ratios.max() <= 4


def test_a_crop_sampler_meets_its_overlap_and_shares_the_picks_with_the_whole_picture():
    found = windows(expand_probability=0, crop_overlaps=(0.3,))
    crops = found[(found != (0, 0, 200, 150)).any(1)]
    shares = sizes_wh(crops) / (200, 150)
    assert len(crops) / len(found) == pytest.approx(0.5, abs=0.04)
    assert iou(crops, BOX).min() >= 0.3
    assert ((crops >= 0) & (crops <= (200, 150, 200, 150))).all()
    assert shares.prod(1).min() >= 0.09
    assert 0.5 <= (shares[:, 0] / shares[:, 1]).min() < (shares[:, 0] / shares[:, 1]).max() <= 2


@pytest.mark.parametrize(("window", "survives"), [([100, 0, 200, 150], True), ([101, 0, 200, 150], False)])
def test_the_centre_rule_includes_the_edge(monkeypatch, window, survives):
    monkeypatch.setattr("multibox.training.augmentation.original_window", lambda *_: np.array(window, float))
    assert len(Augmenter(Augmentation(), Input(64, 64))(white_box(), np.random.default_rng(0)).labels) == survives


@pytest.mark.parametrize(
    ("step", "low", "high"), [({"brightness": 32}, 168, 232), ({"contrast": (0.5, 1.5)}, 100, 255)]
)
def test_colour_steps_span_their_range_and_saturate(step, low, high):
    colour = replace(Colour(probability=1, brightness=0, contrast=UNCHANGED, saturation=UNCHANGED, hue=0), **step)
    rng, grey = np.random.default_rng(0), np.full((1, 1, 3), 200, np.uint8)
    values = [int(distort(grey, colour, rng)[0, 0, 0]) for _ in range(600)]
    assert (min(values), max(values)) == pytest.approx((low, high), abs=1)
    assert (grey == 200).all()


def test_the_common_variant_changes_colours():
    colour = resolve(
        gather(Path(__file__).parents[1] / "recipes/common-augmentation.toml", {})
    ).recipe.augmentation.colour
    rng, pixels = np.random.default_rng(0), np.full((8, 8, 3), (150, 100, 60), np.uint8)
    results = np.array([distort(pixels, colour, rng)[0, 0] for _ in range(300)])
    assert results.mean(0) == pytest.approx((150, 100, 60), abs=8)
    assert results.std(0).min() > 15
