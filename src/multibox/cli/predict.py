"""The `predict` command, which prints as it goes."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import multibox
from multibox.cli import options as o
from multibox.errors import MultiboxError
from multibox.notices import log, printable


def predict(
    model: o.Model,
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Pictures, videos, folders, patterns, addresses or a camera's number."),
    ],
    threshold: o.Threshold = None,
    out: Annotated[Path | None, Option(help="A folder for the drawn pictures, or for the labels.")] = None,
    tile: o.Tile = None,
    classes: Annotated[list[str] | None, Option(metavar="A,B", help="Report only these classes.")] = None,
    agnostic_nms: Annotated[bool, Option("--agnostic-nms", help="Let different classes suppress each other.")] = False,
    stride: Annotated[int, Option(min=1, help="Take every Nth frame of a video.")] = 1,
    reconnect: Annotated[
        float | None, Option(metavar="SECONDS", help="How long to wait for a stream that drops out. By default 60.")
    ] = None,
    format: Annotated[
        str, Option(help="What --out gets: pictures, coco, voc, yolo, csv, cvat, label-studio or labelme.")
    ] = "pictures",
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
    from multibox.inference.sources import names_many_files

    failures = 0

    def on_error(error: MultiboxError) -> None:
        nonlocal failures
        failures += 1
        log.error("%s", error)

    brief = len(sources) <= 50 and all(
        Path(each).suffix.lower() in SUFFIXES and not names_many_files(each) for each in sources
    )
    detector = multibox.load(model, engine=engine, device=device, threads=threads, brief=brief)
    keywords = o.given(
        threshold=o.thresholds(threshold),
        reconnect=reconnect,
        max_detections=max_detections,
        max_megapixels=max_megapixels,
    )
    keywords |= {"tile": tile, "classes": o.listed(classes), "agnostic_nms": agnostic_nms, "stride": stride}
    hint = tile is None
    stream = multibox.predict(
        detector, sources, out=out, format=format, overwrite=overwrite, on_error=on_error, **keywords
    )
    with closing(stream):  # so that Ctrl-C or a closed pipe leaves whole files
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
