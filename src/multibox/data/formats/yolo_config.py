"""What lies beside YOLO labels: the class names, and the splits of a data.yaml."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from multibox.data.formats.syntax import UnreadableError, glimpse, read_lines, read_text
from multibox.data.labels import class_name
from multibox.data.split_names import exact_split, split_in
from multibox.errors import DataError

NAME_LISTS = ("classes.txt", "labels.txt", "_classes.txt", "names.txt", "_darknet.labels")


class ClassList(NamedTuple):
    file: Path
    names: dict[int, str]
    has_keypoints: bool = False
    splits: tuple[tuple[str, Path], ...] = ()  # folders of pictures, or text files that list them


def is_config(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml", ".names") or path.name.lower() in NAME_LISTS


def read_config(path: Path, encoding: str) -> ClassList | None:
    """The class list in `path`, or None for a YAML file about something else."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        lines = [line for _, line in read_lines(path, encoding) if not line.startswith("# ") and line[-1] != ":"]
        return ClassList(path, dict(enumerate(map(class_name, lines))))  # a comment or a heading would shift them
    if "names" not in glimpse(path).lower():
        return None
    document = parse_yaml(read_text(path, encoding), path)
    fields = {key.lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
    if "names" not in fields:
        return None
    names = class_names(fields["names"], path)
    if isinstance(count := fields.get("nc"), str) and count.isdecimal() and int(count) != len(names):
        raise UnreadableError(f"{path} says nc: {count} but has {len(names)} names. Correct one of the two.")
    base = path.parent / fields["path"] if isinstance(fields.get("path"), str) else path.parent
    splits = [
        (split, found)
        for key, value in fields.items()
        if (split := exact_split(key))
        for written in (value if isinstance(value, list) else [value])
        if isinstance(written, str) and written and (found := _locate(written, base, path.parent))
    ]
    return ClassList(path, names, "kpt_shape" in fields, tuple(splits))


def parse_yaml(text: str, path: Path) -> Any:
    try:
        # This loader builds nothing but strings, lists and dicts, so a class called `no` or `1` stays a name.
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UnreadableError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def nearest(lists: Sequence[ClassList], folder: Path) -> ClassList | None:
    """The class list that governs the labels in `folder`: the closest above it, else the closest anywhere."""

    def distance(each: ClassList) -> tuple[bool, int]:
        shared = len(set(each.file.parents) & {folder, *folder.parents})
        return not folder.is_relative_to(each.file.parent), -shared

    closest = [each for each in lists if distance(each) == min(map(distance, lists))]
    if any(each.names != closest[0].names for each in closest):
        files = " and ".join(str(each.file) for each in closest)
        raise DataError(f"{files} name different classes for {folder}. Pass the right one of them as DATA.")
    return max(closest, key=lambda each: each.has_keypoints, default=None)


def class_names(value: Any, path: Path) -> dict[int, str]:
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
    if isinstance(value, str) or not all(str(key).isdecimal() and isinstance(name, str) for key, name in pairs):
        raise UnreadableError(f"{path}: `names` must be a list of class names, or map each number to a name.")
    return dict(sorted((int(key), class_name(name)) for key, name in pairs))


def _locate(written: str, base: Path, home: Path) -> Path | None:
    """Paths here are often another machine's, or climb too far: take the longest ending that exists at `home`."""
    parts = Path(written.replace("\\", "/")).parts
    named = [part for part in parts if part != ".." and part != Path(part).anchor]
    split_at = max((at for at, part in enumerate(named) if split_in(part)), default=len(named) - 1)
    endings = [home.joinpath(*named[start:]) for start in range(split_at + 1)]
    # A stray "../" must not lead to a neighbouring data set, so such a path is taken literally only as a last resort.
    tries = [*endings, base.joinpath(*parts)] if ".." in parts else [base.joinpath(*parts), *endings]
    return next((Path(os.path.normpath(path)) for path in filter(os.path.exists, tries)), None)
