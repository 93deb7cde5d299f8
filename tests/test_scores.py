import json

import numpy as np
import pytest
from labelling import write_voc
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import multibox
from multibox.errors import DataError
from multibox.evaluation import voc
from multibox.evaluation.tables import Results, Truth
from multibox.evaluation.thresholds import best_threshold

pytestmark = pytest.mark.quick

COCO_KEYS = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")


def coco_case(folder, seed):
    rng = np.random.default_rng(seed)
    images = [{"id": 90 - 3 * i, "file_name": f"{i}.jpg", "width": 640, "height": 640} for i in range(12)]
    truth, results = [], []
    for number in range(1, 90):
        box = [*rng.uniform(20, 300, 2).round(1), *np.exp(rng.uniform(2, 5.5, 2)).round(1)]
        where = {"image_id": images[rng.integers(11)]["id"], "category_id": int(rng.choice([1, 7, 90]))}
        truth.append(
            {**where, "id": number, "bbox": box, "area": 0.7 * box[2] * box[3], "iscrowd": int(number % 13 == 0)}
        )
        for _ in range(rng.integers(3)):
            moved = np.abs(box + rng.normal(0, 0.08, 4) * np.tile(box[2:], 2)).round(1).tolist()
            results.append({**where, "bbox": moved, "score": round(rng.random(), 2)})
    categories = [{"id": i, "name": f"class {i}"} for i in (1, 7, 8, 90)]
    document = {"info": {}, "images": images, "annotations": truth, "categories": categories}
    (folder / "truth.json").write_text(json.dumps(document))
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "results.json", folder / "truth.json"


@pytest.mark.parametrize("seed", range(5))
def test_coco_scores_agree_with_pycocotools(tmp_path, seed):
    results, truth = coco_case(tmp_path, seed)
    reference = COCO(truth)
    evaluation = COCOeval(reference, reference.loadRes(str(results)), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    scores = multibox.score(results, truth)
    assert [getattr(scores, key) for key in COCO_KEYS] == pytest.approx(evaluation.stats[:6], abs=1e-9)
    assert scores.classes["class 8"].ap is None


def test_many_tied_detections_agree_with_pycocotools_when_read_in_parts(tmp_path, monkeypatch):
    results, truth = coco_case(tmp_path, 0)
    rng, few = np.random.default_rng(0), json.loads(results.read_text())
    many = [each | {"bbox": (each["bbox"] * rng.uniform(0.5, 1.5, 4)).tolist()} for each in few * 45]
    results.write_text(json.dumps([each | {"score": round(rng.random(), 1)} for each in many]))
    reference = COCO(truth)
    evaluation = COCOeval(reference, reference.loadRes(str(results)), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    whole = multibox.score(results, truth)
    monkeypatch.setattr("multibox.data.formats.coco._CHUNK", 700)
    monkeypatch.setattr("multibox.evaluation.pairs._AT_ONCE", 900)
    monkeypatch.setattr("multibox.evaluation.coco._AT_ONCE", 800)
    assert multibox.score(results, truth) == whole
    assert [getattr(whole, key) for key in COCO_KEYS] == pytest.approx(evaluation.stats[:6], abs=1e-9)
    assert multibox.score(results, truth, max_detections=1000).ap != whole.ap


def test_results_with_their_own_ids_are_matched_by_name(tmp_path):
    results, truth = coco_case(tmp_path, 0)
    expected, document = multibox.score(results, truth), json.loads(truth.read_text())
    document["annotations"] = json.loads(results.read_text())
    for each in document["images"] + document["categories"]:
        each["id"] += 1000
    for each in document["annotations"]:
        each["image_id"] += 1000
        each["category_id"] += 1000
    results.write_text(json.dumps(document))
    assert multibox.score(results, truth) == expected


def test_no_detections_score_zero_and_foreign_ones_are_an_error(tmp_path):
    results, truth = coco_case(tmp_path, 0)
    results.write_text("[]")
    scores = multibox.score(results, truth)
    assert (scores.ap, scores.voc07, scores.voc12) == (0, 0, 0)
    results.write_text('[{"image_id": 5, "category_id": 1, "bbox": [1, 1, 5, 5], "score": 0.5}]')
    with pytest.raises(DataError, match="outside the split"):
        multibox.score(results, truth)


def test_voc_worked_example(tmp_path, command):
    objects = [
        ("cat", 0, 0, 9, 9),
        ("cat", 20, 20, 29, 29),
        ("cat", 40, 40, 49, 49),
        ("cat", 60, 0, 69, 9, "difficult"),
    ]
    write_voc(tmp_path / "labels/a.xml", objects, size=(100, 100))
    rows = [
        "a 0.9 0 0 9 9",  # hit
        "a 0.85 60 0 69 9",  # difficult: ignored
        "a 0.8 0 0 9 9",  # second claim: false alarm
        "a 0.7 20 20 29 24",  # IoU is exactly 0.5 only with inclusive pixels: hit
        "a 0.6 80 80 90 90",
    ]
    (tmp_path / "comp4_det_test_cat.txt").write_text("\n".join(rows))
    scores = command("score", tmp_path / "comp4_det_test_cat.txt", tmp_path / "labels", "--json").json
    assert scores["voc07"] == pytest.approx((4 * 1 + 3 * 2 / 3) / 11)
    assert scores["voc12"] == pytest.approx(1 / 3 + 2 / 9)
    assert scores["ap50"] == pytest.approx(34 / 101)  # COCO: one of three found, and the difficult one is no alarm
    assert scores["ap_large"] is None


def test_a_recall_of_exactly_three_tenths_counts():
    assert voc.average_precisions(np.array([1, 2, 3]), 10)[0] == pytest.approx(4 / 11)


def test_best_threshold_separates_hits_from_false_alarms():
    corners = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]], float)
    truth = Truth(np.zeros(2, int), np.zeros(2, int), corners[:2], np.zeros(2), np.ones(2))
    results = Results(np.zeros(3, int), np.zeros(3, int), corners, np.array([0.9, 0.4, 0.2]))
    assert best_threshold(truth, results) == pytest.approx(0.3)
    assert best_threshold(truth, results.where([2])) is None


def test_scores_say_when_the_cap_on_detections_bites(tmp_path, command):
    dots = [("dot", x, y, x + 8, y + 8) for x in range(0, 150, 10) for y in range(0, 100, 10)]
    labels = write_voc(tmp_path / "labels/a.xml", dots, size=(150, 100))
    (tmp_path / "dot.txt").write_text("".join(f"a 0.9 {' '.join(map(str, dot[1:]))}\n" for dot in dots))
    capped = command("score", tmp_path / "dot.txt", labels, "--json")
    assert (capped.json["ap"], "--max-detections" in capped.err) == (pytest.approx(67 / 101), True)
    assert command("score", tmp_path / "dot.txt", labels, "--json", "--max-detections", 150).json["ap"] == 1
