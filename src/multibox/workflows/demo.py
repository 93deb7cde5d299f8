"""The whole path on data that it draws itself, with no network."""

import time
from pathlib import Path

from multibox.data.shapes import draw_dataset
from multibox.evaluation.scores import Scores
from multibox.files import StrPath, refuse_existing
from multibox.notices import log
from multibox.workflows.evaluate import evaluate
from multibox.workflows.predict import predict
from multibox.workflows.train import train

_COUNTS = {"train": 800, "val": 50, "test": 100}
_PICTURES_SHOWN = 8


def demo(out: StrPath = "multibox-demo", *, minutes: float = 1.5, overwrite: bool = False) -> Scores:
    """Draw shapes, train on them from random weights, predict on some unseen ones and return the test scores."""
    started = time.monotonic()
    data, run, predictions = (Path(out, name) for name in ("data", "run", "predictions"))
    refuse_existing([data, run, predictions], overwrite)
    log.info("Drawing %d labelled pictures in %s.", sum(_COUNTS.values()), data)
    draw_dataset(data, _COUNTS)
    settings = {"recipe.pretrained": False}
    detector = train(data, run, minutes=minutes, overwrite=overwrite, settings=settings, started=started)
    shown = sorted((data / "test").glob("*.jpg"))[:_PICTURES_SHOWN]
    for found in predict(detector, shown, out=predictions, overwrite=overwrite):
        log.info("%s", found)
    return evaluate(detector, data, split="test")
