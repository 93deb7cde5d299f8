"""Another project's checkpoint as a multibox model."""

import os
from collections.abc import Sequence
from pathlib import Path

from multibox.data.formats.syntax import read_lines
from multibox.data.labels import class_name
from multibox.exchange.foreign_checkpoints import convert, read_state
from multibox.exchange.onnx_export import save_model
from multibox.files import StrPath, refuse_existing
from multibox.inference.detector import Detector
from multibox.inference.loading import GRAPH_FILE, WEIGHTS_FILE
from multibox.notices import log
from multibox.workflows.models import load


def import_checkpoint(
    checkpoint: StrPath,
    out: StrPath,
    *,
    classes: StrPath | Sequence[str] | None = None,
    boxes: str | None = None,
    overwrite: bool = False,
) -> Detector:
    """Convert a state dict of torchvision, amdegroot or lufficc. `classes` is a list of names, or a file of them."""
    file, folder = Path(checkpoint).expanduser(), Path(out).expanduser()
    refuse_existing([folder / WEIGHTS_FILE, folder / GRAPH_FILE], overwrite)
    if isinstance(classes, str | os.PathLike):
        classes = [class_name(line) for _, line in read_lines(Path(classes))]
    save_model(convert(read_state(file), file, classes, boxes), folder)
    log.info("Saved the model in %s.", folder)
    return load(folder)
