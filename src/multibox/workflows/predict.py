"""Detecting in the files, folders and streams that a user names."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL.GifImagePlugin import GifImageFile

from multibox.data.dataset import Sample
from multibox.errors import DataError, MultiboxError, UsageError, refuse_unknown_keywords
from multibox.files import StrPath
from multibox.inference.addresses import WebPicture
from multibox.inference.detections import Detections
from multibox.inference.detector import Detector
from multibox.inference.options import STREAM_KEYWORDS
from multibox.inference.sources import identified, is_live, media_in, names_many_files
from multibox.notices import log
from multibox.report.prediction_files import FORMATS, Outputs
from multibox.workflows.models import as_detector


def predict(
    model: Detector | StrPath,
    sources: StrPath | int | Sequence[StrPath | int],
    *,
    out: StrPath | None = None,
    format: str = "pictures",
    overwrite: bool = False,
    on_error: Callable[[MultiboxError], None] | None = None,
    **keywords: Any,
) -> Generator[Detections, None, None]:
    """Yield each picture's detections, and meanwhile write them under `out` as drawings or as labels in `format`.

    Sources are named as for `Detector.stream`, and the keywords are its own. A COCO file stands for its pictures, and
    lends them its ids.
    """
    refuse_unknown_keywords(keywords, (*STREAM_KEYWORDS, "out", "format", "overwrite"))
    if format not in FORMATS:
        raise UsageError(f"There is no output format called {format!r}. Choose one of: {', '.join(FORMATS)}.")
    if format != "pictures" and out is None:
        raise UsageError(f"--format {format} writes files, so it needs --out.")
    detector = as_detector(model)
    named, labelled = _collect(_as_text(sources), format, on_error)
    _mention_animations(named)
    stream = detector.stream(named, on_error=on_error, **keywords)
    if out is None or not named:
        return stream
    outputs = Outputs(Path(out).expanduser(), format, named, overwrite)
    return (
        outputs.write_drawings(stream)
        if format == "pictures"
        else outputs.write_labels(stream, detector.spec, labelled)
    )


def _as_text(sources: Any) -> list[str]:
    several = sources if isinstance(sources, Iterable) and not isinstance(sources, str | bytes) else [sources]
    names = []
    for each in several:
        if not isinstance(each, str | os.PathLike | int):
            raise UsageError("predict takes paths and addresses. For pictures in memory, use detector.stream(...).")
        names.append(str(each) if isinstance(each, int) else os.fspath(each))
    return list(dict.fromkeys(names))


def _collect(
    sources: Sequence[str], format: str, on_error: Callable[[MultiboxError], None] | None
) -> tuple[list[str | WebPicture], dict[Path, Sample]]:
    """Single files and addresses, and the samples of those pictures whose COCO ids are known."""
    named: list[StrPath | WebPicture] = []
    labelled: dict[Path, Sample] = {}
    for source in sources:
        path = Path(source).expanduser()
        try:
            if is_live(source):
                named.append(identified(source))
            elif path.suffix.lower() == ".json":
                samples = _coco_samples(path)
                named += samples
                labelled |= samples
            elif names_many_files(path):
                named += media_in(path)
                if format == "coco" and any(path.rglob("*.json")):
                    with suppress(DataError):  # JSON that is not COCO labels has no ids to lend
                        labelled |= _coco_samples(path)
            else:
                named.append(path)
        except DataError as error:
            if on_error is None:
                raise
            on_error(error)
    _tell_apart([each for each in named if isinstance(each, WebPicture)])
    return list(dict.fromkeys(each if isinstance(each, WebPicture) else str(each) for each in named)), labelled


def _tell_apart(pictures: Sequence[WebPicture]) -> None:
    """Addresses that differ only in their query, which is never shown, get #2, #3 and so on after their name."""
    seen: Counter[str] = Counter()
    for picture in pictures:
        seen[picture.name] += 1
        if seen[picture.name] > 1:
            picture.name += f"#{seen[picture.name]}"


def _mention_animations(sources: Sequence[str | WebPicture]) -> None:
    for source in sources:
        if isinstance(source, str) and source.lower().endswith(".gif"):
            with suppress(OSError, SyntaxError), GifImageFile(source) as picture:  # reading it will name any damage
                if picture.is_animated:
                    log.warning("%s is animated, and only its first frame is read. For all, convert it to MP4.", source)


def _coco_samples(source: Path) -> dict[Path, Sample]:
    from multibox.data.loading import load_dataset

    samples = {each.path: each for each in load_dataset(source, {"format": "coco"}).samples if each.path}
    if not samples:
        raise DataError(f"None of the pictures that {source} lists is in or beside its folder.")
    return samples
