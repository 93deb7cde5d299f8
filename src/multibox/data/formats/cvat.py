"""CVAT: one XML file for a whole task, with the shapes of each picture, or with tracks over a video's frames."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from multibox.data.formats import enclosing
from multibox.data.formats.label_file import LabelFile
from multibox.data.formats.syntax import UnreadableError, child_texts, children, is_yes, number, numbers, tag
from multibox.data.labels import Entry, Labels
from multibox.data.split_names import exact_split

_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton")
_CUBOID = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]


def recognises(file: LabelFile) -> bool:
    return tag(file.xml) == "annotations" and any(tag(child) in ("image", "track", "meta") for child in file.xml)


def read(file: LabelFile, labels: Labels) -> None:
    root = file.xml
    labels.place_word = "line"
    labels.declare(_classes(root))
    for image in children(root, "image"):
        size = number(image.get("width")), number(image.get("height"))
        split = exact_split(image.get("subset", ""))
        owner = labels.add_picture(Entry((image.get("name", ""),), file.path, size, split=split))
        groups: dict[object, list[Any]] = {}
        for shape in image:
            # The pieces of one object share a group. Grouped rectangles are whole objects that belong together.
            is_piece = tag(shape) in ("polygon", "mask") and shape.get("group_id", "0") != "0"
            groups.setdefault((shape.get("label"), shape.get("group_id")) if is_piece else shape, []).append(shape)
        for pieces in groups.values():
            _add(pieces[0], pieces[0].get("label", ""), enclosing.group(map(_enclosing_box, pieces)), owner, labels)
    if root.find("track") is not None:
        _read_tracks(root, file.path, labels)


def _classes(root: Any) -> Iterator[str]:
    """The declared labels, less those for whole pictures, points and lines."""
    kinds: dict[str, set[str]] = {}
    for holder in (*children(root, "image"), *children(root, "track"), root):
        for shape in holder:
            kinds.setdefault(shape.get("label") or holder.get("label"), set()).add(tag(shape))
    for label in map(child_texts, root.iterfind("meta/*/labels/label")):
        used_as = kinds.get(label.get("name", ""), {label.get("type", "")}) - {"track"}
        if label.get("name") and not label.get("parent") and used_as.difference(_WITHOUT_AREA):
            yield label["name"]


def _add(shape: Any, name: str, box: enclosing.Box | None, owner: int, labels: Labels) -> None:
    if tag(shape) not in _WITHOUT_AREA:
        labels.add_box(owner, name, box, shape.sourceline)
    elif tag(shape) != "tag":
        labels.skip(owner, name, shape.sourceline, "not_a_box", f"is a {tag(shape)} shape, which has no area")


def _enclosing_box(shape: Any) -> enclosing.Box | None:
    def values(*keys: str) -> list[float]:
        return [number(shape.get(key)) for key in keys]

    degrees = number(shape.get("rotation", "0"))
    match tag(shape):
        case "box":
            return enclosing.rectangle(values("xtl", "ytl", "xbr", "ybr"), degrees)
        case "polygon":
            return enclosing.points(numbers(re.split("[;,]", shape.get("points", "").strip("; "))))
        case "ellipse":
            x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
            return enclosing.ellipse(x, y, radius_x, radius_y, degrees)
        case "mask":
            left, top, width, height = values("left", "top", "width", "height")
            return left, top, left + width, top + height
        case "cuboid":
            return enclosing.points(values(*_CUBOID))
    return None


def _read_tracks(root: Any, path: Path, labels: Labels) -> None:
    owners: dict[tuple[str, int], int] = {}
    tasks = {task.findtext("id"): task for task in root.iterfind("meta/project/tasks/task")}

    def owner_of(frame: int, subset: str, task: Any) -> int:
        if (subset, frame) not in owners:
            size = number(task.findtext(".//original_size/width")), number(task.findtext(".//original_size/height"))
            names = (f"{subset}/frame_{frame:06}".lstrip("/"), f"frame_{frame}", f"{frame:06}", str(frame))
            owners[subset, frame] = labels.add_picture(Entry(names, path, size, split=exact_split(subset)))
        return owners[subset, frame]

    meta = next(children(root, "meta"), root)
    step = _frame_number((meta.findtext(".//frame_filter") or "").partition("step=")[2].strip() or "1", path) or 1
    if not tasks and (last := meta.findtext("*/stop_frame")):  # a frame that no track crosses has no objects
        for frame in range(
            _frame_number(meta.findtext("*/start_frame") or "0", path), _frame_number(last, path) + 1, step
        ):
            owner_of(frame, "", meta)
    for track in children(root, "track"):
        subset, task = track.get("subset", "") if tasks else "", tasks.get(track.get("task_id"), meta)
        for frame, shape, box in _frames_of(track, step, path):
            _add(shape, track.get("label", ""), box, owner_of(frame, subset, task), labels)


def _frames_of(track: Any, step: int, path: Path) -> Iterator[tuple[int, Any, enclosing.Box | None]]:
    """Where the object is in view. Between key frames that are written alone, its box moves evenly."""
    keys = [(_frame_number(shape.get("frame", ""), path), shape) for shape in track if tag(shape) != "attribute"]
    keys.sort(key=lambda key: key[0])
    for (first, shape), (following, next_shape) in pairwise([*keys, *keys[-1:]]):
        if is_yes(shape.get("outside", "")):
            continue
        start, end = _enclosing_box(shape), _enclosing_box(next_shape)
        yield first, shape, start
        for frame in range(first + step, following, step):
            share = (frame - first) / (following - first)
            yield frame, shape, start and end and [a + share * (b - a) for a, b in zip(start, end, strict=True)]


def _frame_number(text: str, path: Path) -> int:
    if not re.fullmatch(r"\d{1,6}", text.strip()):
        raise UnreadableError(f"{path} has {text!r} where a frame number below a million belongs.")
    return int(text)
