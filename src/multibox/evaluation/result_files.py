"""Reading other tools' detections: COCO JSON, or VOC's comp4 text files."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import numpy as np

from multibox.data.dataset import Id, Sample, label_map
from multibox.data.folders import visible_files
from multibox.data.formats import coco
from multibox.data.formats.syntax import decode, number, read_json, read_lines
from multibox.data.labels import class_name
from multibox.data.pairing import PictureIndex, stem_key
from multibox.errors import DataError
from multibox.evaluation.tables import Results
from multibox.notices import log

_COMP_FILE = re.compile(r"comp\d+(?:_[0-9a-f-]{36})?_det_[^_]+_(.+)\.txt", re.IGNORECASE)
_SPENT = msgspec.Raw()


def read_results(
    path: Path,
    samples: Sequence[Sample],
    classes: Sequence[str],
    renamed: Callable[[str], str],
    encoding: str = "utf-8",
) -> Results:
    """Detections on `samples`, labelled by their place in `classes`. Those on other pictures are left out."""
    if not path.exists():
        raise DataError(f"{path} does not exist. RESULTS is a COCO JSON file, or a folder of VOC comp4 files.")
    files = list(visible_files(path)) if path.is_dir() else [path]
    documents = [each for each in files if each.suffix.lower() == ".json"]
    if by_class := _class_files(files, classes):
        results = _read_voc({file: renamed(name) for file, name in by_class.items()}, samples, classes, encoding)
    elif len(documents) == 1:
        results = _read_coco(documents[0], samples, classes, renamed, encoding)
    else:
        raise DataError(f"{path} is neither one COCO JSON file nor VOC files named like comp4_det_test_CLASS.txt.")
    if not (np.isfinite(results.boxes_xyxy).all() and np.isfinite(results.scores).all()):
        raise DataError(f"{path} has a detection without a finite box and score.")
    known = np.ones(len(results.scores), bool)
    for column, what in ((results.pictures, "on pictures outside the split"), (results.labels, "of unknown classes")):
        if len(column) and column.max() < 0:
            raise DataError(f"All the detections in {path} are {what}. Check DATA and --split.")
        if strays := np.count_nonzero(column < 0):
            log.warning("%d detections in %s are %s, and are left out.", strays, path, what)
        known &= column >= 0
    return results if known.all() else results.where(known)


def _class_files(files: Sequence[Path], classes: Sequence[str]) -> dict[Path, str]:
    named = {path: _COMP_FILE.fullmatch(path.name) for path in files if path.suffix.lower() == ".txt"}
    found = {path: class_name(match[1] if match else path.stem) for path, match in named.items()}
    found = {path: name for path, name in found.items() if named[path] or name in classes}
    if len(set(found.values())) < len(found):
        raise DataError(f"{next(iter(found)).parent} has several result files for one class. Keep one run's files.")
    return found


def _read_voc(files: dict[Path, str], samples: Sequence[Sample], classes: Sequence[str], encoding: str) -> Results:
    names, labels, rows = [], [], []
    for path, label in zip(files, label_map(list(files.values()), classes).tolist(), strict=True):
        for place, line in read_lines(path, encoding):
            name, *fields = line.rsplit(maxsplit=5)
            values = [number(field) for field in fields]
            if len(values) != 5 or np.isnan(sum(values)):
                raise DataError(f"{path}, line {place}: expected `picture score xmin ymin xmax ymax`.")
            names.append(name)
            labels.append(label)
            rows.append(values)
    table = np.array(rows, np.float64).reshape(-1, 5)
    return Results(_by_name(names, samples), np.array(labels, int), table[:, 1:], table[:, 0])


def _by_name(names: Sequence[str], samples: Sequence[Sample]) -> np.ndarray:
    places = {stem_key(sample.name): place for place, sample in enumerate(samples)}
    if len(places) < len(samples):  # namesakes in different folders
        index = PictureIndex(paths := {sample.path or Path(sample.name): at for at, sample in enumerate(samples)})
        matches = {name: index.find([name], Path()) for name in set(names)}
        if unclear := next((name for name, found in matches.items() if len(found) > 1), None):
            raise DataError(f"Several pictures are called {unclear}, so results cannot be told apart. Pass --split.")
        found = {name: paths[each[0]] if each else -1 for name, each in matches.items()}
    else:
        found = {name: places.get(stem_key(name), -1) for name in set(names)}
    return np.array([found[name] for name in names], int)


def _read_coco(
    path: Path, samples: Sequence[Sample], classes: Sequence[str], renamed: Callable[[str], str], encoding: str
) -> Results:
    """Pictures and classes are matched by name where the file names them, and by the data set's ids otherwise."""
    top = read_json(path, encoding)
    if isinstance(top, list):
        items, top = top, {}
    elif "annotations" in top:
        items = decode(top["annotations"], list[msgspec.Raw], path, "detections")
    else:
        raise DataError(f'{path} holds no detections: expected a list, or one under "annotations".')

    if "images" in top:
        images = decode(top["images"], list[coco.Image], path, "images")
        places = _by_name([each.file_name or str(each.id) for each in images], samples).tolist()
        pictures = coco.IdIndex(dict(zip([each.id for each in images], places, strict=True)))
    else:
        pictures = coco.IdIndex(_picture_ids(samples))

    ids: dict[Id, str] = {name: name for name in classes if not name.isdecimal()}
    if "categories" in top:
        categories = decode(top["categories"], list[coco.Category], path, "categories")
        ids |= {each.id: class_name(str(each.name)) for each in categories}
    elif samples[0].category_ids:
        ids |= {value: name for name, value in samples[0].category_ids.items()}
    labels = coco.IdIndex(dict(zip(ids, label_map(list(map(renamed, ids.values())), classes).tolist(), strict=True)))
    knows_numbers = "categories" in top or samples[0].category_ids

    count = len(items)
    results = Results(np.empty(count, np.int32), np.empty(count, np.int32), np.empty((count, 4)), np.empty(count))
    for start, found in coco.in_chunks(items, path):
        category_ids, part = [each.category_id for each in found], slice(start, start + len(found))
        if not knows_numbers and any(isinstance(each, int) for each in category_ids):
            raise DataError(f'{path} numbers its classes, and the labels have no ids. Add "categories" to the file.')
        results.pictures[part] = pictures.find([each.image_id for each in found])
        results.labels[part] = labels.find(category_ids)
        results.boxes_xyxy[part] = coco.corners(found)
        results.scores[part] = np.array([each.score for each in found], np.float64)
        items[part] = [_SPENT] * len(found)  # their memory goes as that of the results comes
    return results


def _picture_ids(samples: Sequence[Sample]) -> dict[Id, int]:
    ids = {Path(each.name).stem if each.image_id is None else each.image_id: at for at, each in enumerate(samples)}
    if len(ids) < len(samples):
        raise DataError("Several pictures share an id, so results cannot be told apart. Pass --split.")
    return ids
