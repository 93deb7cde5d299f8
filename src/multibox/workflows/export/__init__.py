"""A model as one ONNX file, in the form and the precision that its consumer wants."""

import tempfile
from pathlib import Path
from typing import Unpack

import numpy as np
import onnx

from multibox.data.opening import Data
from multibox.data.options import DataOptions
from multibox.data.shapes import draw_picture
from multibox.errors import UsageError
from multibox.exchange.onnx_export import to_onnx
from multibox.exchange.profiles import PROFILES, label_file, wrap
from multibox.exchange.verification import verify_graph, verify_profile
from multibox.files import StrPath, refuse_existing, write_atomically
from multibox.geometry.placement import place
from multibox.inference.detector import fit_to_input
from multibox.inference.engines.pytorch import TorchEngine
from multibox.network.transfer import at_size
from multibox.notices import log
from multibox.runs.folder import load_network
from multibox.runs.settings import size_settings
from multibox.workflows.export.int8 import checked_int8
from multibox.workflows.models import locate

LABELS_FILE = "labels.txt"


def export(
    model: StrPath,
    out: StrPath,
    *,
    profile: str = "default",
    int8: Data | None = None,
    size: int | tuple[int, int] | str | None = None,
    threshold: float | None = None,
    overwrite: bool = False,
    **data_options: Unpack[DataOptions],
) -> Path:
    """Write the file `out`, after running it against the model.

    `int8` is a folder of pictures or a data set to calibrate on. `threshold` is for the profiles that hold NMS.
    """
    if profile != "default" and profile not in PROFILES:
        raise UsageError(f"There is no profile called {profile!r}. Choose one of: default, {', '.join(PROFILES)}.")
    if threshold is not None and not (profile in PROFILES and PROFILES[profile].has_nms and 0 <= threshold <= 1):
        raise UsageError("--threshold lies between 0 and 1, and is for the profiles nms and detection-output.")
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"--out names the file to write, so it ends in .onnx, which {path} does not.")
    refuse_existing([path], overwrite)
    network = load_network(locate(model))
    width, height = size_settings(size).values() if size else network.spec.input.size_wh
    if profile == "detection-output" and not size:  # Frigate passes square regions
        width = height = max(width, height)
    if (width, height) != network.spec.input.size_wh:
        network = at_size(network, (width, height))
    spec, labels = network.spec, path.with_name(LABELS_FILE)
    writes_labels = profile in PROFILES and PROFILES[profile].has_label_file
    if writes_labels and labels.is_file() and labels.read_bytes() != label_file(spec):
        refuse_existing([labels], overwrite)

    drawn = draw_picture(512, np.random.default_rng(0))[0]
    pixels = fit_to_input(drawn, place((512, 512), spec.input), spec.input)[None]
    graph = to_onnx(network)
    verify_graph(graph, pixels, TorchEngine(network).run(pixels))
    if profile in PROFILES:  # in float, where rounding cannot be mistaken for a fault
        verify_profile(graph, spec, profile, pixels)
    if int8 is not None:
        with tempfile.TemporaryDirectory() as scratch:
            graph = checked_int8(graph, spec, int8, data_options, Path(scratch))
    if profile in PROFILES:
        graph = wrap(graph, spec, profile, spec.selection.threshold if threshold is None else threshold)
    onnx.checker.check_model(graph)
    write_atomically(path, graph.SerializeToString())
    if writes_labels:
        write_atomically(labels, label_file(spec))
    log.info("Wrote %s%s, for %dx%d RGB input.", path, f" and {labels}" if writes_labels else "", width, height)
    if spec.input.tiled:
        log.warning("This model expects tiles of a picture resized by %g.", spec.input.trained_scale)
    return path
