"""A model in the form and the precision that its consumer wants."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from multibox.data.opening import Data
from multibox.data.options import DECLARED, DataOptions
from multibox.errors import UsageError, naming_missing_extras, refuse_unknown_keywords
from multibox.files import StrPath, refuse_existing, write_together
from multibox.geometry.placement import seen_size
from multibox.inference.options import Threshold, with_threshold
from multibox.network.transfer import at_size
from multibox.notices import log
from multibox.runs.folder import load_network
from multibox.runs.settings import size_settings
from multibox.spec import Input
from multibox.workflows.export.int8 import Calibration
from multibox.workflows.export.targets import TARGETS, Job
from multibox.workflows.models import locate

Size = int | tuple[int, int] | str
_SIDE_STEP, _LARGEST_SIDE = 32, 4096


def export(
    model: StrPath,
    out: StrPath,
    *,
    profile: str = "default",
    int8: Data | None = None,
    size: Size | None = None,
    frame: Size | None = None,
    batch: int | None = None,
    threshold: Threshold | None = None,
    overwrite: bool = False,
    **data_options: Unpack[DataOptions],
) -> Path:
    """Write the file `out`, and whatever its consumer needs beside it, after running it against the model.

    `int8` is a folder of pictures or a data set to calibrate on. `frame` is the size of the pictures that a consumer
    will resize without padding. `threshold` replaces the model's own. `batch` is for the default profile.
    """
    refuse_unknown_keywords(data_options, DECLARED)
    path = Path(out).expanduser()
    _refuse_contradictions(path, profile, int8 is not None, batch, threshold, data_options)
    target = TARGETS[profile]
    if frame and (size or target.square):
        raise UsageError("--frame chooses the size itself, and is not for Frigate's profiles, whose input is square.")
    refuse_existing([path.with_suffix(each) for each in target.suffixes[1:]] + [path], overwrite)

    network = load_network(locate(model))
    network.spec = with_threshold(network.spec, threshold)
    width, height = network.spec.input.size_wh
    if size:
        width, height = size_settings(size).values()
    elif frame:
        width, height = _size_for(frame, network.spec.input)
    elif target.square:
        width = height = max(width, height)
    if not _SIDE_STEP <= min(width, height) <= max(width, height) <= _LARGEST_SIDE:
        raise UsageError(f"An input has sides of {_SIDE_STEP} to {_LARGEST_SIDE} pixels, not {width}x{height}.")
    if (width, height) != network.spec.input.size_wh:
        network = at_size(network, (width, height))

    job = Job(network, profile, path, threshold is not None, batch)
    beside = target.beside(job)
    refuse_existing([each for each in beside if each.is_file() and each.read_bytes() != beside[each]], overwrite)
    if int8 is not None:
        job = replace(job, calibration=Calibration(int8, data_options))
    with naming_missing_extras(f"--profile {profile}"):
        main, *further = target.convert(job)
    files = {path: main} | dict(zip(map(path.with_suffix, target.suffixes[1:]), further, strict=True)) | beside
    write_together(files)
    log.info("Wrote %s, for %dx%d RGB input.", " and ".join(map(str, files)), width, height)
    if network.spec.input.tiled and not frame:
        log.warning("This model expects tiles of a picture resized by %g.", network.spec.input.trained_scale)
    return path


def _refuse_contradictions(
    path: Path, profile: str, int8: bool, batch: int | None, threshold: Threshold | None, data_options: DataOptions
) -> None:
    profiles = ", ".join(TARGETS)
    if (format := data_options.get("format")) and (not int8 or format.lower() in TARGETS):
        raise UsageError(f"--format names the format of --int8's labels. What is written is --profile: {profiles}.")
    if profile not in TARGETS:
        raise UsageError(f"There is no profile called {profile!r}. Choose one of: {profiles}.")
    target = TARGETS[profile]
    if path.suffix.lower() != target.suffixes[0]:
        fitting = [name for name, each in TARGETS.items() if each.suffixes[0] == path.suffix.lower()]
        remedy = f" For that ending, pass --profile {fitting[0]}." if fitting else ""
        raise UsageError(f"--out ends in {target.suffixes[0]} for the {profile} profile, and {path} does not.{remedy}")
    if threshold is not None and not target.has_threshold:
        raise UsageError(f"The {profile} profile has no place for a --threshold: its consumer applies its own.")
    if batch is not None and (batch < 1 or (batch > 1 and profile != "default")):
        raise UsageError("--batch is at least 1, and only the default profile takes more than one picture.")
    if int8 and not target.has_int8:
        raise UsageError(f"The {profile} profile has no int8.")


def _size_for(frame: Size, own: Input) -> tuple[int, int]:
    """The part of the input that such a frame would fill, so that no padding is needed."""
    width, height = size_settings(frame).values()
    if not width or not height:
        raise UsageError(f"A frame of {width}x{height} has no pixels.")
    width, height = (
        whole if side == whole else _SIDE_STEP * max(1, round(side / _SIDE_STEP))
        for side, whole in zip(seen_size((width, height), own), own.size_wh, strict=True)
    )
    return width, height
