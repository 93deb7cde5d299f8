"""Finding and reading every source of labels in a folder, by what the files hold."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from multibox.data.dataset import Problem
from multibox.data.folders import visible_files
from multibox.data.formats import coco, cvat, label_studio, labelme, table, voc, yolo, yolo_config
from multibox.data.formats.syntax import UnreadableError, read_json, read_xml
from multibox.data.labels import Labels
from multibox.data.options import DataOptions
from multibox.data.pictures import SUFFIXES
from multibox.data.split_names import exact_split, split_in
from multibox.errors import DataError, NoLabelsError

# Where formats agree, the first is kept: earlier ones say more, such as ids and which objects are difficult.
FORMATS = ("coco", "voc", "cvat", "csv", "yolo", "labelme", "label-studio")
_LABEL_SUFFIXES = (".xml", ".json", ".csv", ".tsv", ".txt")


@dataclass
class Findings:
    root: Path
    options: DataOptions  # with the defaults filled in
    sources: list[Labels] = field(default_factory=list)
    pictures: list[Path] | None = None  # None where the root has not been listed
    split_places: list[tuple[str, Path]] = field(default_factory=list)  # folders, and files that list pictures
    problems: list[Problem] = field(default_factory=list)


def discover(data: Path, options: DataOptions) -> Findings:
    """Read the labels in a folder, or in one file. A class list or data.yaml stands for its folder's YOLO labels."""
    if not data.exists():
        raise DataError(f"{data} does not exist. DATA is a folder of labelled pictures, or an annotation file.")
    found = Findings(data if data.is_dir() else data.parent, options)
    only_format = options["format"]
    if data.is_file() and not yolo_config.is_config(data) and data.suffix.lower() != ".data":
        files, configs = [data], _configs_around(found.root)
    else:
        files = list(visible_files(found.root))
        configs = [data] if yolo_config.is_config(data) else [path for path in files if yolo_config.is_config(path)]
        only_format = only_format if data.is_dir() else "yolo"
        found.pictures = []
    class_lists, config_errors = _read_configs(configs or _configs_around(found.root))
    if found.pictures is not None:
        for each in class_lists:
            if each.file.is_relative_to(found.root):
                found.split_places += each.splits
        if data.is_file():
            files += _files_elsewhere([place for _, place in found.split_places], found.root)
        found.pictures = [path for path in files if path.suffix.lower() in SUFFIXES]
        found.split_places += [(split, path) for path in files if (split := _split_listed_by(path))]

    lists = {path for _, path in found.split_places}
    candidates = [path for path in files if path.suffix.lower() in _LABEL_SUFFIXES and path not in lists]
    _refuse_huge(candidates, options["max_label_gigabytes"])
    _read_documents(candidates, found)
    for texts in _by_folder(path for path in candidates if path.suffix.lower() == ".txt"):
        if only_format in (None, "yolo") and (label_files := yolo.label_files(texts)):
            if config_errors and not class_lists:
                raise config_errors[0]
            found.sources.append(yolo.read(label_files, yolo_config.nearest(class_lists, label_files[0].parent)))
    found.sources = [each for each in found.sources if only_format in (None, each.format)]
    found.sources.sort(key=lambda each: FORMATS.index(each.format))
    if not any(each.entries for each in found.sources):
        raise NoLabelsError(_nothing_found(data, found, len(files), only_format))
    return found


def _read_documents(files: list[Path], found: Findings) -> None:
    by_folder: dict[tuple[str, Path], Labels] = {}

    def folder_source(name: str, path: Path) -> Labels:
        if (name, path.parent) not in by_folder:
            by_folder[name, path.parent] = Labels(name, path.parent)
        return by_folder[name, path.parent]

    for path in files:
        suffix = path.suffix.lower()
        try:
            if suffix == ".xml":
                root = read_xml(path)
                if voc.recognises(root):
                    voc.read(root, path, folder_source("voc", path))
                elif cvat.recognises(root):
                    found.sources.append(cvat.read(root, path))
            elif suffix == ".json":
                top = read_json(path)
                if coco.recognises(top):
                    found.sources.append(coco.read(top, path))
                elif labelme.recognises(top):
                    labelme.read(top, path, folder_source("labelme", path))
                elif label_studio.recognises(top):
                    found.sources.append(label_studio.read(top, path))
            elif suffix in (".csv", ".tsv") and (labels := table.read(path)):
                found.sources.append(labels)
        except UnreadableError as error:
            found.problems.append(Problem(str(path), "unreadable_labels", str(error)))
    found.sources += by_folder.values()


def _read_configs(files: list[Path]) -> tuple[list[yolo_config.ClassList], list[UnreadableError]]:
    """A damaged one matters only if there turn out to be YOLO labels, so errors are handed back."""
    lists, errors = [], []
    for path in files:
        try:
            lists.append(yolo_config.read_config(path))
        except UnreadableError as error:
            errors.append(error)
    return [each for each in lists if each and each.names], errors


def _configs_around(root: Path) -> list[Path]:
    """DATA may be `set/train` or `set/train/labels`, with the class names in `set`."""
    for folder in (root, *root.parents[:2]):
        if files := sorted(path for path in folder.glob("[!.]*") if yolo_config.is_config(path)):
            return files
        if not (split_in(folder.name) or re.match("label|obj", folder.name, re.IGNORECASE)):
            break  # what lies further up belongs to something else
    return []


def _files_elsewhere(places: list[Path], root: Path) -> list[Path]:
    """The pictures that a data.yaml points to outside its own folder, and the `labels` folders that mirror them."""
    folders = {place for place in places if place.is_dir() and not place.is_relative_to(root)}
    folders |= {Path(*("labels" if part == "images" else part for part in each.parts)) for each in folders}
    return sorted({path for folder in folders for path in visible_files(folder)})


def _split_listed_by(path: Path) -> str | None:
    if path.suffix.lower() != ".txt":
        return None
    folders = [part.lower() for part in path.parts[-3:-1]]
    if folders == ["imagesets", "main"]:  # beside the splits lie lists for single classes, such as cat_train.txt
        return exact_split(path.stem) or (None if "_" in path.stem else path.stem)
    split = exact_split(path.stem)
    if not split or folders[:1] == ["imagesets"] or not re.fullmatch(r"\D+(20\d\d)?", path.stem):
        return None
    # test.txt may as well be the labels of test.jpg.
    return split if path.stat().st_size and not yolo.has_box_row(path) else None


def _by_folder(files: Iterable[Path]) -> Iterable[list[Path]]:
    folders = defaultdict(list)
    for path in files:
        folders[path.parent].append(path)
    return folders.values()


def _refuse_huge(files: list[Path], max_gigabytes: float) -> None:
    for path in files:
        if path.is_file() and (size := path.stat().st_size / 1e9) > max_gigabytes:
            raise DataError(
                f"{path} has {size:.1f} GB, and the limit for a label file is {max_gigabytes:g}. "
                "--max-label-gigabytes raises it."
            )


def _nothing_found(data: Path, found: Findings, file_count: int, only_format: str | None) -> str:
    problems = [*found.problems, *(problem for each in found.sources for problem in each.problems)]
    if problems:
        return "\n".join([f"No usable labels in {data}:", *(f"  {problem}" for problem in problems[:5])])
    where = f"in the {file_count} files below it, {len(found.pictures)} of them pictures" if found.pictures else "there"
    return (
        f"No {only_format + ' ' if only_format else ''}labels found in {data}. Looked {where} for VOC or CVAT XML, "
        "COCO, LabelMe or Label Studio JSON, YOLO text files, and CSV with xmin, ymin, xmax and ymax columns. "
        "Pass the folder or file that holds the labels, and --images if the pictures lie elsewhere."
    )
