"""Finding and reading every source of labels in a folder, by what the files hold."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from multibox.data.dataset import Problem
from multibox.data.folders import visible_files
from multibox.data.formats import unread, yolo, yolo_config
from multibox.data.formats.label_file import Surroundings
from multibox.data.formats.reading import LABEL_SUFFIXES, READERS, read_sources
from multibox.data.formats.syntax import UnreadableError
from multibox.data.labels import Labels
from multibox.data.options import DataOptions
from multibox.data.pictures import SUFFIXES
from multibox.data.split_names import exact_split, split_in
from multibox.errors import DataError, NoLabelsError

FORMATS = tuple(dict.fromkeys(each.name for each in READERS))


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
    class_lists, config_errors = _read_configs(configs or _configs_around(found.root), options["encoding"])
    if found.pictures is not None:
        for each in class_lists:
            if each.file.is_relative_to(found.root):
                found.split_places += each.splits
        if data.is_file():
            files += _files_elsewhere([place for _, place in found.split_places], found.root)
        found.pictures = [path for path in files if path.suffix.lower() in SUFFIXES]
        found.split_places += [(split, path) for path in files if (split := _split_listed_by(path))]

    lists = {path for _, path in found.split_places}
    candidates = [path for path in files if path.suffix.lower() in LABEL_SUFFIXES and path not in lists]
    _refuse_huge(candidates, options["max_label_gigabytes"])
    around = Surroundings(options, candidates, found.pictures or [], class_lists, config_errors)
    found.sources = read_sources(around, only_format, found.problems)
    found.sources.sort(key=lambda each: FORMATS.index(each.format))
    if not only_format:
        found.problems += unread.by_suffix(files)
    if not any(each.entries for each in found.sources):
        raise NoLabelsError(_nothing_found(data, found, files, only_format))
    return found


def _read_configs(files: list[Path], encoding: str) -> tuple[list[yolo_config.ClassList], list[UnreadableError]]:
    """A damaged one matters only if there turn out to be YOLO labels, so errors are handed back."""
    lists, errors = [], []
    for path in files:
        try:
            lists.append(yolo_config.read_config(path, encoding))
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


def _refuse_huge(files: list[Path], max_gigabytes: float) -> None:
    for path in files:
        if path.is_file() and (size := path.stat().st_size / 1e9) > max_gigabytes:
            raise DataError(
                f"{path} has {size:.1f} GB, and the limit for a label file is {max_gigabytes:g}. "
                "--max-label-gigabytes raises it."
            )


def _nothing_found(data: Path, found: Findings, files: list[Path], only_format: str | None) -> str:
    problems = [*found.problems, *(problem for each in found.sources for problem in each.problems)]
    if problems:
        return "\n".join([f"No usable labels in {data}:", *(f"  {problem}" for problem in problems[:5])])
    where = f"in the {len(files)} files below it, {len(found.pictures)} of them pictures" if found.pictures else "there"
    others = [path.name for path in files if path.suffix.lower() not in SUFFIXES]
    passed_over = f"Not in a format that is read: {', '.join(others[:5])}{', ...' * (len(others) > 5)}. "
    return (
        f"No {only_format + ' ' if only_format else ''}labels found in {data}. Looked {where} for "
        f"{', '.join(each.title for each in READERS)}. {passed_over if others and not only_format else ''}"
        "Pass the folder or file that holds the labels, and --images if the pictures lie elsewhere."
    )
