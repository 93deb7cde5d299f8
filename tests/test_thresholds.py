"""Thresholds by class: choosing, using and storing them. And comparing two models."""

import shutil

import numpy as np
import pytest
from conftest import weights
from lxml import html
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from test_scores import coco_case

import multibox
from multibox.data.loading import load_dataset
from multibox.errors import UsageError
from multibox.evaluation import coco
from multibox.evaluation.comparison import compare
from multibox.evaluation.result_files import read_results
from multibox.evaluation.tables import Results, Truth
from multibox.evaluation.thresholds import at_threshold, for_precision
from multibox.evaluation.voc import Curve


def curve_of(scores, right, objects):
    return Curve(np.array(scores, np.float32), np.cumsum(right), objects)


def test_a_precision_on_worked_numbers():
    curve = curve_of(np.linspace(0.95, 0.25, 15), [1] * 5 + [0] + [1] * 6 + [0] * 3, 22)
    assert for_precision(curve, 0.9, 0.01) == (pytest.approx(0.375, abs=0.01), 11 / 12, 0.5, None)
    assert for_precision(curve, 0.8, 0.01) == for_precision(curve, 0.9, 0.01)  # going lower would find no more
    assert for_precision(curve, 0.95, 0.01)[1:] == (1, 5 / 22, "too_few")
    assert for_precision(curve_of([0.9, 0.8], [0, 1], 50), 0.9, 0.01) == (None, None, 0, "not_reached")
    assert for_precision(curve_of([], [], 0), 0.9, 0.01) == (None, None, None, "too_few")
    assert at_threshold(curve, 0.99) == (0.99, None, 0, None)


@pytest.mark.parametrize("seed", range(20))
def test_no_threshold_has_more_recall_at_that_precision(seed):
    rng = np.random.default_rng(seed)
    scores = -np.sort(-rng.uniform(0.02, 1, 60).round(1 + seed % 5)).clip(min=0.02)
    curve, wanted = curve_of(scores, rng.random(60) < scores, 50), rng.uniform(0.5, 1)
    points = [at_threshold(curve, each) for each in (0.01, *curve.scores.tolist())]
    best = max((each.recall for each in points if (each.precision or 0) >= wanted), default=0)
    point = for_precision(curve, wanted, 0.01)
    assert point.recall == best
    assert point.threshold is None or point.precision >= wanted


@pytest.mark.parametrize("agnostic", [False, True])
def test_a_threshold_by_class_only_filters(detector, shapes, agnostic):
    least = {"star": 0.6, "circle": 0.15, None: 0.3}
    low, chosen = (list(detector.stream(shapes / "test", each, agnostic_nms=agnostic)) for each in (0.1, least))
    for every, found in zip(low, chosen, strict=True):
        expected = every[every.scores > [least.get(name, 0.3) for name in every.names]]
        if agnostic:  # a box that is under its own threshold suppresses no other
            assert set(expected.scores.tolist()) <= set(found.scores.tolist())
            assert (found.scores > [least.get(name, 0.3) for name in found.names]).all()
        else:
            np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=1e-3)
    assert 0 < sum(map(len, chosen)) < sum(map(len, low))


def test_wrong_thresholds_are_refused(run, detector, shapes, photo, command):
    with pytest.raises(UsageError, match="no class 'stra'"):
        detector.stream(shapes, {"stra": 0.5})
    for text, cause in (("star=high", "CLASS=0.4"), ("star=50", "between 0 and 1"), ("0,5", "CLASS=0.4")):
        done = command("predict", run, photo, "--threshold", text)
        assert (done.status, cause in done.err) == (2, True)
    for options in (["--precision", 95], ["--precision", 0.9, "--threshold", 0.5], ["--save", "x"]):
        assert command("eval", run, shapes, *options).status == 2
    assert "--save" in command("eval", run, shapes, "--precision", 0.9, "--save", run).err


def test_evals_precision_and_recall_count_what_predict_finds(run, shapes, command):
    given = ["--threshold", "0.3", "--threshold", "star=0.45"]
    classes = command("eval", run, shapes, "--json", *given).json["classes"]
    found = [
        each["label"]
        for line in command("predict", run, shapes / "test", "--json", *given).lines
        for each in line["detections"]
    ]
    for name, each in classes.items():
        assert each["threshold"] == (0.45 if name == "star" else 0.3)
        assert each["recall"] * each["objects"] / each["precision"] == pytest.approx(found.count(name))


def test_thresholds_for_a_precision_are_stored_with_the_model(run, shapes, tmp_path, command):
    shutil.copytree(run, tmp_path / "run")
    done = command(
        "eval", tmp_path / "run", shapes, "--precision", 0.9, "--save", tmp_path / "run", "--overwrite", "--json"
    )
    chosen = done.json["classes"]
    assert all(each["precision"] >= 0.9 for each in chosen.values())
    assert all(each.equal(weights(run)[name]) for name, each in weights(tmp_path / "run").items())
    for file in ("model.onnx", "model.safetensors"):
        stored = multibox.load(tmp_path / "run" / file, brief=True).spec
        assert stored.selection.class_thresholds == {name: each["threshold"] for name, each in chosen.items()}
    again = command("eval", tmp_path / "run", shapes, "--json").json["classes"]
    assert [each["recall"] for each in again.values()] == pytest.approx(
        [each["recall"] for each in chosen.values()], abs=0.03
    )
    assert set(multibox.evaluate(tmp_path / "run", shapes, split="val", threshold=0.2).thresholds.values()) == {0.2}
    assert "Too few objects" in command("eval", run, shapes, "--split", "val", "--precision", 0.99).err


def test_weighting_pictures_is_repeating_them(tmp_path):
    results, labels = coco_case(tmp_path, 1)
    dataset, reference = load_dataset(labels, labels_only=True), COCO(labels)
    samples = sorted(dataset.samples, key=lambda each: each.image_id)
    found = read_results(results, samples, dataset.classes, str)
    found = found._replace(scores=found.scores + np.arange(len(found.scores)) * 1e-6)
    counts = np.random.default_rng(0).poisson(1, len(samples))
    weighted = [each.average_precisions(counts[None]).mean() for each in coco.rankings(Truth.of(samples), found, 4)]

    ids, detections = reference.getCatIds(), []
    truth = {"info": {}, "categories": reference.dataset["categories"], "images": [], "annotations": []}
    for number, picture in enumerate(np.repeat(np.arange(len(samples)), counts)):
        truth["images"].append({"id": number})
        for each in reference.imgToAnns[samples[picture].image_id]:
            truth["annotations"].append(each | {"image_id": number, "id": len(truth["annotations"]) + 1})
        for _, label, box, score in zip(*found.where(found.pictures == picture), strict=True):
            detections.append(
                {"image_id": number, "category_id": ids[label], "bbox": [*box[:2], *box[2:] - box[:2]], "score": score}
            )
    repeated = COCO()
    repeated.dataset = truth
    repeated.createIndex()
    evaluation = COCOeval(repeated, repeated.loadRes(detections), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert np.nanmean(weighted) == pytest.approx(evaluation.stats[0], abs=1e-9)


def test_the_interval_is_as_wide_as_sampling_makes_it():
    """Each picture has one object, and each model finds it by a chance of its own, so AP is a plain share."""
    count, rng = 400, np.random.default_rng(0)
    pictures, zeros, boxes = np.arange(count), np.zeros(count, int), np.tile([0.0, 0, 9, 9], (count, 1))
    hits = rng.random((2, count)) < [[0.7], [0.5]]
    both = tuple(Results(pictures, zeros, boxes, rng.random(count)).where(each) for each in hits)
    found = compare(Truth(pictures, zeros, boxes, zeros, zeros + 81), both, pictures >= 0, ["a", "b"], 100)
    gains = hits[0].astype(int) - hits[1]
    margin = 1.96 * gains.std() / count**0.5
    assert found.interval == pytest.approx((gains.mean() - margin, gains.mean() + margin), abs=0.012)
    assert (found.classes["a"].interval, found.classes["b"].difference) == (found.interval, None)


def test_against_compares_on_pictures_that_neither_trained_on(run, shapes, tmp_path, command):
    done = command("eval", run, shapes, "--against", run / "model.onnx", "--split", "all", "--json", "--out", tmp_path)
    against = done.json["against"]
    assert (done.json["pictures"], against["pictures"], against["difference"], against["interval"]) == (
        316,
        76,
        0,
        [0, 0],
    )
    assert "Against the other model" in html.parse(tmp_path / "report.html").getroot().text_content()
    few = "--split", "val", "--rename", "star=cat"
    rows = {
        line.split()[0]: line
        for line in command("eval", run, shapes, "--against", "mobile-voc", *few).out.splitlines()
        if line
    }
    assert rows["circle"].rstrip().endswith("better")
