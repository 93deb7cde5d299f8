"""Storing thresholds with a model."""

from collections.abc import Callable
from pathlib import Path

from multibox.errors import UsageError, naming_missing_extras
from multibox.files import refuse_existing
from multibox.inference.detector import Detector
from multibox.inference.loading import GRAPH_FILE, WEIGHTS_FILE
from multibox.inference.options import Threshold, with_threshold
from multibox.notices import log


def threshold_saver(detector: Detector, folder: Path, overwrite: bool) -> Callable[[Threshold | None], None]:
    """Whatever would stop the saving is raised now, before the thresholds are looked for."""
    if not detector.path or folder.is_file():
        raise UsageError("--save writes a saved model's two files, with new thresholds, into a folder.")
    refuse_existing([folder / WEIGHTS_FILE, folder / GRAPH_FILE], overwrite, "--save")
    with naming_missing_extras("--save"):
        from multibox.exchange.onnx_export import save_model
        from multibox.runs.folder import load_network
    network = load_network(detector.path)

    def save(threshold: Threshold | None) -> None:
        network.spec = with_threshold(network.spec, threshold)
        save_model(network, folder)
        log.info("Saved the model with these thresholds in %s.", folder)

    return save
