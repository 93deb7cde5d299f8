"""Each format as its tools, and its users, really write it."""

import json
from pathlib import PurePosixPath

import numpy as np
import pytest
from labelling import SIZE, kinds, load_files, objects_of, write, write_coco, write_picture, write_voc
from PIL import Image

import multibox
from multibox.data.dataset import Mark
from multibox.data.formats import writers
from multibox.data.loading import load_dataset
from multibox.data.pictures import read_picture
from multibox.errors import DataError, UsageError

CAT, DOG = ("Café", 10, 20, 50, 60), ("猫", 30.5, 8, 90, 40)
TABLE = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,80,Café,10,20,50,60\na.jpg,100,80,猫,30.5,8,90,40\n"
REGION = {"original_width": 100, "original_height": 80}

SAME_LABELS = {
    "voc": {
        "a.xml": """<?xml version="1.0" encoding="UTF-8"?>
<annotation><filename>wrong.jpg</filename><size><width>0</width><height>0</height></size>
<object><part><name>ear</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>
<name> Café </name><bndbox><xmin>10</xmin><xmax>50</xmax><ymin>20</ymin><ymax>60</ymax></bndbox></object>
<object><name>猫</name><bndbox><xmin>30.5</xmin><ymin>8.0</ymin><xmax>90</xmax><ymax>40</ymax></bndbox></object>
</annotation>"""
    },
    "coco": {
        "a.json": """{"images": [{"id": "x", "file_name": "a.jpg"}],
"categories": [{"id": 0, "name": "pets", "supercategory": "none"}, {"id": 7, "name": "Café", "supercategory": "pets"},
{"id": "90", "name": "猫"}], "annotations": [{"id": 0, "image_id": "x", "category_id": "7", "bbox": [10, 20, 40, 40]},
{"image_id": "x", "category_id": 90, "bbox": ["30.5", 8, 59.5, 32], "iscrowd": 0}]}"""
    },
    "yolo": {
        "a.txt": "0 0.3 0.5 0.4 0.5 0.9\n\n1.0\t0.305 0.1 0.9 0.2 0.5 0.5\n",
        "classes.txt": "My classes:\nCafé\n猫\n\n",
    },
    "yolo with commas": {"a.txt": "0,0.3,0.5,0.4,0.5\n1 0,6025 0,3 0,595 0,4", "x.yaml": "names:\n  1: 猫\n  0: Café"},
    "yolo with keypoints": {
        "a.txt": "0 0.3 0.5 0.4 0.5 0.1 0.1\n1 0.6025 0.3 0.595 0.4 0.9 0.9",
        "x.yaml": "names: [Café, 猫]\nkpt_shape: [1, 2]",
    },
    "csv": {"a.csv": TABLE},
    "csv from a spreadsheet": {
        "a.csv": "My labels;;\n\n" + TABLE.replace(",", ";").replace("30.5", "30,5") + ";;;;;;;\n"
    },
    "csv in another order": {
        "a.tsv": "Label\tYMax\tX Max\tymin\tXMIN\tImage\nCafé\t60\t50\t20\t10\ta.jpg\n猫\t40\t90\t8\t30.5\ta.jpg"
    },
    "csv of sizes": {
        "a.csv": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\n"
        "Café,10,20,40,40,a.jpg\n"
        "猫,30.5,8,59.5,32,a.jpg"
    },
    "csv without a header": {"a.csv": "a.jpg,10,20,50,60,Café\na.jpg,30.5,8,90,40,猫"},
    "open images": {
        "a.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\n"
        'a,/m/1,"0,1","0,5","0,25","0,75"\na,猫,"0,305","0,9","0,1","0,5"',
        "metadata/classes.csv": "/m/1,Café",
    },
    "labelme": {
        "a.json": """{"imagePath": "..\\\\a.jpg", "imageWidth": 100, "imageHeight": 80, "shapes": [
{"label": "Café", "shape_type": "circle", "points": [[30, 40], [42, 56]]},
{"label": "猫", "shape_type": "rectangle", "points": [[90, 8], [30.5, 40]]}]}"""
    },
    "cvat": {
        "a.xml": """<annotations><image name="a.jpg" width="100" height="80"><tag label="indoors"/>
<polygon label="Café" points="10,20;50,30;20,60"/>
<box label="猫" xtl="44.25" ytl="-5.75" xbr="76.25" ybr="53.75" rotation="90"/></image></annotations>"""
    },
    "label studio": {
        "a.json": json.dumps(
            [
                {
                    "data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"},
                    "annotations": [
                        {
                            "result": [
                                REGION
                                | {
                                    "value": {"x": 10, "y": 75, "width": 40, "height": -50, "rectanglelabels": ["Café"]}
                                },
                                REGION
                                | {
                                    "id": "r",
                                    "value": {"x": 90, "y": 10, "width": 32, "height": 74.375, "rotation": 90},
                                },
                                REGION | {"id": "r", "value": {"labels": ["猫"]}},
                            ]
                        },
                        {"was_cancelled": True, "result": []},
                    ],
                }
            ],
            ensure_ascii=False,
        )
    },
    "label studio, short": {
        "a.json": """[{"image": "/data/upload/1/0a1b2c3d-a.jpg", "annotation_id": 1, "mood": "calm", "tag": [
{"x": 10, "y": 25, "width": 40, "height": 50, "rectanglelabels": ["Café"]},
{"points": [[30.5, 10], [90, 20], [50, 50]], "polygonlabels": ["猫"],
"original_width": 100, "original_height": 80}]}]"""
    },
    "createml": {
        "a.json": """[{"image": "a.jpg", "annotations": [
{"label": "Café", "coordinates": {"x": 30, "y": 40, "width": 40, "height": 40}},
{"label": "猫", "coordinates": {"x": 60.25, "y": 24, "width": 59.5, "height": 32}}]}]"""
    },
    "via": {
        "a.json": """{"_via_settings": {}, "_via_img_metadata": {"a.jpg123": {"filename": "a.jpg", "regions": {
"0": {"shape_attributes": {"name": "circle", "cx": 30, "cy": 40, "r": 20}, "region_attributes": {"name": "Café"}},
"1": {"shape_attributes": {"name": "polygon", "all_points_x": [30.5, 90, 50], "all_points_y": [8, 20, 40]},
"region_attributes": {"name": "猫", "note": "asleep"}}}}}}"""
    },
    "via table": {
        "a.csv": """#filename,file_size,region_shape_attributes,region_attributes
a.jpg,1,"{""name"":""rect"",""x"":10,""y"":20,""width"":40,""height"":40}","{""pet"":""Café""}"
a.jpg,1,"{""name"":""rect"",""x"":30.5,""y"":8,""width"":59.5,""height"":32}","{""pet"":""猫""}"
"""
    },
    "kitti": {
        "calib/a.txt": "P0: 7.0e+02 0 6.0e+02 0 0 7.0e+02 1.8e+02 0 0 0 1 0\nTr: 0.7 -0.9 -0.1 -0.4 0.1",
        "a.txt": "Café 0.00 0 -1.58 10 20 50 60 1.6 1.7 3.6 -0.6 1.7 46.7 -1.59\n猫 0 0 0 30.5 8 90 40" + " 0" * 8,
    },
    "hugging face": {
        "metadata.jsonl": '{"file_name": "a.jpg", "objects": '
        '{"bbox": [[10, 20, 40, 40], [30.5, 8, 59.5, 32]], "categories": ["0", 1.0]}}\n',
        "classes.txt": "Café\n猫",
    },
}


@pytest.mark.parametrize(
    "save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n"], ids=["plain", "windows"]
)
@pytest.mark.parametrize("files", SAME_LABELS.values(), ids=SAME_LABELS)
def test_every_format_gives_the_same_boxes(tmp_path, files, save):
    dataset = load_files(tmp_path, files, save)
    assert (objects_of(dataset), dataset.classes, kinds(dataset)) == ({"a.jpg": [CAT, DOG]}, ("Café", "猫"), [])


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("files", SAME_LABELS.values(), ids=SAME_LABELS)
def test_another_encoding_stops_until_it_is_named(tmp_path, files, encoding):
    def save(text):
        return text.encode("ascii" if text.isascii() else encoding)

    try:
        dataset = load_files(tmp_path, files, save)
        assert encoding != "gbk"
        assert any(name.endswith(".xml") for name in files)  # which announces UTF-16 by itself
    except DataError as error:
        assert "is not UTF-8 text" in str(error)
        assert "--encoding" in str(error)
        dataset = load_files(tmp_path, files, save, encoding=encoding)
    assert objects_of(dataset) == {"a.jpg": [CAT, DOG]}


@pytest.mark.parametrize("name", ["b.txt", "train.txt"])
def test_one_file_in_another_encoding_stops_too(tmp_path, name):
    text = "0 .5 .5 .2 .2" if name == "b.txt" else "a.jpg"
    with pytest.raises(DataError, match=f"{name}.*--encoding"):
        load_files(tmp_path, SAME_LABELS["yolo"] | {name: text.encode("utf-16")})
    with pytest.raises(UsageError, match="no encoding called"):
        load_dataset(tmp_path, {"encoding": "ansi-ish"})


@pytest.mark.parametrize("format", ["voc", "yolo", "kitti", "csv"])
def test_unrelated_text_in_another_encoding_stops_nothing(tmp_path, format):
    notes = {"notes.txt": "说明", "x.json": '{"by": "猫"}', "x.csv": "猫,1", "x.yaml": "by: 猫", "x.xml": "<a>猫</a>"}
    dataset = load_files(tmp_path, SAME_LABELS[format] | {name: text.encode("gbk") for name, text in notes.items()})
    assert (objects_of(dataset), kinds(dataset)) == ({"a.jpg": [CAT, DOG]}, [])


@pytest.mark.parametrize(
    ("name", "text", "title"),
    [
        ("ann/a.jpg.json", '{"objects": [{"classTitle": "cat"}]}', "Supervisely"),
        ("labels/a.txt", "gsd:0.1\n1 2 30 2 30 40 1 40 cat 0", "DOTA"),
        ("labels/a.txt", "10,20,30,40,1,4,0,0", "VisDrone"),
        ("labels/a.txt", "cat 10 20 30 40", "Export it"),
        ("train.tfrecord", "\x00", "TFRecord"),
        ("mine.json", '[{"picture": "a.jpg", "bbox": [1, 2, 3, 4]}]', "Export it"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, text, title):
    with pytest.raises(DataError, match=f"{PurePosixPath(name).name} is in a label format that is not read.*{title}"):
        load_files(tmp_path, {name: text})
    dataset = load_files(tmp_path, SAME_LABELS["voc"])
    assert (objects_of(dataset), kinds(dataset)) == ({"a.jpg": [CAT, DOG]}, ["unread_format"])


@pytest.mark.parametrize("files", SAME_LABELS.values(), ids=SAME_LABELS)
def test_damage_gives_boxes_or_a_message_and_never_a_traceback(tmp_path, files):
    rng = np.random.default_rng(0)
    load_files(tmp_path, files)
    junk = [b"", b"\xff", b"\x00", b"NaN", b"-", b"1e999", b"null", b'"', b"<", b"[]", b"\n", b",", b"9" * 30, b" "]
    for _ in range(80):
        name = rng.choice(list(files))
        clean = files[name].encode()
        start = rng.integers(len(clean))
        write(
            tmp_path / name,
            clean[:start] + junk[rng.integers(len(junk))] + clean[start + rng.choice([0, 1, 2, 9, 999]) :],
        )
        try:
            for sample in load_dataset(tmp_path).samples:
                assert ((sample.boxes_xyxy >= 0) & (sample.boxes_xyxy <= SIZE * 2)).all()
        except DataError as error:
            assert str(tmp_path) in str(error)
        write(tmp_path / name, clean)


@pytest.mark.parametrize("format", ["voc", "yolo", "coco", "csv"])
@pytest.mark.parametrize("seed", range(3))
def test_write_then_read_changes_no_box(tmp_path, format, seed):
    rng, classes = np.random.default_rng(seed), ("=1+1", "<b>x</b>", 'a, "b"', "no", "1", "'猫")
    pictures = []
    for index, name in enumerate(["empty.jpg", "=2.jpg", "a b.c.png", "-고양이.jpg"]):
        size = tuple(rng.integers(40, 400, 2).tolist())
        write_picture(tmp_path / name, size)
        corners = np.hstack([rng.uniform(0, 0.4, (4 * index, 2)), rng.uniform(0.5, 1, (4 * index, 2))]) * (size * 2)
        labels = rng.integers(len(classes), size=len(corners))
        pictures.append(writers.PictureLabels(PurePosixPath(name), size, corners, labels, rng.random(len(labels))))
    if format in ("coco", "csv"):
        write(
            tmp_path / f"labels.{'json' if format == 'coco' else 'csv'}",
            getattr(writers, f"{format}_file")(pictures, classes),
        )
    else:
        write(tmp_path / "classes.txt", writers.class_list_file(classes))
        for picture in pictures:
            suffix = ".xml" if format == "voc" else ".txt"
            write(tmp_path / picture.name.with_suffix(suffix), getattr(writers, f"{format}_file")(picture, classes))
    dataset = load_dataset(tmp_path)
    read = {sample.name: sample for sample in dataset.samples}
    for picture in pictures:
        sample = read[picture.name.name]
        np.testing.assert_allclose(sample.boxes_xyxy, picture.boxes_xyxy, atol=0.011)
        assert [dataset.classes[label] for label in sample.labels] == [classes[label] for label in picture.labels]
    if format == "csv":
        assert b",=1" not in (tmp_path / "labels.csv").read_bytes()
        assert b"\n=" not in (tmp_path / "labels.csv").read_bytes()


def test_yaml_class_names_stay_text(tmp_path):
    assert load_files(tmp_path, {"a.txt": "0 .5 .5 .2 .2", "x.yaml": "names: [no, 1, 007, null]"}).classes == (
        "no",
        "1",
        "007",
        "null",
    )


def test_faulty_boxes_are_mended_or_dropped_and_named(tmp_path):
    good = [("a", 10, 10, 30, 30), ("a", 0, 0, 100, 80)]
    faulty = [
        ("a", 30, 30, 10, 10),
        ("a", -3, 0, 103, 80),
        ("a", 5, 5, 5, 9),
        ("a", 200, 0, 220, 9),
        ("a", "nan", 0, 9, 9),
    ]
    write_voc(write_picture(tmp_path / "a.jpg").with_suffix(".xml"), good + faulty)
    dataset = load_dataset(tmp_path)
    assert objects_of(dataset) == {"a.jpg": good * 2}
    assert {each.kind: (each.file, each.message.split()[1]) for each in dataset.problems} == {
        kind: (str(tmp_path / "a.xml"), str(place))
        for place, kind in enumerate(["swapped_corners", "over_the_edge", "zero_size", "outside", "bad_number"], 3)
    }


def test_nan_in_coco_drops_one_box_and_crowds_are_marked(tmp_path):
    path = write_coco(tmp_path / "a.json", {"a.jpg": [CAT, ("Café", np.nan, 0, 9, 9)]}, {"Café": 1})
    dataset = load_files(
        tmp_path, {"a.json": path.read_text().replace('"id": 0, "image_id"', '"iscrowd": 1, "image_id"')}
    )
    assert (dataset.samples[0].marks.tolist(), kinds(dataset)) == ([Mark.CROWD], ["bad_number"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "0 30 40 20 20\n" * 3}, "probably pixels"),
        ({"a.xml": SAME_LABELS["voc"]["a.xml"].replace(">0<", ">900<")}, "900x900.*100x80.*resized"),
        ({"a.txt": "1 .5 .5 .2 .2\n2 .5 .5 .2 .2", "classes.txt": "cat\ndog"}, "count from 1"),
        ({"a.txt": "0 .5 .5 .2 .2", "x.yaml": "nc: 3\nnames: [cat]"}, "nc: 3"),
        ({"a.csv": "image;label;xmin;ymin;xmax;ymax\na.jpg;cat;1,234;2;30;40"}, "line 2: 1,234"),
        ({"a.csv": "image,label,x,y,w,h\na.jpg,cat,1,2,30,40"}, "corner or its centre"),
        ({"a.csv": TABLE.replace("class", "kind")}, "no column for: class"),
        ({"a.csv": TABLE.encode("utf-16")}, "UTF-8"),
        ({"a.json": '{"images": [\n{"id": 1,,'}, "line 2"),
    ],
)
def test_what_cannot_be_read_safely_stops_with_its_cause(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        load_files(tmp_path, files)


def test_fractions_in_a_pixel_format_stop(tmp_path):
    write_voc(write_picture(tmp_path / "a.jpg").with_suffix(".xml"), [("a", 0.1, 0.1, 0.5, 0.5)] * 3)
    with pytest.raises(DataError, match="probably fractions"):
        load_dataset(tmp_path)


def test_xml_entities_read_no_files(tmp_path):
    secret = write(tmp_path / ".secret", "hidden")
    text = SAME_LABELS["voc"]["a.xml"].replace(
        "<annotation>", f'<!DOCTYPE a [<!ENTITY x SYSTEM "{secret.as_uri()}">]><annotation>'
    )
    assert load_files(tmp_path, {"a.xml": text.replace("猫", "猫&x;")}).classes == ("Café", "猫")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_drawn_on_the_stored_pixels_land_on_their_objects(tmp_path, orientation):
    stored, exif = np.zeros((80, 100, 3), np.uint8), Image.Exif()
    stored[20:60, 10:30], exif[0x0112] = 255, orientation
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    write_voc(tmp_path / "a.xml", [("a", 10, 20, 30, 60)])
    y, x = np.nonzero(read_picture(tmp_path / "a.png").pixels[..., 0])
    assert objects_of(load_dataset(tmp_path)) == {"a.png": [("a", x.min(), y.min(), x.max() + 1, y.max() + 1)]}


@pytest.mark.parametrize("format", ["voc", "yolo", "coco", "csv"])
def test_predictions_read_back_as_labels(detector, shapes, tmp_path, format):
    found = list(multibox.predict(detector, shapes / "val", out=tmp_path, format=format, threshold=0.6))
    report = multibox.check(tmp_path, images=shapes / "val")
    assert (report.format, report.splits["all"].images) == (format, 16)
    assert report.splits["all"].boxes == sum(map(len, found)) > 0
    assert format == "yolo" or b"model-labelled" in next(tmp_path.iterdir()).read_bytes()


def test_coco_results_carry_the_users_ids_and_score_as_eval_does(run, shapes, tmp_path, command):
    dataset, ids = load_dataset(shapes / "val"), (90, 7, 0, 1)
    pictures = [
        writers.PictureLabels(
            PurePosixPath(each.name), each.size_wh, each.boxes_xyxy, each.labels, image_id=500 - index
        )
        for index, each in enumerate(dataset.samples)
    ]
    truth = write(tmp_path / "data/a.json", writers.coco_file(pictures, dataset.classes, ids))
    for sample in dataset.samples:
        write(truth.parent / sample.name, sample.path.read_bytes())
    command("predict", run, truth.parent, "--format", "coco", "--out", tmp_path / "out", "--threshold", 0.01)
    results = json.loads((tmp_path / "out/annotations.json").read_text())["annotations"]
    scores = multibox.score(write(tmp_path / "list.json", json.dumps(results)), truth)
    assert scores.ap == pytest.approx(multibox.evaluate(run, truth).ap, abs=0.002)


def test_the_check_page_stands_alone_and_keeps_text_as_text(tmp_path):
    write_voc(write_picture(tmp_path / "data/a.jpg").with_suffix(".xml"), [("<b>x</b>", 10, 10, 50, 50)])
    assert multibox.check(tmp_path / "data", out=tmp_path / "out").objects.fitted == 1
    page = (tmp_path / "out/check.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>" not in page
    assert page.count('src="') == page.count('src="data:image/') == 2
