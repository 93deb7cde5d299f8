"""Detecting in files and folders, and writing what was found."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from multibox.data.dataset import Id, Sample
from multibox.errors import DataError, MultiboxError, UsageError
from multibox.files import StrPath, refuse_existing, write_atomically
from multibox.inference.detections import Detections
from multibox.inference.detector import Detector
from multibox.inference.sources import pictures_in
from multibox.notices import log
from multibox.workflows.models import load

LINES_FILE = "detections.jsonl"
# The suffix of each picture's own output file, and the one file written for them all.
_OUTPUTS = {
    "pictures": (".jpg", LINES_FILE),
    "coco": (None, "annotations.json"),
    "csv": (None, "labels.csv"),
    "voc": (".xml", None),
    "yolo": (".txt", "classes.txt"),
}


def predict(
    model: Detector | StrPath,
    sources: StrPath | Sequence[StrPath],
    *,
    out: StrPath | None = None,
    format: str = "pictures",
    overwrite: bool = False,
    on_error: Callable[[MultiboxError], None] | None = None,
    **keywords: Any,
) -> Iterator[Detections]:
    """Yield each picture's detections, and write them under `out` as drawn pictures or as labels in `format`.

    A source is a picture, a folder, or a COCO file, which stands for its pictures and lends the output its ids.
    """
    if format not in _OUTPUTS:
        raise UsageError(f"There is no output format called {format!r}. Choose one of: {', '.join(_OUTPUTS)}.")
    if format != "pictures" and out is None:
        raise UsageError(f"--format {format} writes files, so it needs --out.")
    detector = model if isinstance(model, Detector) else load(model)
    paths, labelled = _collect([sources] if isinstance(sources, str | os.PathLike) else sources, format, on_error)
    stream = detector.stream(paths, on_error=on_error, **keywords)
    if out is None or not paths:
        return stream
    folder, (suffix, shared) = Path(out).expanduser(), _OUTPUTS[format]
    names = _output_names(paths, suffix, format)
    targets = [folder / name.with_suffix(suffix) for name in names.values()] if suffix else []
    if format == "pictures":
        existing = {path.resolve() for path in targets if path.exists()}
        if existing and (source := next((path for path in paths if path.resolve() in existing), None)):
            raise UsageError(f"--out {folder} would replace the source picture {source}. Choose another folder.")
    refuse_existing([*targets, *([folder / shared] if shared else [])], overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    if format == "pictures":
        return _write_pictures(stream, folder, names)
    return _write_labels(stream, folder, names, format, detector, labelled)


def _collect(
    sources: Sequence[StrPath], format: str, on_error: Callable[[MultiboxError], None] | None
) -> tuple[list[Path], dict[Path, Sample]]:
    """The pictures, and the samples of those whose COCO ids are known."""
    paths: list[Path] = []
    labelled: dict[Path, Sample] = {}
    for source in (Path(each).expanduser() for each in sources):
        try:
            if source.suffix.lower() == ".json":
                samples = _coco_samples(source)
                paths += samples
                labelled |= samples
            elif source.is_dir():
                paths += pictures_in(source)
                if format == "coco" and any(source.rglob("*.json")):
                    with suppress(DataError):  # JSON that is not COCO labels has no ids to lend
                        labelled |= _coco_samples(source)
            else:
                paths.append(source)
        except DataError as error:
            if on_error is None:
                raise
            on_error(error)
    return list(dict.fromkeys(paths)), labelled


def _coco_samples(source: Path) -> dict[Path, Sample]:
    from multibox.data.loading import DataOptions, load_dataset

    samples = {each.path: each for each in load_dataset(source, DataOptions(format="coco")).samples if each.path}
    if not samples:
        raise DataError(f"None of the pictures that {source} lists is in or beside its folder.")
    return samples


def _output_names(paths: Sequence[Path], suffix: str | None, format: str) -> dict[str, PurePosixPath]:
    """Each picture's path below the folder they all share, so that namesakes stay apart."""
    absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 - resolving would follow links
    depth = len(os.path.commonprefix([path.parent.parts for path in absolute]))  # noqa: RUF071 - whole parts
    names = [PurePosixPath(*(part.strip(":\\/") for part in path.parts[depth:])) for path in absolute]
    if suffix:
        stems = Counter(str(name.with_suffix("")).casefold() for name in names)
        for index, name in enumerate(names):
            if stems[str(name.with_suffix("")).casefold()] > 1 or (format == "yolo" and str(name.stem) == "classes"):
                names[index] = name.with_name(name.name + name.suffix)  # a.png.txt beside a.jpg.txt
    return dict(zip(map(str, paths), names, strict=True))


def _write_pictures(
    stream: Iterator[Detections], folder: Path, names: dict[str, PurePosixPath]
) -> Iterator[Detections]:
    with (folder / LINES_FILE).open("w", encoding="utf-8") as lines:
        for found in stream:
            target = folder / names[str(found.source)].with_suffix(".jpg")
            target.parent.mkdir(parents=True, exist_ok=True)
            found.draw().save(target, quality=90)
            print(json.dumps(found.to_dict()), file=lines, flush=True)
            yield found
    log.info("Wrote the drawn pictures and %s to %s.", LINES_FILE, folder)


def _write_labels(
    stream: Iterator[Detections],
    folder: Path,
    names: dict[str, PurePosixPath],
    format: str,
    detector: Detector,
    labelled: dict[Path, Sample],
) -> Iterator[Detections]:
    from multibox.data.formats import writers

    (suffix, shared), classes, pictures = _OUTPUTS[format], detector.classes, []
    for found in stream:
        sample = labelled.get(Path(os.path.abspath(str(found.source))))  # noqa: PTH100
        image_id = sample.image_id if sample else None
        name, size = names[str(found.source)], (found.width, found.height)
        picture = writers.PictureLabels(name, size, found.xyxy, found.labels, found.scores, image_id)
        if suffix:
            target = folder / name.with_suffix(suffix)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes((writers.voc_file if format == "voc" else writers.yolo_file)(picture, classes))
        else:
            pictures.append(picture)
        yield found
    if format == "coco":
        ids = [picture.image_id for picture in pictures if picture.image_id is not None]
        if len(set(ids)) < len(ids):  # several COCO files, numbered apart
            pictures = [picture._replace(image_id=None) for picture in pictures]
        write_atomically(folder / str(shared), writers.coco_file(pictures, classes, _category_ids(detector, labelled)))
    elif shared:
        content = writers.csv_file(pictures, classes) if format == "csv" else writers.class_list_file(classes)
        write_atomically(folder / shared, content)
    log.info("Wrote model-labelled %s labels to %s.", format, folder)


def _category_ids(detector: Detector, labelled: dict[Path, Sample]) -> Sequence[Id]:
    """The ids of the labels beside the pictures, else those that the model was trained with."""
    ids = next((sample.category_ids for sample in labelled.values()), None) or {}
    return [ids[name] for name in detector.classes] if set(detector.classes) <= set(ids) else detector.spec.category_ids
