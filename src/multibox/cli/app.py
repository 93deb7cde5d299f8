"""The `multibox` command. Each subcommand imports its workflow when it runs, so that start-up stays short."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import multibox
from multibox.cli import options as o
from multibox.cli import tables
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
    out: Annotated[Path, Option(help="The folder for data, model and predictions.")] = Path("multibox-demo"),
    minutes: Annotated[float, Option(help="Time for drawing and training.")] = 1.5,
    overwrite: o.Overwrite = False,
    json_: o.Json = False,
) -> None:
    """Draw a small data set, train, score and predict. Offline, in under two minutes."""
    _show_scores(multibox.demo(out, minutes=minutes, overwrite=overwrite), json_)


@app.command()
def check(
    data: o.Data,
    out: Annotated[Path | None, Option(help="An HTML file, or a folder for one, with plots and sample crops.")] = None,
    json_: o.Json = False,
    overwrite: o.Overwrite = False,
    images: o.Images = None,
    format: o.Format = None,
    classes: o.Classes = None,
    rename: o.Rename = None,
    max_megapixels: o.MaxMegapixels = None,
    max_label_gigabytes: o.MaxGigabytes = None,
) -> None:
    """Say what is in a data set, and what is wrong with it."""
    report = multibox.check(data, out=out, overwrite=overwrite, **o.data_options(locals()))
    _show(report, json_, tables.print_check)
    raise typer.Exit(int(not report.usable))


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
    out: Annotated[Path | None, Option(help="An HTML file, or a folder for one, with curves and mistakes.")] = None,
    json_: o.Json = False,
    overwrite: o.Overwrite = False,
    tile: o.Tile = None,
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
    keywords: dict[str, Any] = {"split": split, "tile": tile, "max_detections": max_detections}
    scores = multibox.evaluate(detector, data, out=out, overwrite=overwrite, **keywords, **o.data_options(locals()))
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
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="Pictures, videos, folders, a camera's number or a stream.")
    ],
    threshold: Annotated[float | None, Option(help="The least score. By default, the model's own.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the drawn pictures, or for the labels.")] = None,
    tile: o.Tile = None,
    classes: Annotated[list[str] | None, Option(metavar="A,B", help="Report only these classes.")] = None,
    agnostic_nms: Annotated[bool, Option("--agnostic-nms", help="Let different classes suppress each other.")] = False,
    stride: Annotated[int, Option(min=1, help="Take every Nth frame of a video.")] = 1,
    format: Annotated[str, Option(help="What --out gets: pictures, coco, voc, yolo or csv.")] = "pictures",
    json_: o.Json = False,
    overwrite: o.Overwrite = False,
    engine: o.Engine = "auto",
    device: o.Device = "auto",
    threads: o.Threads = None,
    max_detections: o.MaxDetections = None,
    max_megapixels: o.MaxMegapixels = None,
) -> None:
    """Find objects in pictures and video."""
    from multibox.data.pictures import SUFFIXES

    failures = 0

    def on_error(error: MultiboxError) -> None:
        nonlocal failures
        failures += 1
        log.error("%s", error)

    brief = len(sources) <= 50 and all(Path(source).suffix.lower() in SUFFIXES for source in sources)
    detector = multibox.load(model, engine=engine, device=device, threads=threads, brief=brief)
    keywords = o.given(threshold=threshold, max_detections=max_detections, max_megapixels=max_megapixels)
    keywords |= {"tile": tile, "classes": o.listed(classes), "agnostic_nms": agnostic_nms, "stride": stride}
    hint = tile is None
    stream = multibox.predict(
        detector, sources, out=out, format=format, overwrite=overwrite, on_error=on_error, **keywords
    )
    with closing(stream):  # so that Ctrl-C leaves a whole video
        for found in stream:
            print(json.dumps(found.to_dict()) if json_ else printable(str(found)), flush=True)
            if json_ and not len(found) and not found.frame:
                log.info("%s", found)
            if found.capped:
                log.warning("%s reached the limit on detections; --max-detections raises it.", found.source)
            if hint and detector.would_gain_from_tiles(found):
                hint = False
                log.warning("%s is far larger than the training pictures. For small objects, try --tile.", found.source)
    raise typer.Exit(int(failures > 0))


@app.command()
def export(
    model: o.Model,
    out: Annotated[Path, Option(metavar="FILE", help="The .onnx file to write.")],
    profile: Annotated[str, Option(help="default, nms, detection-output or jetson.")] = "default",
    int8: Annotated[list[Path] | None, Option(metavar="DATA", help="Quantise, calibrating on these pictures.")] = None,
    size: o.Size = None,
    threshold: Annotated[float | None, Option(help="The least score, for a profile with NMS inside.")] = None,
    overwrite: o.Overwrite = False,
    images: o.Images = None,
    format: o.Format = None,
    classes: o.Classes = None,
    rename: o.Rename = None,
) -> None:
    """Write a model as one ONNX file, for another program or in int8."""
    keywords: dict[str, Any] = {"profile": profile, "int8": int8, "size": size, "threshold": threshold}
    multibox.export(model, out, overwrite=overwrite, **keywords, **o.data_options(locals()))


@app.command("import")
def import_checkpoint(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT", help="A state dict, such as a .pth file.")],
    out: Annotated[Path, Option(help="The folder to write the model to.")],
    classes: Annotated[Path | None, Option(metavar="FILE", help="Class names, one on each line.")] = None,
    boxes: Annotated[str | None, Option(help="The default boxes it was trained with: voc or coco.")] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Convert an SSD checkpoint of torchvision, amdegroot/ssd.pytorch or lufficc/SSD."""
    multibox.import_checkpoint(checkpoint, out, classes=classes, boxes=boxes, overwrite=overwrite)


@app.command()
def explain(
    model: Annotated[str | None, Argument(metavar="MODEL|PRESET", help="A saved model, or a preset's name.")] = None,
    data: Annotated[list[Path] | None, Option(help="Draw each step of SSD on this data set.")] = None,
    out: Annotated[Path | None, Option(help="The folder for those pictures. By default multibox-explain.")] = None,
    json_: o.Json = False,
    backbone: o.Backbone = None,
    size: o.Size = None,
    config: o.Config = None,
    set_: o.Set = None,
    overwrite: o.Overwrite = False,
    images: o.Images = None,
    format: o.Format = None,
    classes: o.Classes = None,
    rename: o.Rename = None,
) -> None:
    """Show a model's maps and default boxes, and draw how it matches, mines, augments and suppresses."""
    keywords: dict[str, Any] = {"backbone": backbone, "size": size, "config": config, "settings": o.settings(set_)}
    explanation = multibox.explain(
        model, data=data, out=out, overwrite=overwrite, **keywords, **o.data_options(locals())
    )
    _show(explanation, json_, tables.print_explanation)


def _show(result: Any, as_json: bool, print_for_people: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        print_for_people(result)


def _show_scores(scores: "Scores", as_json: bool) -> None:
    _show(scores, as_json, tables.print_scores)
    raise typer.Exit(int(scores.unreadable > 0))


def main() -> None:
    # A name that the terminal's encoding lacks must not end the command.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="multibox")
    except (MultiboxError, OSError) as error:
        log.error("Error: %s", error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
