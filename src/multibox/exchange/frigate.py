"""The part of Frigate's configuration that goes with an export. Its keys are those of Frigate 0.18."""

from collections.abc import Sequence

import yaml

from multibox.spec import ModelSpec

LEAST_SCORE = 0.4  # Frigate drops every detection below it, whatever its configuration says


def config_file(spec: ModelSpec, model_name: str, thresholds: Sequence[float]) -> bytes:
    """`thresholds` are each class's, in the scores that the graph gives."""
    least = dict(zip(spec.classes, (round(each, 6) for each in thresholds), strict=True))
    config = {
        "detectors": {"onnx": {"type": "onnx"}},
        "model": {
            "path": f"/config/{model_name}",
            "model_type": "yolonas",
            "width": spec.input.width,
            "height": spec.input.height,
            "input_tensor": "nchw",
            "input_pixel_format": "rgb",
            "input_dtype": "int",
            "labelmap": dict(enumerate(spec.classes)),
        },
        "objects": {
            "track": list(spec.classes),
            # An object counts once the median of its scores reaches `threshold`.
            "filters": {name: {"min_score": each, "threshold": each} for name, each in least.items()},
        },
    }
    return yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode()
