"""The table of formats, and the loop that hands each file to its reader."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from multibox.data.dataset import Problem
from multibox.data.formats import (
    coco,
    createml,
    cvat,
    hugging_face,
    kitti,
    label_studio,
    labelme,
    table,
    unread,
    via,
    voc,
    yolo,
)
from multibox.data.formats.label_file import LabelFile, Surroundings
from multibox.data.formats.syntax import EncodingError, UnreadableError
from multibox.data.labels import Entry, Labels


def _always(_: LabelFile) -> bool:
    return True


def _never(_: LabelFile) -> bool:
    return False


class Reader(NamedTuple):
    name: str  # for --format
    title: str
    suffixes: tuple[str, ...]
    recognises: Callable[[LabelFile], bool]
    read: Callable[[LabelFile, Labels], None]
    is_for_one_picture: Callable[[LabelFile], bool] = _never  # such files make one source with their folder


_TABLES = (".csv", ".tsv")
# Where formats agree, the first is kept: earlier ones say more, such as ids and which objects are difficult.
READERS = (
    Reader("coco", "COCO JSON", (".json",), coco.recognises, coco.read),
    Reader("voc", "VOC XML", (".xml",), voc.recognises, voc.read, _always),
    Reader("cvat", "CVAT XML", (".xml",), cvat.recognises, cvat.read),
    Reader("csv", "CSV with xmin, ymin, xmax and ymax columns", _TABLES, table.recognises, table.read),
    Reader("kitti", "KITTI text", (".txt",), kitti.recognises, kitti.read, _always),
    Reader("yolo", "YOLO text", (".txt",), yolo.recognises, yolo.read, _always),
    Reader("labelme", "LabelMe JSON", (".json",), labelme.recognises, labelme.read, _always),
    Reader("label-studio", "Label Studio JSON", (".json",), label_studio.recognises, label_studio.read),
    Reader("createml", "CreateML JSON", (".json",), createml.recognises, createml.read, createml.is_for_one_picture),
    Reader("via", "VIA JSON", (".json",), via.recognises_json, via.read_json),
    Reader("via", "VIA CSV", _TABLES, via.recognises_table, via.read_table),
    Reader("huggingface", "Hugging Face metadata.jsonl", (".jsonl",), hugging_face.recognises, hugging_face.read),
)
LABEL_SUFFIXES = frozenset(suffix for each in READERS for suffix in each.suffixes)


def read_sources(around: Surroundings, only_format: str | None, problems: list[Problem]) -> list[Labels]:
    """Every source of labels. A file that is damaged, or in another format, is added to `problems`."""
    readers = {suffix: [each for each in READERS if suffix in each.suffixes] for suffix in LABEL_SUFFIXES}
    wanted = {suffix for each in READERS if only_format in (None, each.name) for suffix in each.suffixes}
    sources: dict[tuple[str, Path], Labels] = {}
    foreign: dict[tuple[str, Path], list[Path]] = defaultdict(list)
    damaged: list[Path] = []
    for path in around.files:
        if (suffix := path.suffix.lower()) not in wanted:
            continue
        file = LabelFile(path, around)
        try:
            reader = next((each for each in readers[suffix] if each.recognises(file)), None)
            if reader and only_format in (None, reader.name):
                _read(reader, file, sources)
            elif not reader and not only_format and (title := unread.format_of(file)):
                foreign[title, file.folder].append(path)
        except EncodingError:
            if unread.resembles_labels(file):
                raise
        except UnreadableError as error:
            problems.append(Problem(str(path), "unreadable_labels", str(error)))
            damaged.append(path)
    problems += [unread.problem(title, paths) for (title, _), paths in foreign.items()]
    for each in sources.values():
        each.finish()
    by_origin = {each.origin: each for each in sources.values()}
    for path in [*damaged, *(path for paths in foreign.values() for path in paths)] if sources else ():
        source = by_origin.get(path.parent) or next(iter(sources.values()))
        source.left_out.append(Entry((path.stem,), path))  # it may hold the labels of a picture with its name
    return list(sources.values())


def _read(reader: Reader, file: LabelFile, sources: dict[tuple[str, Path], Labels]) -> None:
    """A file that fails halfway leaves no source behind. Readers of one picture parse it before they add anything."""
    origin = file.folder if reader.is_for_one_picture(file) else file.path
    labels = sources.get((reader.name, origin)) or Labels(reader.name, origin)
    reader.read(file, labels)
    sources[reader.name, origin] = labels
