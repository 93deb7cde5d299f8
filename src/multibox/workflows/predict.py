"""Detecting in the files, folders and streams that a user names."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from multibox.data.dataset import Sample
from multibox.errors import DataError, MultiboxError, UsageError
from multibox.files import StrPath, path_list
from multibox.inference.detections import Detections
from multibox.inference.detector import Detector
from multibox.inference.sources import is_live, media_in
from multibox.workflows.models import load
from multibox.workflows.predict_outputs import FORMATS, Outputs


def predict(
    model: Detector | StrPath,
    sources: StrPath | Sequence[StrPath],
    *,
    out: StrPath | None = None,
    format: str = "pictures",
    overwrite: bool = False,
    on_error: Callable[[MultiboxError], None] | None = None,
    **keywords: Any,
) -> Generator[Detections, None, None]:
    """Yield each picture's detections, and meanwhile write them under `out` as drawings or as labels in `format`.

    Sources and keywords are those of `Detector.stream`. A COCO file stands for its pictures, and lends them its ids.
    """
    if format not in FORMATS:
        raise UsageError(f"There is no output format called {format!r}. Choose one of: {', '.join(FORMATS)}.")
    if format != "pictures" and out is None:
        raise UsageError(f"--format {format} writes files, so it needs --out.")
    detector = model if isinstance(model, Detector) else load(model)
    named, labelled = _collect(path_list(sources), format, on_error)
    stream = detector.stream(named, on_error=on_error, **keywords)
    if out is None or not named:
        return stream
    outputs = Outputs(Path(out).expanduser(), format, named, overwrite)
    return (
        outputs.write_drawings(stream)
        if format == "pictures"
        else outputs.write_labels(stream, detector.spec, labelled)
    )


def _collect(
    sources: Sequence[StrPath], format: str, on_error: Callable[[MultiboxError], None] | None
) -> tuple[list[str], dict[Path, Sample]]:
    """Single files and streams, and the samples of those pictures whose COCO ids are known."""
    named: list[StrPath] = []
    labelled: dict[Path, Sample] = {}
    for source in sources:
        path = Path(source).expanduser()
        try:
            if is_live(source):
                named.append(source)
            elif path.suffix.lower() == ".json":
                samples = _coco_samples(path)
                named += samples
                labelled |= samples
            elif path.is_dir():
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
    return list(dict.fromkeys(map(str, named))), labelled


def _coco_samples(source: Path) -> dict[Path, Sample]:
    from multibox.data.loading import load_dataset

    samples = {each.path: each for each in load_dataset(source, {"format": "coco"}).samples if each.path}
    if not samples:
        raise DataError(f"None of the pictures that {source} lists is in or beside its folder.")
    return samples
