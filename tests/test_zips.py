"""A zip is read as the folder it holds."""

import os
import zipfile

import pytest
from labelling import objects_of, write, write_picture, write_voc

from multibox.data import archives
from multibox.data.loading import load_dataset
from multibox.errors import DataError

pytestmark = pytest.mark.quick

CAT = ("cat", 10, 20, 50, 60)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/multibox/zips"


@pytest.fixture
def pack(tmp_path):
    """Zips a picture or its labels under each of the names."""
    files = {"jpg": write_picture(tmp_path / "parts/a.jpg"), "xml": write_voc(tmp_path / "parts/a.xml", [CAT])}

    def pack(*names, called="set.zip", **others):
        with zipfile.ZipFile(write(tmp_path / "user/downloads" / called, ""), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in ({name: files[name[-3:]].read_bytes() for name in names} | others).items():
                archive.writestr(name, content)
        return tmp_path / "user/downloads" / called

    return pack


def test_a_zip_is_unpacked_once_and_away_from_the_users_files(pack, cache):
    path = pack(
        "set/train/고양이.jpg", "set/train/고양이.xml", "set\\valid\\b.jpg", "set\\valid\\b.xml", "__MACOSX/c.jpg"
    )
    dataset = load_dataset(path)
    assert (objects_of(dataset, "train"), objects_of(dataset, "val")) == ({"고양이.jpg": [CAT]}, {"b.jpg": [CAT]})
    assert [each.path for each in load_dataset(path.parent).samples] == [each.path for each in dataset.samples]
    assert (list(path.parent.iterdir()), len(list(cache.iterdir()))) == ([path], 1)
    assert list(objects_of(load_dataset(pack("new.jpg", "new.xml")))) == ["new.jpg"]


def test_zipped_labels_find_the_pictures_beside_the_zip(pack):
    path = pack("Annotations/a.xml")
    picture = write_picture(path.parent / "images/a.jpg")
    assert [each.path for each in load_dataset(path).samples] == [picture]


def test_no_member_lands_outside(pack, tmp_path):
    dataset = load_dataset(pack("../../a.jpg", "../../a.xml", f"{tmp_path}/b.jpg", f"{tmp_path}/b.xml"))
    assert sorted(objects_of(dataset)) == ["a.jpg", "b.jpg"]
    assert all("set.zip" in path.parts for path in tmp_path.rglob("[ab].*") if path.parent.name != "parts")


def test_too_large_and_damaged_zips_are_refused_and_leave_nothing(pack, cache, monkeypatch):
    monkeypatch.setattr(archives, "_HARMLESS_BYTES", 1e6)
    path = pack("a.jpg", "a.xml", zeros=bytes(10**7))
    with pytest.raises(DataError, match=r"set.zip would unpack to .*unpack it yourself"):
        load_dataset(path)
    with pytest.raises(DataError, match=r"zeros in .*--max-label-gigabytes"):
        load_dataset(path, {"max_label_gigabytes": 0.001})
    whole = pack("a.jpg", "a.xml").read_bytes()
    for damaged in (whole[:-200], whole[:500] + bytes(50) + whole[550:], b"<html>"):
        with pytest.raises(DataError, match=r"set.zip cannot be unpacked"):
            load_dataset(write(path, damaged))
    assert not list(cache.iterdir())


def test_a_full_cache_drops_what_has_not_been_opened_for_a_day(pack, cache, monkeypatch):
    monkeypatch.setattr(archives, "_CACHE_BYTES", 0)
    old, recent = (load_dataset(pack("a.jpg", "a.xml", called=name)).samples[0].path for name in ("1.zip", "2.zip"))
    os.utime(old.parents[1], (0, 0))
    load_dataset(pack("a.jpg", "a.xml"))
    assert (old.exists(), recent.exists()) == (False, True)
    with pytest.raises(DataError, match=r"several zips.*1.zip, 2.zip, set.zip"):
        load_dataset(cache.parents[2] / "user/downloads")


def test_names_in_another_encoding_need_it_named(pack):
    path = pack("XX.jpg", "XX.xml")
    write(path, path.read_bytes().replace(b"XX.", "狗.".encode("gbk")))
    with pytest.raises(DataError, match="--encoding"):
        load_dataset(path)
    assert list(objects_of(load_dataset(path, {"encoding": "gbk"}))) == ["狗.jpg"]
