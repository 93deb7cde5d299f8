"""The errors a user can mend. Each message names the cause and the remedy."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_EXTRA_OF_MODULE = {
    **dict.fromkeys(
        ["torch", "torchvision", "timm", "safetensors", "onnx", "onnxscript", "tomli_w", "filelock"], "train"
    ),
    "ai_edge_litert": "litert",
    "litert_torch": "tflite",
    "ncnn": "ncnn",
    "pnnx": "ncnn",
    "av": "video",
    "supervision": "supervision",
    "pillow_heif": "heic",
}


class MultiboxError(Exception):
    """Base of every error that is the input's fault and not the program's."""


class UsageError(MultiboxError, ValueError):
    """The call itself is wrong: an unknown name, or options that contradict each other."""


class KeywordError(UsageError, TypeError):
    """A function got a keyword that it does not have."""


class DataError(MultiboxError):
    """Labels or results cannot be used."""


class NoLabelsError(DataError):
    """There are no labels at all."""


class PictureError(MultiboxError):
    """One picture cannot be read."""


class ModelError(MultiboxError):
    """A model cannot be found, read or trained."""


class MissingExtraError(MultiboxError, ImportError):
    """The job needs an optional part of the installation."""


def refuse_unknown_keywords(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, 1, 0.75)
            remedy = f"Did you mean {close[0]!r}?" if close else f"The keywords are: {', '.join(known)}."
            raise KeywordError(f"There is no keyword {name!r}. {remedy}")


def refuse_unknown_classes(given: Iterable[str], classes: Collection[str]) -> None:
    for name in given:
        if name not in classes:
            raise UsageError(f"The model has no class {name!r}. It knows: {', '.join(classes)}.")


@contextmanager
def naming_missing_extras(job: str) -> Iterator[None]:
    """Turn a failed import of an optional library into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        extra = _EXTRA_OF_MODULE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        raise MissingExtraError(
            f'{job} needs the [{extra}] extra. In the multibox folder, run: pip install ".[{extra}]"'
        ) from error
