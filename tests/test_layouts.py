"""Finding labels, pictures and splits, however they are arranged."""

import json
import shutil
import unicodedata

import pytest
from labelling import kinds, objects_of, write, write_coco, write_picture, write_voc

from multibox.data.holdout import training_splits
from multibox.data.loading import load_dataset
from multibox.data.options import DataOptions
from multibox.errors import DataError, UsageError

pytestmark = pytest.mark.quick

CAT, DOG = ("cat", 10, 20, 50, 60), ("dog", 30, 8, 90, 40)
CAT_ROW, DOG_ROW = "0 0.3 0.5 0.4 0.5\n", "1 0.6 0.3 0.6 0.4\n"
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"


def pair(folder, name, objects=(CAT,)):
    write_voc(write_picture(folder / name).with_suffix(".xml"), objects)


def split_names(dataset):
    return {name: [sample.name for sample in samples] for name, samples in dataset.splits.items()}


@pytest.mark.parametrize("above", ["", "VOCdevkit/VOC2007"])
def test_a_voc_tree(tmp_path, above):
    root = tmp_path / above
    for name in "abc":
        write_picture(root / f"JPEGImages/{name}.jpg")
        write_picture(root / f"SegmentationClass/{name}.png")
        write_voc(root / f"Annotations/{name}.xml", [CAT], filename="a.jpg")
    lists = {
        "Main/train": "a  1\r\n",
        "Main/val": "\ufeffb\n\n",
        "Main/test": "c",
        "Main/cat_train": "b -1",
        "Layout/train": "c",
    }
    for name, text in lists.items():
        write(root / f"ImageSets/{name}.txt", text)
    dataset = load_dataset(tmp_path)
    assert split_names(dataset) == {"train": ["a.jpg"], "val": ["b.jpg"], "test": ["c.jpg"]}
    assert (dataset.format, kinds(dataset)) == ("voc", [])
    assert dataset.notes == ["Masks or previews of labelled pictures, in SegmentationClass, not used: 3."]


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
@pytest.mark.parametrize(
    "paths", ["train: ../train/images\nval: ../valid/images", "path: /gone\ntrain: C:\\x\\images\\train", ""]
)
def test_yolo_splits_with_the_same_file_names(tmp_path, layout, paths):
    for split, row in (("train", CAT_ROW), ("valid", DOG_ROW)):
        write_picture(tmp_path / layout.format(split=split, kind="images") / "1.jpg")
        write(tmp_path / layout.format(split=split, kind="labels") / "1.txt", row)
    write(tmp_path / "data.yaml", f"{paths}\nnames: [cat, dog]\ndownload: touch {tmp_path}/ran")
    for data in (tmp_path, tmp_path / "data.yaml"):
        dataset = load_dataset(data)
        assert (objects_of(dataset, "train"), objects_of(dataset, "val")) == ({"1.jpg": [CAT]}, {"1.jpg": [DOG]})
        assert "valid" in dataset.splits["val"][0].path.parts
    assert not (tmp_path / "ran").exists()


def test_a_data_yaml_may_name_its_own_folders_elsewhere(tmp_path):
    for folder in ("day", "night"):
        write_picture(tmp_path / f"sets/x/images/{folder}/{folder}.jpg")
        write(tmp_path / f"sets/x/labels/{folder}/{folder}.txt", CAT_ROW)
    config = write(
        tmp_path / "configs/x.yaml", "path: ../sets/x\ntrain: images/day\nval: [images/night]\nnames: {0: cat}"
    )
    assert split_names(load_dataset(config)) == {"train": ["day.jpg"], "val": ["night.jpg"]}


def test_darknet(tmp_path):
    for name in "ab":
        write(write_picture(tmp_path / f"obj/{name}.jpg").with_suffix(".txt"), DOG_ROW)
    for name, text in {
        "obj.names": "cat\ndog\n\n",
        "train.txt": "data/obj/a.jpg",
        "valid.txt": "D:\\obj\\b.jpg",
    }.items():
        write(tmp_path / name, text)
    dataset = load_dataset(tmp_path)
    assert (objects_of(dataset, "train"), objects_of(dataset, "val")) == ({"a.jpg": [DOG]}, {"b.jpg": [DOG]})


def test_the_coco_layout_with_splits_numbered_differently(tmp_path):
    for split, ids in (("train", {"cat": 1, "dog": 7}), ("val", {"dog": 0, "cat": 90})):
        write_picture(tmp_path / f"{split}2017/1.jpg")
        write_coco(tmp_path / f"annotations/instances_{split}2017.json", {"1.jpg": [CAT, DOG]}, ids)
    dataset = load_dataset(tmp_path)
    assert objects_of(dataset, "train") == objects_of(dataset, "val") == {"1.jpg": [CAT, DOG]}
    (sample,) = load_dataset(tmp_path / "annotations/instances_val2017.json").samples
    assert (sample.path.parent.name, sample.category_ids) == ("val2017", {"dog": 0, "cat": 90})


def test_awkward_names_and_hidden_files(tmp_path):
    names = ["UPPER.JPG", "two.dots here.jpeg", unicodedata.normalize("NFD", "고양이.png")]
    for name in names:
        write_picture(tmp_path / "images" / name)
    written = ["C:\\Users\\me\\upper.jpg", "/home/me/two.dots here.jpg", "고양이.png"]
    write_coco(tmp_path / "labels.json", {name: [CAT] for name in written}, {"cat": 1})
    for junk in ("__MACOSX/images/UPPER.JPG", "._labels.json", ".DS_Store", "images/._UPPER.JPG"):
        write(tmp_path / junk, b"\x00\x05\x16\x07")
    dataset = load_dataset(tmp_path)
    assert (objects_of(dataset), kinds(dataset)) == ({name: [CAT] for name in names}, [])


def test_the_same_labels_twice_count_once_with_the_splits_of_either(tmp_path):
    pair(tmp_path, "a.jpg"), pair(tmp_path, "b.jpg")
    for split, name in (("train", "a"), ("test", "b")):
        write(tmp_path / f"data/{split}_labels.csv", f"{HEADER}{name}.jpg,100,80,cat,10,20,50,60")
    assert split_names(load_dataset(tmp_path)) == {"train": ["a.jpg"], "test": ["b.jpg"]}

    write(tmp_path / "data/test_labels.csv", f"{HEADER}b.jpg,100,80,cat,30,20,50,60")
    with pytest.raises(DataError, match=r"different labels for b.jpg.*b.xml.*test_labels.csv.*--format voc"):
        load_dataset(tmp_path)
    assert objects_of(load_dataset(tmp_path, DataOptions(format="voc")))["b.jpg"] == [CAT]


def test_two_class_lists_must_agree(tmp_path):
    write(write_picture(tmp_path / "train/a.jpg").with_suffix(".txt"), CAT_ROW)
    write(tmp_path / "a.yaml", "names: [cat, dog]"), write(tmp_path / "b.yml", "names: {0: cat, 1: dog}")
    assert objects_of(load_dataset(tmp_path)) == {"a.jpg": [CAT]}
    write(tmp_path / "b.yml", "names: [dog, cat]")
    with pytest.raises(DataError, match=r"a.yaml and .*b.yml"):
        load_dataset(tmp_path)
    assert objects_of(load_dataset(tmp_path / "a.yaml")) == {"a.jpg": [CAT]}


def test_several_folders_merge_by_class_name(tmp_path):
    pair(tmp_path / "one", "a.jpg", [DOG])
    write(write_picture(tmp_path / "two/train/a.jpg").with_suffix(".txt"), CAT_ROW + DOG_ROW)
    write(tmp_path / "two/classes.txt", "cat\ndog")
    dataset = load_dataset([tmp_path / "one", tmp_path / "two"])
    assert sorted(each.labels.tolist() for each in dataset.splits["train"]) == [[0, 1], [1]]
    assert dataset.classes == ("cat", "dog")


def test_nothing_found_says_where_it_looked(tmp_path, command):
    write_picture(tmp_path / "a.jpg")
    done = command("check", tmp_path)
    assert done.status == 1
    assert all(word in done.err for word in (str(tmp_path), "COCO", "--images"))


def test_pictures_elsewhere_need_images(tmp_path, command):
    write_picture(tmp_path / "far/away/from/here/a.jpg")
    labels = write_voc(tmp_path / "x/y/z/a.xml", [CAT]).parent
    done = command("check", labels, "--json")
    assert (done.status, done.json["problems"][0]["kind"]) == (1, "no_pictures")
    assert command("check", labels, "--images", tmp_path / "far").status == 0


def test_missing_labels_missing_pictures_and_empty_pictures_are_told_apart(tmp_path, command):
    pair(tmp_path, "a.jpg"), pair(tmp_path, "empty.jpg", []), pair(tmp_path, "cut.jpg")
    write(tmp_path / "cut.jpg", (tmp_path / "cut.jpg").read_bytes()[:2000])
    write_picture(tmp_path / "unlabelled.jpg"), write_voc(tmp_path / "gone.xml", [CAT], filename="a.jpg")
    report = command("check", tmp_path, "--json").json
    assert report["splits"] == {"all": {"images": 2, "boxes": 1, "empty": 1, "classes": {"cat": 1}}}
    found = {each["kind"]: each["file"] for each in report["problems"]}
    expected = {
        "no_labels": "unlabelled.jpg",
        "missing_picture": "gone.xml",
        "unreadable_picture": "cut.jpg",
        "rare_class": "",
    }
    assert found == {kind: str(tmp_path / name) for kind, name in expected.items()}


def test_a_label_never_takes_another_splits_picture(tmp_path):
    for name in ("train/labels/1.txt", "train/labels/2.txt", "valid/labels/1.txt"):
        write(tmp_path / name, CAT_ROW)
    write_picture(tmp_path / "valid/images/1.jpg"), write_picture(tmp_path / "train/images/2.jpg")
    assert split_names(load_dataset(tmp_path)) == {"train": ["2.jpg"], "val": ["1.jpg"]}


def test_namesakes_are_told_apart_by_their_written_folders_or_reported(tmp_path):
    for folder in ("monday", "tuesday"):
        write_picture(tmp_path / folder / "1.jpg")
    write_coco(tmp_path / "a.json", {"tuesday/1.jpg": [CAT], "1.jpg": [DOG]}, {"cat": 1, "dog": 2})
    dataset = load_dataset(tmp_path)
    assert [sample.path.parent.name for sample in dataset.samples] == ["tuesday"]
    assert "ambiguous_picture" in kinds(dataset)


def test_class_and_split_problems_and_their_remedies(tmp_path):
    pair(tmp_path / "train", "a.jpg", [CAT, CAT, ("Cat", 1, 1, 9, 9)]), pair(tmp_path / "val", "b.jpg", [DOG])
    shutil.copy(tmp_path / "train/a.jpg", tmp_path / "val/b.jpg")
    assert kinds(load_dataset(tmp_path)) == ["class_not_in_training", "duplicate", "similar_classes"]
    dataset = load_dataset(tmp_path, DataOptions(rename={"Cat": "cat"}, classes=["cat"]))
    assert (dataset.classes, [len(each.labels) for each in dataset.samples]) == (("cat",), [3, 0])
    assert training_splits(dataset, None, None, 0).validation == []
    with pytest.raises(UsageError, match="'cow'"):
        load_dataset(tmp_path, DataOptions(classes=["cow"]))


def test_a_cut_validation_split_is_stable_and_keeps_copies_together(tmp_path):
    def held_out():
        splits = training_splits(load_dataset(tmp_path), None, None, 0)
        assert not set(splits.train) & set(splits.validation)
        return {sample.name for sample in splits.validation}

    for number in range(80):
        pair(tmp_path / "train", f"{number}.jpg")
    pair(tmp_path / "test", "test.jpg")
    before = held_out()
    assert 2 <= len(before) <= 16
    for number in range(80):
        pair(tmp_path / "train", f"copy{number}.jpg")
        shutil.copy(tmp_path / f"train/{number}.jpg", tmp_path / f"train/copy{number}.jpg")
    assert held_out() == before | {f"copy{name}" for name in before}


def test_overlapping_splits_never_validate_on_a_training_picture(tmp_path):
    for number in range(40):
        pair(tmp_path / ("val" if number % 2 else "train"), f"{number}.jpg")
    splits = training_splits(load_dataset(tmp_path), "trainval", None, 0)
    assert len({*splits.train, *splits.validation}) == len(splits.train) + len(splits.validation) == 40
    assert len(splits.train) > 25


def test_a_huge_label_file_is_refused_unread(tmp_path):
    with write(tmp_path / "a.json", json.dumps({})).open("ab") as file:
        file.truncate(2_100_000_000)
    with pytest.raises(DataError, match=r"2.1 GB.*--max-label-gigabytes"):
        load_dataset(tmp_path)


def test_a_picture_called_test_is_not_a_split_and_a_strangers_class_list_is_not_used(tmp_path):
    write(tmp_path / "classes.txt", "unicorn")
    write(write_picture(tmp_path / "mine/test.jpg").with_suffix(".txt"), CAT_ROW)
    dataset = load_dataset(tmp_path / "mine")
    assert (split_names(dataset), dataset.classes, kinds(dataset)) == (
        {"all": ["test.jpg"]},
        ("0",),
        ["no_class_names"],
    )


def yolo(root, folder, *names, row=CAT_ROW):
    """Pictures in images/FOLDER and, unless `row` is None, their labels in labels/FOLDER."""
    write(root / "classes.txt", "cat\ndog")
    for name in names:
        write_picture(root / f"images/{folder}/{name}.jpg")
        if row is not None:
            write(root / f"labels/{folder}/{name}.txt", row)


def boxes_by_path(dataset, root):
    return {sample.path.relative_to(root).as_posix(): len(sample.labels) for sample in dataset.samples}


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("test_tubes valid_tickets train_cars beakers", "all all all all"),
        ("test_tubes valid_tickets train_cars", "all all all"),
        ("test_tubes", "all"),
        ("train/test_tubes train/beakers val/test_tubes", "train train val"),
        ("cars_train cars_val", "train val"),
        ("Drone2019-train Drone2019-val Drone2019-test-dev", "train val test"),
        ("obj_train_data obj_valid_data", "train val"),
        ("train test_night", "train test"),
        ("Training_Images beakers", "train unlisted"),
    ],
)
def test_a_name_makes_a_split_only_among_its_like(tmp_path, folders, splits):
    for number, folder in enumerate(folders.split()):
        pair(tmp_path / "folders" / folder, f"{number}.jpg")
        write_picture(tmp_path / f"files/{number}.jpg")
        write_coco(tmp_path / f"files/{folder}.json", {f"{number}.jpg": [CAT]}, {"cat": 1})
    for root in ("folders", "files"):
        found = {name: split for split, names in split_names(load_dataset(tmp_path / root)).items() for name in names}
        assert [found[name] for name in sorted(found)] == splits.split()


@pytest.mark.parametrize("labels", ["labels/{}", "{}/labels", "truth/{}"])
@pytest.mark.parametrize("cam2_has_pictures", [True, False])
def test_an_orphan_label_never_lands_on_a_namesake(tmp_path, labels, cam2_has_pictures):
    for name in ("cam1/1.jpg", "cam1/2.jpg", *["cam2/1.jpg"] * cam2_has_pictures):
        write_picture(tmp_path / "raw" / name)
    for folder, name, objects in (("cam1", 1, [CAT]), ("cam2", 1, [DOG, DOG]), ("cam2", 2, [DOG])):
        orphan = write_voc(tmp_path / labels.format(folder) / f"{name}.xml", objects)
    dataset = load_dataset(tmp_path)
    expected = {"cam1/1.jpg": 1} | ({"cam2/1.jpg": 2} if cam2_has_pictures else {})
    assert boxes_by_path(dataset, tmp_path / "raw") == expected
    reported = {(each.kind, each.file) for each in dataset.problems}
    assert {("missing_picture", str(orphan)), ("no_labels", str(tmp_path / "raw/cam1/2.jpg"))} <= reported


def test_labels_beside_the_pictures_folder_still_mirror_it(tmp_path):
    yolo(tmp_path, "cam1", 1, 2), yolo(tmp_path, "cam2", 1, 3)
    write(tmp_path / "labels/cam2/2.txt", DOG_ROW)
    dataset = load_dataset(tmp_path / "labels/cam2", {"unlabelled": "skip"})
    assert list(boxes_by_path(dataset, tmp_path / "images")) == ["cam2/1.jpg", "cam2/3.jpg"]


def test_the_namesake_of_an_orphan_label_is_not_taken_for_a_background(tmp_path):
    yolo(tmp_path, "cam1", 1), yolo(tmp_path, "cam2", 1), yolo(tmp_path, "cam1", 2, row=None)
    write(tmp_path / "labels/cam2/2.txt", DOG_ROW)
    assert kinds(load_dataset(tmp_path)) == ["missing_picture", "no_labels"]


def test_a_cameras_original_beside_the_labelled_picture_is_only_reported(tmp_path):
    yolo(tmp_path, "", "a"), write(tmp_path / "images/a.dng", "raw")
    dataset = load_dataset(tmp_path)
    assert (objects_of(dataset), kinds(dataset)) == ({"a.jpg": [CAT]}, ["no_labels"])


def test_an_orphan_row_never_lands_on_a_namesake(tmp_path):
    for name in ("cam1/1.jpg", "cam1/2.jpg", "cam2/1.jpg"):
        write_picture(tmp_path / "images" / name)
    rows = {"cam1/1.jpg": [CAT], "D:\\x\\cam2\\1.jpg": [DOG, DOG], "cam2/2.jpg": [DOG], "cam3/1.jpg": [DOG]}
    write_coco(tmp_path / "a.json", rows, {"cat": 1, "dog": 2})
    dataset = load_dataset(tmp_path)
    assert boxes_by_path(dataset, tmp_path / "images") == {"cam1/1.jpg": 1, "cam2/1.jpg": 2}
    assert kinds(dataset) == ["missing_picture", "missing_picture", "no_labels"]


def test_two_versions_of_the_labels_stop_the_reading(tmp_path):
    yolo(tmp_path, "", "a")
    write(tmp_path / "labels_v2/a.txt", DOG_ROW)
    with pytest.raises(DataError, match="labels_v2"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("pool", ["set/pool", "pool"])
@pytest.mark.parametrize("paths", ["", "train: images/train\nval: images/val\n"])
def test_splits_linked_to_one_folder(tmp_path, pool, paths):
    root = tmp_path / "set"
    for name, split in zip("abcd", ["train", "train", "train", "val"], strict=True):
        write_picture(tmp_path / pool / f"{name}.jpg"), write(root / f"labels/{split}/{name}.txt", CAT_ROW)
    (root / "images").mkdir()
    for link in (root / "images/train", root / "images/val", tmp_path / pool / "circle"):
        link.symlink_to(tmp_path / pool)
    write(root / "data.yaml", f"{paths}names: [cat]")
    dataset = load_dataset(root)
    assert (split_names(dataset), kinds(dataset)) == ({"train": ["a.jpg", "b.jpg", "c.jpg"], "val": ["d.jpg"]}, [])


def test_a_second_way_to_a_folder_counts_nothing_twice(tmp_path):
    pair(tmp_path / "v2", "a.jpg")
    (tmp_path / "latest").symlink_to(tmp_path / "v2")
    assert len(load_dataset(tmp_path).samples) == 1


@pytest.mark.parametrize("prefix", ["1a2b3c4d-", "1a2b3c4d__", "12345678-"])
def test_label_studios_prefix_in_any_export(tmp_path, prefix):
    uploads = {"a.jpg": "a", "my cat (2).jpg": "my_cat_2", "b c.jpg": "b%20c"}
    for name, upload in uploads.items():
        write_picture(tmp_path / "images" / name)
        write(tmp_path / f"labels/{prefix}{upload}.txt", CAT_ROW)
        write_voc(tmp_path / f"Annotations/{prefix}{upload}.xml", [CAT])
    write_coco(tmp_path / "result.json", {f"images/{prefix}{each}.jpg": [CAT] for each in uploads.values()}, {"cat": 0})
    write(tmp_path / "classes.txt", "cat"), write(tmp_path / "labels/20240131-a.txt", CAT_ROW * 2)
    for format in ("yolo", "voc", "coco"):
        assert objects_of(load_dataset(tmp_path, {"format": format})) == {name: [CAT] for name in uploads}


def test_a_converted_copy_of_the_data_counts_once_with_its_splits(tmp_path):
    for name, split in (("a", "train"), ("b", "val")):
        pair(tmp_path / "original", f"{name}.jpg"), yolo(tmp_path / "converted", split, name)
        shutil.copy(tmp_path / f"original/{name}.jpg", tmp_path / f"converted/images/{split}")
    dataset = load_dataset(tmp_path)
    assert (split_names(dataset), kinds(dataset)) == ({"train": ["a.jpg"], "val": ["b.jpg"]}, [])


@pytest.mark.parametrize("first", ["trainval test", "train val trainval", "train test", "val", "trainval"])
@pytest.mark.parametrize("second", ["", "train", "trainval"])
def test_every_folders_training_pictures_train(tmp_path, first, second):
    for split in first.split():
        pair(tmp_path / "one" / split, f"{split}.jpg")
    pair(tmp_path / "two" / second, "extra.jpg")
    dataset = load_dataset([tmp_path / "one", tmp_path / "two"])
    names = {sample.name for sample in training_splits(dataset, None, "none", 0).train}
    assert names == {"extra.jpg", f"{first.split()[0]}.jpg"} - {"val.jpg"}
    assert "extra.jpg" in {sample.name for sample in training_splits(dataset, "trainval", "none", 0).train}


def test_yolo_pictures_without_a_label_file_are_backgrounds_unless_they_are_most(tmp_path, command):
    yolo(tmp_path, "train/dogs", 1, 2), yolo(tmp_path, "train/not_dogs", 1, 2, row=None)
    yolo(tmp_path, "val", "a"), yolo(tmp_path, "val", "b", "c", row=None), yolo(tmp_path, "test", "d", row=None)
    write_picture(tmp_path / "cover.jpg")
    for mode, pictures, reported in (("auto", [4, 1], 4), ("skip", [2, 1], 6), ("background", [5, 3, 1], 0)):
        report = command("check", tmp_path, "--unlabelled", mode, "--json").json
        assert [each["images"] for each in report["splits"].values()] == pictures
        assert [each["kind"] for each in report["problems"]] == ["no_labels"] * reported
    assert "no objects: 2 (train 2)" in command("check", tmp_path).out


def test_a_false_alarm_on_a_background_lowers_the_score(tmp_path, command):
    yolo(tmp_path / "set", "val", 1), yolo(tmp_path / "set", "val", 2, row=None)
    results = write(tmp_path / "comp4_det_val_cat.txt", "2 0.9 10 20 50 60\n1 0.8 10 20 50 60")
    done = command("score", results, tmp_path / "set", "--json")
    assert (done.json["ap50"], "(val 1)" in done.err) == (pytest.approx(0.5), True)


def test_backgrounds_in_other_formats_are_asked_for_and_never_have_unreadable_labels(tmp_path):
    pair(tmp_path / "set", "a.jpg"), pair(tmp_path / "set", "broken.jpg"), write(tmp_path / "set/broken.xml", "<a")
    write_picture(tmp_path / "set/empty.jpg"), write_picture(tmp_path / "negatives/sky.jpg")
    assert list(objects_of(load_dataset(tmp_path / "set"))) == ["a.jpg"]
    dataset = load_dataset([tmp_path / "set", tmp_path / "negatives"], {"unlabelled": "background"})
    assert objects_of(dataset) == {"a.jpg": [CAT], "empty.jpg": [], "sky.jpg": []}
