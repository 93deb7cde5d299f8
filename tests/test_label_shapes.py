"""Shapes that are no plain box, long YOLO rows, and what becomes of a picture whose shapes cannot be used."""

import json

import numpy as np
import pytest
from labelling import kinds, load_files, objects_of, write, write_picture

from multibox.data.dataset import Mark
from multibox.data.loading import load_dataset
from multibox.errors import DataError

pytestmark = pytest.mark.quick

BOX = ("cat", 10, 20, 50, 60)
SQUARE = [10, 20, 50, 20, 50, 60, 10, 60]
VOC_BOX = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>60</ymax></bndbox>"
CVAT_BOX = '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60"/>'
LABELME_BOX = {"label": "cat", "points": [[10, 20], [50, 60]]}
KITTI_BOX = "cat 0.00 0 -1.5 10 20 50 60 1 1 1 0 0 9 0\n"


def coco(*annotations, pictures="a"):
    images = [{"id": name, "file_name": f"{name}.jpg"} for name in pictures]
    rows = [{"image_id": "a", "category_id": 1} | each for each in annotations]
    return {"x.json": json.dumps({"images": images, "categories": [{"id": 1, "name": "cat"}], "annotations": rows})}


def voc(*shapes):
    return f"<annotation>{''.join(f'<object><name>cat</name>{each}</object>' for each in shapes)}</annotation>"


def cvat(**pictures):
    images = "".join(f'<image name="{name}.jpg">{shapes}</image>' for name, shapes in pictures.items())
    return {"x.xml": f"<annotations>{images}</annotations>"}


def labelme(*shapes):
    return json.dumps({"shapes": shapes})


def studio(**pictures):
    def task(name, values):
        results = [{"original_width": 100, "original_height": 80, "value": each} for each in values]
        return {"data": {"image": f"{name}.jpg"}, "annotations": [{"result": results}]}

    return {"x.json": json.dumps([task(*each) for each in pictures.items()])}


def via(*regions):
    listed = [{"shape_attributes": shape, "region_attributes": attributes} for shape, attributes in regions]
    return {"x.json": json.dumps({"a.jpg9": {"filename": "a.jpg", "regions": listed}})}


def brush():
    """BOX as Label Studio packs it: a header, then runs of RGBA values with 16-bit lengths."""
    runs = [(4 * 2010, 0), *[(4 * 40, 255), (4 * 60, 0)] * 40, (4 * 1990, 0)]
    bits = f"{4 * 8000:032b}{7:05b}" + "1111" * 4 + "".join(f"100{n - 1:016b}{value:08b}" for n, value in runs)
    return np.packbits([int(bit) for bit in bits]).tolist()


POINTS = "<pt><x>10</x><y>20</y></pt><pt><x>50</x><y>30</y></pt><pt><x>30</x><y>60</y></pt>"
RECT = {"name": "rect", "x": 10, "y": 20, "width": 40, "height": 40}
SAME_BOX = {
    "coco polygon": coco({"bbox": [], "segmentation": [SQUARE]}),
    "coco pieces": coco({"bbox": [0, 0, 0, 0], "segmentation": [[10, 20, 15, 20, 15, 25], [50, 60, 45, 60, 45, 55]]}),
    "coco runs": coco({"segmentation": {"size": [80, 100], "counts": [820, *[40] * 79, 4020]}}),
    "robndbox": {"a.xml": voc("<robndbox><cx>30</cx><cy>40</cy><w>40</w><h>40</h><angle>1.570796</angle></robndbox>")},
    "labelme xml": {"a.xml": voc(f"<polygon><username>x</username>{POINTS}</polygon>")},
    "labelme xml mask": {"a.xml": voc(f"<segm>{VOC_BOX.replace('bndbox', 'box')}</segm>")},
    "labelme group": {
        "a.json": labelme(
            {"label": "cat", "points": [[10, 20], [20, 20], [20, 30]], "group_id": 0},
            {"label": "cat", "points": [[40, 50], [49, 59]], "group_id": 0, "shape_type": "mask"},
        )
    },
    "cvat group": cvat(
        a='<polygon label="cat" group_id="1" points="10,20;20,20;20,30"/>'
        '<mask label="cat" group_id="1" left="40" top="50" width="10" height="10"/>'
    ),
    "cvat ellipse": cvat(a='<ellipse label="cat" cx="30" cy="40" rx="20" ry="20" rotation="30"/>'),
    "studio ellipse": studio(
        a=[{"x": 30, "y": 50, "radiusX": 20, "radiusY": 25, "rotation": 90, "ellipselabels": ["cat"]}]
    ),
    "studio brush": studio(a=[{"format": "rle", "rle": brush(), "brushlabels": ["cat"]}]),
    "via ellipse": via(
        ({"name": "ellipse", "cx": 30, "cy": 40, "rx": 20, "ry": 20, "theta": 1}, {"pet": {"cat": True}})
    ),
}


@pytest.mark.parametrize("files", SAME_BOX.values(), ids=SAME_BOX)
def test_every_shape_gives_its_enclosing_box(tmp_path, files):
    dataset = load_files(tmp_path, files)
    assert (objects_of(dataset), kinds(dataset)) == ({"a.jpg": [BOX]}, [])


def test_a_turned_coco_box_is_enclosed(tmp_path):
    files = coco({"bbox": [20, 10, 20, 60], "segmentation": [], "attributes": {"rotation": 90.0}})
    assert objects_of(load_files(tmp_path, files)) == {"a.jpg": [("cat", 0, 30, 60, 50)]}


def test_packed_masks_give_the_boxes_of_pycocotools(tmp_path):
    masks, rng = pytest.importorskip("pycocotools.mask"), np.random.default_rng(0)
    pixels = np.zeros((80, 100, 30), np.uint8, order="F")
    for index in range(30):
        (top, bottom), (left, right) = np.sort(rng.choice(81, (2, 2), replace=False)) + np.array([0, 2])
        pixels[top:bottom, left:right, index] = rng.random(pixels[top:bottom, left:right, index].shape) < 0.9
    packed = masks.encode(pixels)
    files = coco(*({"segmentation": each | {"counts": each["counts"].decode()}} for each in packed))
    expected = masks.toBbox(packed)
    expected[:, 2:] += expected[:, :2]
    np.testing.assert_array_equal(load_files(tmp_path, files).samples[0].boxes_xyxy, expected)


PLAIN, STUDIO_BOX = {"bbox": [10, 20, 40, 40]}, {"x": 10, "y": 25, "width": 40, "height": 50, "labels": ["cat"]}
B_IS_UNUSABLE = {
    "coco": coco(PLAIN, PLAIN | {"image_id": "b"}, {"image_id": "b", "segmentation": [[1]]}, pictures="ba"),
    "voc": {"a.xml": voc(VOC_BOX), "b.xml": voc(VOC_BOX, "<spline/>")},
    "voc with only NaN": {"a.xml": voc(VOC_BOX), "b.xml": voc(VOC_BOX.replace("10", "nan"))},
    "damaged voc": {"a.xml": voc(VOC_BOX), "b.xml": voc(VOC_BOX)[:-9]},
    "yolo": {"a.txt": "0 .3 .5 .4 .5", "b.txt": "0 .3 .5 .4 .5\n0 .3 .5", "classes.txt": "cat"},
    "yolo zeroed by a crash": {"a.txt": "0 .3 .5 .4 .5", "b.txt": "\0" * 40, "classes.txt": "cat"},
    "kitti": {"a.txt": KITTI_BOX, "b.txt": KITTI_BOX + "cat 0 0"},
    "csv": {"x.csv": "file,class,x1,y1,x2,y2\nb.jpg,cat,1,2,30,40\nb.jpg,cat,1,2,x,40\na.jpg,cat,10,20,50,60"},
    "via table": {
        "x.csv": "filename\tregion_shape_attributes\tregion_attributes\nb.jpg\t\t{}\n"
        f'a.jpg\t{json.dumps(RECT)}\t{{"label": "cat"}}'
    },
    "cvat": cvat(b=CVAT_BOX + '<polygon label="cat" points="1,2;3"/>', a=CVAT_BOX),
    "a point for an object": {
        "a.json": labelme(LABELME_BOX),
        "b.json": labelme({"label": "cat", "points": [[5, 5]], "shape_type": "point"}),
    },
    "cut-off brush": studio(a=[STUDIO_BOX], b=[STUDIO_BOX, {"rle": brush()[:50], "brushlabels": ["cat"]}]),
}


@pytest.mark.parametrize("files", B_IS_UNUSABLE.values(), ids=B_IS_UNUSABLE)
def test_a_picture_with_a_shape_that_cannot_be_read_is_never_background(tmp_path, files):
    write_picture(tmp_path / "b.jpg")
    dataset = load_files(tmp_path, files, unlabelled="background")
    assert objects_of(dataset) == {"a.jpg": [BOX]}
    assert {"bad_shape", "bad_row", "unreadable_labels"} & set(kinds(dataset))


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": labelme({"label": "__ignore__", "points": [[60, 0], [90, 30]]}, LABELME_BOX)},
        {"a.txt": "DontCare -1 -1 -10 60 0 90 30 -1 -1 -1 -1000 -1000 -1000 -10\n" + KITTI_BOX},
        via((RECT, {"label": "cat"}), ({"name": "rect", "x": 60, "y": 0, "width": 30, "height": 30}, {})),
    ],
)
def test_an_ignored_or_nameless_area_is_a_crowd_and_no_class(tmp_path, files):
    dataset = load_files(tmp_path, files)
    (sample,) = dataset.samples
    assert (dataset.classes, sample.marks.tolist()) == (("cat",), [Mark.PLAIN, Mark.CROWD])
    assert sample.boxes_xyxy.tolist() == [[10, 20, 50, 60], [60, 0, 90, 30]]


def test_cvat_tags_and_lines_are_no_classes(tmp_path):
    types = {"night": "tag", "dog": "any", "rain": "any", "cat": "rectangle", "lane": "polyline"}
    declared = "".join(f"<label><name>{name}</name><type>{kind}</type></label>" for name, kind in types.items())
    meta = f"<annotations><meta><job><labels>{declared}</labels></job></meta>"
    text = cvat(a=f'<tag label="rain"/>{CVAT_BOX}')["x.xml"].replace("<annotations>", meta)
    assert load_files(tmp_path, {"x.xml": text}).classes == ("dog", "cat")


def test_cvat_tracks_label_every_frame(tmp_path):
    keys = ((2, 0, 0), (6, 20, 0), (8, 20, 1))
    boxes = "".join(f'<box frame="{n}" outside="{out}" xtl="{x}" ytl="5" xbr="50" ybr="60"/>' for n, x, out in keys)
    meta = "<task><start_frame>0</start_frame><stop_frame>8</stop_frame><frame_filter>step=2</frame_filter></task>"
    write(tmp_path / "x.xml", f'<annotations><meta>{meta}</meta><track label="cat">{boxes}</track></annotations>')
    for frame in range(0, 9, 2):
        write_picture(tmp_path / f"images/frame_{frame:06}.PNG")
    assert [[box[1] for box in each] for each in objects_of(load_dataset(tmp_path)).values()] == [
        [],
        [0],
        [10],
        [20],
        [],
    ]


def test_label_studio_s_short_export_counts_a_task_once_and_no_unlabelled_one(tmp_path):
    region = STUDIO_BOX | {"original_width": 100, "original_height": 80}
    first, second = ({"id": 1, "image": "a.jpg", "annotation_id": 5, "tag": [region | {"x": x}]} for x in (30, 10))
    write_picture(tmp_path / "b.jpg")
    files = {"x.json": json.dumps([{"id": 2, "image": "b.jpg"}, first, second])}
    dataset = load_files(tmp_path, files, unlabelled="background")
    assert (objects_of(dataset), kinds(dataset)) == ({"a.jpg": [BOX]}, ["unlabelled_task"])


def test_via_asks_which_attribute_is_the_class(tmp_path):
    files = via((RECT, {"pet": "cat", "mood": "calm"}))
    with pytest.raises(DataError, match=r"'pet', 'mood'.*--class-attribute"):
        load_files(tmp_path, files)
    assert objects_of(load_files(tmp_path, files, class_attribute="pet")) == {"a.jpg": [BOX]}


def test_hugging_face_class_names_come_from_the_card(tmp_path):
    card = "---\ndataset_info:\n  features:\n  - name: objects\n    sequence:\n    - name: category\n      dtype:\n"
    card += "        class_label:\n          names:\n            '0': dog\n            '1': cat\n---\n# Pets"
    row = {"file_name": "a.jpg", "objects": [{"bbox": [10, 20, 40, 40], "category": 1}]}
    assert objects_of(load_files(tmp_path, {"metadata.jsonl": json.dumps(row), "README.md": card})) == {"a.jpg": [BOX]}


def yolo_boxes(folder, rows, **options):
    files = {"a.txt": "\n".join(f"0 {row}" for row in rows), "classes.txt": "cat"}
    return [list(box[1:]) for box in objects_of(load_files(folder, files, **options))["a.jpg"]]


@pytest.mark.parametrize(
    ("rows", "first_box"),
    [
        ([".5 .5 .5 .5 .87 1", ".2 .2 .1 .1 .55 2"], [25, 20, 75, 60]),
        ([".5 .5 .5 .5 1", ".2 .2 .1 .1 2"], [25, 20, 75, 60]),
        ([".5 .5 .2 .2 .45 .45 .55 .45 .5 .55"], [40, 32, 60, 48]),
        ([".5 .5 .2 .2 .45 .45 2 0 0 0"], [40, 32, 60, 48]),
        ([".5 .25 .75 .5 .5 .75 .25 .5"], [25, 20, 75, 60]),
        ([".5 .25 .75 .5 .5 .75 .25 .5 .9"], [25, 20, 75, 60]),
        ([".5 .25 .75 .5 .5 .75 .25 .5 .9 1", ".5 .25 .75 .5 .5 .75 .25 .5 .9 2"], [25, 20, 75, 60]),
        ([".4 .4 .6 .4 .5 .5", ".4 .4 .6 .4 .6 .6 .5 .7 .4 .6"], [40, 32, 60, 40]),
        ([".5 .5 .2 .2 .4 .4 .6 .4 .5 .6"], [40, 32, 60, 48]),
        ([".5 .5 .5 .1 -90"], [46, 15, 54, 65]),
        ([".5 .5 .5 .1 1.570796"], [46, 15, 54, 65]),
    ],
)
def test_long_yolo_rows_are_judged_together(tmp_path, rows, first_box):
    assert yolo_boxes(tmp_path, rows)[0] == first_box


@pytest.mark.parametrize(
    ("row", "readings"),
    [
        (".5 .5 .5 .1 90", {"degrees": [46, 15, 54, 65], "box": [25, 36, 75, 44]}),
        (".5 .5 .5 .1 90 .8", {"degrees": [46, 15, 54, 65]}),
        (".4 .4 .6 .4 .5 .5", {"polygon": [40, 32, 60, 40], "box": [10, 16, 70, 48]}),
    ],
)
def test_yolo_rows_that_fit_two_readings_stop_until_one_is_chosen(tmp_path, row, readings):
    with pytest.raises(DataError, match=r"a\.txt, line 1.*--yolo-columns"):
        yolo_boxes(tmp_path, [row])
    assert {choice: yolo_boxes(tmp_path, [row], yolo_columns=choice)[0] for choice in readings} == readings


@pytest.mark.parametrize("corners", [3, 4, 5, 17])
@pytest.mark.parametrize("kind", ["polygon", "keypoints"])
def test_polygons_and_keypoints_of_one_length_are_told_apart(tmp_path, kind, corners):
    rng, rows, expected = np.random.default_rng(corners), [], []
    for _ in range(60):
        centre, size = rng.uniform(0.2, 0.8, 2), rng.uniform(0.1, 0.35, 2)
        if kind == "polygon":
            angles = (np.arange(corners) + rng.uniform(0, 0.5, corners)) * 2 * np.pi / corners + rng.uniform(0, 7)
            points = centre + size / 2 * np.stack([np.cos(angles), np.sin(angles)], 1)
            values, box = points.ravel(), [*points.min(0), *points.max(0)]
        else:
            values = [*centre, *size, *(centre + size * rng.uniform(-0.5, 0.5, (corners, 2))).ravel()]
            box = [*(centre - size / 2), *(centre + size / 2)]
        rows.append(" ".join(map(str, values)))
        expected.append(np.multiply(box, [100, 80] * 2))
    np.testing.assert_allclose(yolo_boxes(tmp_path, rows), expected, atol=0.01)
