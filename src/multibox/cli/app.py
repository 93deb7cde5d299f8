"""The `multibox` command. Each subcommand imports its workflow when it runs, so that start-up stays short."""

import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import multibox
from multibox.cli import options as o
from multibox.errors import MultiboxError, UsageError
from multibox.notices import log, printable

if TYPE_CHECKING:
    from multibox.evaluation.scores import Scores

_STARTED = time.monotonic()

app = typer.Typer(
    help="The Single Shot MultiBox Detector: from labelled pictures to a deployable detector in minutes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"multibox {version('multibox')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for the data, the model and the predictions.")] = Path(
        "multibox-demo"
    ),
    minutes: Annotated[float, Option(help="Time for drawing and training.")] = 1.5,
    overwrite: o.Overwrite = False,
    json_: o.Json = False,
) -> None:
    """Draw a small data set, train, score and predict. Offline, in under two minutes."""
    _show_scores(multibox.demo(out, minutes=minutes, overwrite=overwrite), json_)


@app.command()
def train(
    data: o.Data,
    out: Annotated[Path, Option(help="The run folder to write.")],
    model: Annotated[str | None, Option(help="The preset: mobile (default), ssd300, ssd512 or ssdlite320.")] = None,
    start_from: Annotated[str | None, Option("--from", metavar="MODEL", help="Fine-tune this model.")] = None,
    backbone: o.Backbone = None,
    size: o.Size = None,
    minutes: Annotated[float | None, Option(help="Time for the whole command.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the data, in place of --minutes.")] = None,
    train_split: Annotated[str | None, Option(help="The split to train on.")] = None,
    val_split: Annotated[str | None, Option(help="The split to validate on, or none.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the weights, the order and the augmentation.")] = None,
    device: o.Device = "auto",
    resume: Annotated[bool, Option("--resume", help="Go on with the unfinished run in --out.")] = False,
    overwrite: o.Overwrite = False,
    config: o.Config = None,
    set_: o.Set = None,
    images: o.Images = None,
    format: o.Format = None,
    classes: o.Classes = None,
    rename: o.Rename = None,
    max_megapixels: o.MaxMegapixels = None,
    max_label_gigabytes: o.MaxGigabytes = None,
) -> None:
    """Train a detector on labelled pictures."""
    multibox.train(
        data,
        out,
        model=model,
        start_from=start_from,
        backbone=backbone,
        size=size,
        minutes=minutes,
        epochs=epochs,
        train_split=train_split,
        val_split=val_split,
        seed=seed,
        device=device,
        resume=resume,
        overwrite=overwrite,
        config=config,
        settings=o.settings(set_),
        started=_STARTED,
        **o.data_options(locals()),
    )


@app.command("eval")
def evaluate(
    model: o.Model,
    data: o.Data,
    split: o.Split = None,
    json_: o.Json = False,
    engine: o.Engine = "auto",
    device: o.Device = "auto",
    threads: o.Threads = None,
    max_detections: o.MaxDetections = None,
    images: o.Images = None,
    format: o.Format = None,
    classes: o.Classes = None,
    rename: o.Rename = None,
    max_megapixels: o.MaxMegapixels = None,
    max_label_gigabytes: o.MaxGigabytes = None,
) -> None:
    """Score a model on labelled pictures: COCO, VOC07 and VOC12."""
    detector = multibox.load(model, engine=engine, device=device, threads=threads)
    scores = multibox.evaluate(detector, data, split=split, max_detections=max_detections, **o.data_options(locals()))
    _show_scores(scores, json_)


@app.command()
def score(
    results: Annotated[Path, Argument(metavar="RESULTS", help="COCO JSON, or a folder of VOC comp4 files.")],
    data: o.Data,
    split: o.Split = None,
    json_: o.Json = False,
    max_detections: o.MaxDetections = None,
    images: o.Images = None,
    format: o.Format = None,
    classes: o.Classes = None,
    rename: o.Rename = None,
    max_label_gigabytes: o.MaxGigabytes = None,
) -> None:
    """Score any detector's saved results against labels."""
    scores = multibox.score(results, data, split=split, max_detections=max_detections, **o.data_options(locals()))
    _show_scores(scores, json_)


@app.command()
def predict(
    model: o.Model,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Pictures, folders, or a COCO file.")],
    threshold: Annotated[float | None, Option(help="The least score. By default, the model's own.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the drawn pictures, or for the labels.")] = None,
    format: Annotated[str, Option(help="What --out gets: pictures, coco, voc, yolo or csv.")] = "pictures",
    json_: o.Json = False,
    overwrite: o.Overwrite = False,
    engine: o.Engine = "auto",
    device: o.Device = "auto",
    threads: o.Threads = None,
    max_detections: o.MaxDetections = None,
    max_megapixels: o.MaxMegapixels = None,
) -> None:
    """Find objects in pictures."""
    failures = 0

    def on_error(error: MultiboxError) -> None:
        nonlocal failures
        failures += 1
        log.error("%s", error)

    detector = multibox.load(model, engine=engine, device=device, threads=threads)
    keywords = o.given(threshold=threshold, max_detections=max_detections, max_megapixels=max_megapixels)
    for found in multibox.predict(
        detector, sources, out=out, format=format, overwrite=overwrite, on_error=on_error, **keywords
    ):
        print(json.dumps(found.to_dict()) if json_ else printable(str(found)), flush=True)
        if json_ and not len(found):
            log.info("%s", found)
        if found.capped:
            log.warning("%s reached the limit on detections; --max-detections raises it.", found.source)
    raise typer.Exit(int(failures > 0))


def _show_scores(scores: "Scores", as_json: bool) -> None:
    if as_json:
        print(json.dumps(scores.to_dict()))
    else:
        from multibox.cli.tables import print_scores

        print_scores(scores)
    raise typer.Exit(int(scores.unreadable > 0))


def main() -> None:
    # A name that the terminal's encoding lacks must not end the command.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="multibox")
    except (MultiboxError, OSError) as error:
        log.error("Error: %s", error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
