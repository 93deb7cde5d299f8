"""Detections as the files of Label Studio, CVAT and LabelMe."""

import json
import shutil

import numpy as np
import pytest
from lxml import etree
from msgspec.structs import replace

import multibox
from multibox.data.loading import load_dataset

NAMES = ("a b#1%.jpg", "inner/猫.jpg")
CLASSES = ('<a & "b">', "猫", "=c", "d e")


@pytest.fixture
def folder(photo, tmp_path):
    (tmp_path / "new/inner").mkdir(parents=True)
    for number, name in enumerate(NAMES):
        shutil.copy(photo.with_stem(f"test-000{number}"), tmp_path / "new" / name)
    return tmp_path / "new"


@pytest.fixture(scope="module")
def oddly_named(run):
    detector = multibox.load(run, brief=True)
    detector.spec = replace(detector.spec, classes=CLASSES)
    return detector


@pytest.mark.parametrize("format", ["label-studio", "cvat", "labelme"])
def test_the_folder_becomes_a_data_set_of_the_detections(oddly_named, folder, format):
    found = {
        each.source: each for each in multibox.predict(oddly_named, folder, out=folder, format=format, threshold=0.2)
    }
    dataset = load_dataset(folder)
    assert (len(dataset.samples), {each.kind for each in dataset.problems} - {"rare_class"}) == (2, set())
    for sample in dataset.samples:
        assert [dataset.classes[label] for label in sample.labels] == found[str(sample.path)].names.tolist() != []
        np.testing.assert_allclose(sample.boxes_xyxy, found[str(sample.path)].xyxy, atol=0.01)
    assert any(b"model-labelled" in each.read_bytes() for each in folder.glob("*.[jx][sm]*"))


def test_each_tool_finds_the_pictures_from_another_folder(oddly_named, folder, tmp_path):
    for format in ("label-studio", "cvat", "labelme"):
        list(multibox.predict(oddly_named, folder, out=tmp_path / "out", format=format))
    tasks = json.loads((tmp_path / "out/tasks.json").read_text())
    assert tasks[0]["data"] == {"image": "/data/local-files/?d=new/a%20b%231%25.jpg"}
    assert set(tasks[0]) == {"data", "predictions"}
    assert tuple(etree.parse(tmp_path / "out/interface.xml").xpath("//Label/@value")) == CLASSES
    assert tuple(etree.parse(tmp_path / "out/annotations.xml").xpath("//image/@name")) == NAMES
    assert json.loads((tmp_path / "out/inner/猫.json").read_text())["imagePath"] == "../../new/inner/猫.jpg"


def test_predictions_in_an_export_are_no_labels(oddly_named, folder):
    list(multibox.predict(oddly_named, folder, out=folder, format="label-studio"))
    first, second = json.loads((folder / "tasks.json").read_text())
    (folder / "tasks.json").write_text(
        json.dumps([first | {"annotations": first["predictions"]}, second | {"annotations": []}])
    )
    assert [each.path.name for each in load_dataset(folder).samples] == [NAMES[0]]
