"""Arguments that several commands share."""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from typer import Argument, Option

from multibox.data.options import DECLARED
from multibox.errors import UsageError

_DATA = "Reading the data"

Model = Annotated[str, Argument(metavar="MODEL", help="A run folder, a model file, or a ready model.")]
Data = Annotated[list[Path], Argument(metavar="DATA...", help="Folders or annotation files, in any supported format.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what --out already holds.")]
Split = Annotated[str | None, Option(help="The split to score. By default test, else val, else everything.")]
Engine = Annotated[str, Option(help="auto, openvino, onnxruntime or torch.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Tile = Annotated[bool | None, Option(help="Cut pictures into tiles, at the scale of the training pictures.")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads. By default, all.")]
MaxDetections = Annotated[int | None, Option(min=1, help="The most detections in one picture.")]
MaxMegapixels = Annotated[float | None, Option(min=0, help="Refuse larger pictures. By default 200.")]
Threshold = Annotated[
    list[str] | None,
    Option(metavar="[CLASS=]T", help="The least score, for all classes or for one. By default, the model's own."),
]
Size = Annotated[str | None, Option(metavar="N|WxH", help="The network's input size.")]
Backbone = Annotated[str | None, Option(help="vgg16, vgg19 or any convolutional timm model.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="Settings of the model and the recipe.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting, as in recipe.batch=16.")]


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def reading_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every data option, which it receives as `**data_options`."""

    @wraps(command)
    def call(**arguments: Any) -> None:
        chosen = given(**{name: arguments.pop(name) for name in DECLARED})
        chosen["classes"] = listed(chosen.get("classes"))
        chosen["rename"] = pairs(listed(chosen.get("rename")), "--rename")
        command(**arguments, **chosen)

    *parameters, _ = signature(command).parameters.values()
    for name, (kind, about) in DECLARED.items():
        shown = str(about.default) if about.default else False
        metavar = "|".join(get_args(kind)) if get_origin(kind) is Literal else about.metavar
        flag = f"--{name.replace('_', '-')}"
        option = Option(flag, help=about.help, metavar=metavar, show_default=shown, rich_help_panel=_DATA)
        typed: Any = list[str] if get_origin(kind) in (Sequence, Mapping) else kind if kind is float else str
        annotation = Annotated[typed | None, option]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    vars(call)["__signature__"] = Signature(parameters)
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def listed(values: list[str] | None) -> list[str]:
    """An option may be repeated, or hold several values with commas between."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def pairs(values: list[str] | None, option: str) -> dict[str, str]:
    if wrong := [value for value in values or () if not all(part.strip() for part in value.partition("="))]:
        raise UsageError(f"{option} takes two names with = between them, and got {wrong[0]!r}.")
    return {key.strip(): value.strip() for key, _, value in (each.partition("=") for each in values or ())}


def thresholds(values: list[str] | None) -> dict[str | None, float] | None:
    try:
        parts = [each.rpartition("=") for each in values or ()]
        return {name.strip() if sign else None: float(number) for name, sign, number in parts} or None
    except ValueError:
        raise UsageError(
            f"--threshold takes a number such as 0.4, or CLASS=0.4, and got: {' '.join(values or ())}"
        ) from None


def settings(values: list[str] | None) -> dict[str, Any]:
    return {key: _toml_value(text) for key, text in pairs(values, "--set").items()}


def _toml_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text  # a bare word needs no quotes
