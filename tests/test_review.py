import csv
import shutil
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
from lxml import html

import multibox
from multibox.data.dataset import Mark, Sample
from multibox.data.formats import writers
from multibox.data.loading import load_dataset
from multibox.evaluation.findings import Review
from multibox.evaluation.label_errors import find_doubts, in_both_views
from multibox.geometry.boxes import area, iou

CAT, DOG = 0, 1
LEFT, RIGHT = [20, 20, 60, 60], [120, 20, 160, 60]


def picture(name, objects, detections, mark=Mark.PLAIN):
    boxes, labels = np.reshape([each[1] for each in objects], (-1, 4)), np.array([each[0] for each in objects], int)
    sample = Sample(name, Path(name), 200, 100, boxes.astype(float), labels, np.full(len(labels), mark), area(boxes))
    columns = [[each[column] for each in detections] for column in range(3)]
    return sample, (np.array(columns[0], int), np.reshape(columns[1], (-1, 4)), np.array(columns[2]))


def findings(*pictures):
    right = picture("right", [(CAT, LEFT), (DOG, RIGHT)], [(CAT, LEFT, 0.8), (DOG, RIGHT, 0.8)])
    pictures = [*[right] * 50, *pictures]
    return Review.of(find_doubts(pictures, 2), [each for each, _ in pictures], ["cat", "dog"], 0).findings


def test_each_kind_is_found_once_and_right_labels_are_not():
    found = findings(
        picture("missing", [(CAT, LEFT)], [(CAT, LEFT, 0.8), (DOG, RIGHT, 0.7), (CAT, RIGHT, 0.3)]),
        picture("wrong_class", [(CAT, LEFT)], [(DOG, LEFT, 0.7), (CAT, LEFT, 0.2)]),
        picture("loose", [(DOG, [5, 5, 75, 75])], [(DOG, LEFT, 0.8)]),
        picture("spurious", [(CAT, RIGHT)], []),
        picture("crowd", [(CAT, [0, 0, 200, 100])], [(CAT, LEFT, 0.9)], Mark.CROWD),
        picture("difficult", [(CAT, LEFT), (DOG, RIGHT)], [(CAT, LEFT, 0.9)], Mark.DIFFICULT),
        picture("empty", [], []),
    )
    assert sorted((each.source, each.kind, list(each.box), each.label, each.suggested) for each in found) == [
        ("loose", "loose", [5, 5, 75, 75], "dog", "dog"),
        ("missing", "missing", RIGHT, None, "dog"),
        ("spurious", "spurious", RIGHT, "cat", None),
        ("wrong_class", "wrong_class", LEFT, "cat", "dog"),
    ]
    assert findings() == []


def test_a_label_learned_by_heart_outranks_a_confusion_that_is_common():
    common = [picture("common", [(DOG, LEFT)], [(DOG, LEFT, 0.7), (CAT, LEFT, 0.5)])] * 30
    found = findings(*common, picture("by heart", [(CAT, LEFT)], [(CAT, LEFT, 0.7), (DOG, LEFT, 0.45)]))
    assert "by heart" in [each.source for each in found[:2]]


def test_a_crowded_picture_gives_the_same_findings_in_strips(monkeypatch):
    rng = np.random.default_rng(0)
    corners = np.array([[x, y, x + 8, y + 8] for x in range(0, 200, 10) for y in range(0, 100, 10)])
    detections = [(CAT, box + rng.uniform(-0.5, 0.5, 4), rng.uniform(0.5, 0.9)) for box in corners]
    crowded = picture(
        "crowded", [(int(rng.random() < 0.05), box) for box in corners if rng.random() < 0.95], detections
    )
    whole = findings(crowded)
    monkeypatch.setattr("multibox.evaluation.label_errors._IN_A_STRIP", 37)
    assert findings(crowded) == whole
    assert {each.kind for each in whole} == {"missing", "wrong_class"}
    np.testing.assert_allclose(in_both_views(crowded[1], crowded[1])[2], crowded[1][2])


@pytest.fixture(scope="module")
def spoilt(shapes, tmp_path_factory):
    """Pictures whose largest object has lost its label or got another. Returns the folder and those objects."""
    folder, dataset, errors = tmp_path_factory.mktemp("spoilt"), load_dataset(shapes), {}
    (folder / "classes.txt").write_bytes(writers.class_list_file(dataset.classes))
    for number, each in enumerate(dataset.splits["test"]):
        name, row = f"=<i>{number} {'long ' * 12}.jpg", area(each.boxes_xyxy).argmax()
        keep, labels = np.arange(len(each.labels)) != (row if number % 20 == 0 else -1), each.labels.copy()
        labels[row] = (labels[row] + (number % 20 == 10)) % len(dataset.classes)
        if number % 10 == 0:
            errors[name] = "missing" if number % 20 == 0 else "wrong_class", each.boxes_xyxy[row]
        shutil.copy(each.path, folder / name)
        written = writers.PictureLabels(PurePosixPath(name), each.size_wh, each.boxes_xyxy[keep], labels[keep])
        (folder / name).with_suffix(".txt").write_bytes(writers.yolo_file(written, dataset.classes))
    return folder, errors


def test_planted_errors_come_first_and_reach_the_page_and_the_table(run, spoilt, tmp_path, command):
    (folder, errors), page_file = spoilt, tmp_path / "doubts.html"
    found = command("review", run, folder, "--json", "--out", page_file).json["findings"]
    assert [each["score"] for each in found] == sorted((each["score"] for each in found), reverse=True)
    planted = [(each, errors.get(Path(each["source"]).name)) for each in found[: 2 * len(errors)]]
    hits = [
        each
        for each, error in planted
        if error and each["kind"] == error[0] and iou(np.array(each["box"]), error[1]) > 0.5
    ]
    assert len(hits) >= len(errors) - 2

    rows = list(csv.DictReader(page_file.with_suffix(".csv").read_text().splitlines()))
    assert [(row["source"], row["kind"], float(row["x1"])) for row in rows] == [
        (e["source"], e["kind"], e["box"][2]) for e in found
    ]
    page = html.parse(page_file).getroot()
    assert [each.text for each in page.iter("small")] == [Path(each["source"]).name for each in found]
    assert all(link.startswith("data:image/") for _, _, link, _ in page.iterlinks())
    assert str(folder) not in page_file.read_text()
    page_file.unlink()
    assert "doubts.csv already exists" in command("review", run, folder, "--out", page_file).err


def test_labels_that_the_model_does_not_know_are_not_judged(detector, spoilt, tmp_path, command):
    found = multibox.review(detector, spoilt[0], rename={"star": "=comet"}, out=tmp_path / "a.csv")
    assert found.pictures == 60
    assert "=comet" not in {each.label for each in found.findings} != set()
    assert (tmp_path / "a.html").exists()
    assert "--rename" in command("review", "mobile-voc", spoilt[0]).err
