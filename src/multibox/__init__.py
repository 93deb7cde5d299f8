"""The Single Shot MultiBox Detector: train, score and run object detectors."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# These libraries report usage unless told not to, and read the setting when they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# PyTorch's threads spin while they wait for each other. With the default count, one other busy program on the
# machine slows training more than twentyfold.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")

if TYPE_CHECKING:
    from multibox.errors import MultiboxError as MultiboxError
    from multibox.inference.detections import Detections as Detections
    from multibox.inference.detector import Detector as Detector
    from multibox.workflows.check import check as check
    from multibox.workflows.demo import demo as demo
    from multibox.workflows.evaluate import evaluate as evaluate
    from multibox.workflows.evaluate import score as score
    from multibox.workflows.explain import explain as explain
    from multibox.workflows.export import export as export
    from multibox.workflows.import_checkpoint import import_checkpoint as import_checkpoint
    from multibox.workflows.models import load as load
    from multibox.workflows.predict import predict as predict
    from multibox.workflows.review import review as review
    from multibox.workflows.train import train as train

# Imported on first use, so that predicting never pays for PyTorch.
_HOMES = {
    "Detections": "inference.detections",
    "Detector": "inference.detector",
    "MultiboxError": "errors",
    "check": "workflows.check",
    "demo": "workflows.demo",
    "evaluate": "workflows.evaluate",
    "explain": "workflows.explain",
    "export": "workflows.export",
    "import_checkpoint": "workflows.import_checkpoint",
    "load": "workflows.models",
    "predict": "workflows.predict",
    "review": "workflows.review",
    "score": "workflows.evaluate",
    "train": "workflows.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'multibox' has no attribute {name!r}")
    from multibox.errors import naming_missing_extras

    with naming_missing_extras(f"multibox.{name}"):
        return getattr(import_module(f"multibox.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
