"""Where `predict --out` puts things, and writing them as they come."""

import json
import os
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from multibox.data.dataset import Id, Sample
from multibox.errors import UsageError
from multibox.files import absolute, refuse_existing, write_together
from multibox.inference.addresses import WebPicture, public_name
from multibox.inference.detections import Detections
from multibox.inference.sources import is_live, is_video
from multibox.interrupts import uninterrupted
from multibox.notices import log
from multibox.spec import ModelSpec

if TYPE_CHECKING:
    from multibox.data.formats.writers import PictureLabels
    from multibox.report.video_writer import VideoWriter

LINES_FILE = "detections.jsonl"
# The suffix of each picture's own output file, and the files written for them all.
FORMATS = {
    "pictures": (".jpg", [LINES_FILE]),
    "coco": ("", ["annotations.json"]),
    "csv": ("", ["labels.csv"]),
    "cvat": ("", ["annotations.xml"]),
    "label-studio": ("", ["tasks.json", "interface.xml"]),
    "labelme": (".json", []),
    "voc": (".xml", []),
    "yolo": (".txt", ["classes.txt"]),
}


class Outputs:
    """Refuses, before any work is done, to replace a source or, without `overwrite`, anything else."""

    def __init__(self, folder: Path, format: str, sources: Sequence[str | WebPicture], overwrite: bool) -> None:
        self.folder, self.format = folder, format
        self._suffix, self._shared = FORMATS[format]
        if format != "pictures" and (
            video := next((each for each in sources if is_video(each) or is_live(each)), None)
        ):
            raise UsageError(f"--format {format} is for pictures, and {public_name(video)} is a video. Use --json.")
        files = [each for each in sources if isinstance(each, str) and not is_live(each)]
        self._names = dict(zip(files, _names_below_common_folder(files), strict=True)) if files else {}
        if format in ("label-studio", "labelme") and len(files) < len(sources):
            raise UsageError(f"--format {format} names each picture's file, so download the pictures first.")
        self._name_downloads([each.name for each in sources if isinstance(each, WebPicture)])
        self._targets = self._distinct_targets() if self._suffix else {}
        for number, source in enumerate(filter(is_live, sources), 1):
            self._targets[public_name(source)] = folder / f"stream-{number}.mp4"
        existing = {path.resolve() for path in self._targets.values() if path.exists()}
        if existing and (replaced := next((each for each in files if Path(each).resolve() in existing), None)):
            raise UsageError(f"--out {folder} would replace the source {replaced}. Choose another folder.")
        refuse_existing([*self._targets.values(), *(folder / name for name in self._shared)], overwrite)
        for parent in {folder, *(path.parent for path in self._targets.values())}:
            parent.mkdir(parents=True, exist_ok=True)

    def _name_downloads(self, addresses: Sequence[str]) -> None:
        """The last part of each address, made fit for any file system, with a number if that name is taken."""
        taken = Counter(str(name).casefold() for name in self._names.values())
        for address in addresses:
            last = unquote(address.partition("#")[0].rstrip("/").rpartition("/")[2])
            name = wanted = PurePosixPath(re.sub(r"[^\w.-]", "_", last)[-60:].strip(".") or "picture")
            while taken[str(name).casefold()]:
                taken[str(wanted).casefold()] += 1
                name = wanted.with_stem(f"{wanted.stem}-{taken[str(wanted).casefold()]}")
            taken[str(name).casefold()] += 1
            self._names[address] = name

    def _distinct_targets(self) -> dict[str, Path]:
        """a.jpg gives a.txt; beside an a.png, or where the class list has that name, a.jpg.txt."""
        stems = Counter(str(name.with_suffix("")).casefold() for name in self._names.values())
        stems["classes"] += self.format == "yolo"
        targets = {}
        for source, name in self._names.items():
            stem = name if stems[str(name.with_suffix("")).casefold()] > 1 else name.with_suffix("")
            targets[source] = self.folder / f"{stem}{'.mp4' if is_video(source) else self._suffix}"
        return targets

    def write_drawings(self, stream: Iterator[Detections]) -> Generator[Detections, None, None]:
        video, writing = None, None
        with (self.folder / LINES_FILE).open("w", encoding="utf-8") as lines:
            try:
                for found in stream:
                    source = str(found.source)
                    with uninterrupted():
                        if video and source != writing:
                            finished, video = video, None
                            finished.close()
                        if found.time is None:
                            found.draw().save(self._targets[source], quality=90)
                        else:
                            video, writing = video or self._open_video(source), source
                            video.write(found.drawn_pixels(), found.time)
                        print(json.dumps(found.to_dict()), file=lines, flush=True)
                    yield found
            finally:
                if video:
                    with uninterrupted():
                        video.close()
        log.info("Wrote the drawings and %s to %s.", LINES_FILE, self.folder)

    def _open_video(self, source: str) -> "VideoWriter":
        from multibox.report.video_writer import VideoWriter

        return VideoWriter(self._targets[source], source if source in self._names else None)

    def write_labels(
        self, stream: Iterator[Detections], spec: ModelSpec, labelled: dict[Path, Sample]
    ) -> Generator[Detections, None, None]:
        """`labelled` lends the pictures and the classes their COCO ids. A stream cut short leaves the labels so far."""
        from multibox.data.formats import writers

        pictures, done = [], 0
        try:
            for found in stream:
                source, size = str(found.source), (found.width, found.height)
                sample = labelled.get(absolute(source))
                picture = writers.PictureLabels(self._names[source], size, found.xyxy, found.labels, found.scores)
                with uninterrupted():
                    if self._suffix:
                        self._targets[source].write_bytes(self._own_labels(picture, spec.classes, source))
                    else:
                        pictures.append(picture._replace(image_id=sample.image_id) if sample else picture)
                    done += 1
                yield found
        finally:
            if done:
                with uninterrupted():
                    contents = self._shared_labels(pictures, spec, labelled) if self._shared else []
                    write_together(
                        {self.folder / name: each for name, each in zip(self._shared, contents, strict=True)}
                    )
                    counts = done, len(self._names)
                    log.info(
                        "Wrote model-labelled %s labels for %d of %d pictures to %s.", self.format, *counts, self.folder
                    )

    def _own_labels(self, picture: "PictureLabels", classes: Sequence[str], source: str) -> bytes:
        from multibox.data.formats import tool_writers, writers

        if self.format != "labelme":
            return (writers.voc_file if self.format == "voc" else writers.yolo_file)(picture, classes)
        path = absolute(source)
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            path = Path(os.path.relpath(path.parent.resolve(), self._targets[source].parent.resolve()), path.name)
        return tool_writers.labelme_file(picture, classes, path.as_posix())

    def _shared_labels(
        self, pictures: list["PictureLabels"], spec: ModelSpec, labelled: dict[Path, Sample]
    ) -> list[bytes]:
        from multibox.data.formats import tool_writers, writers

        if self.format == "yolo":
            return [writers.class_list_file(spec.classes)]
        if self.format == "csv":
            return [writers.csv_file(pictures, spec.classes)]
        if self.format == "cvat":
            return [tool_writers.cvat_file(pictures, spec.classes)]
        if self.format == "label-studio":
            source, name = next(iter(self._names.items()))
            tasks = tool_writers.label_studio_file(
                pictures, spec.classes, absolute(source).parents[len(name.parts) - 1].name
            )
            return [tasks, tool_writers.label_studio_interface(spec.classes)]
        ids = [picture.image_id for picture in pictures if picture.image_id is not None]
        if len(set(ids)) < len(ids):  # several COCO files, each numbered from the start
            pictures = [picture._replace(image_id=None) for picture in pictures]
        return [writers.coco_file(pictures, spec.classes, _category_ids(spec, labelled))]


def _names_below_common_folder(files: Sequence[str]) -> list[PurePosixPath]:
    """Namesakes from different folders keep those folders."""
    paths = list(map(absolute, files))
    depth = len(os.path.commonprefix([path.parent.parts for path in paths]))  # noqa: RUF071 - whole parts
    return [PurePosixPath(*(part.strip(":\\/") for part in path.parts[depth:])) for path in paths]


def _category_ids(spec: ModelSpec, labelled: dict[Path, Sample]) -> Sequence[Id]:
    """The ids of the labels beside the pictures, else those that the model was trained with."""
    ids = next((sample.category_ids for sample in labelled.values()), None) or {}
    return [ids[name] for name in spec.classes] if set(spec.classes) <= set(ids) else spec.category_ids
