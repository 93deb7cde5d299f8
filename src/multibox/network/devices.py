"""Where a network runs, and in what precision."""

import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

import torch

from multibox.errors import UsageError
from multibox.notices import log


def choose_device(name: str = "auto") -> torch.device:
    """The named device, or for "auto" a CUDA or Apple GPU if there is one that PyTorch can run on."""
    if name != "auto":
        return _tried(name)
    for kind, is_there in (("cuda", torch.cuda.is_available), ("mps", torch.backends.mps.is_available)):
        if is_there():
            try:
                return _tried(kind)
            except UsageError as error:
                log.warning("%s The CPU is used.", error)
    return torch.device("cpu")


def _tried(name: str) -> torch.device:
    try:
        device = torch.device(f"cuda:{name}" if name.isdigit() else name)
        _run_kernel(device)
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"The device {name!r} cannot be used ({reason}). Try auto, cpu or cuda:0.") from error
    return device


def _run_kernel(device: torch.device) -> None:
    """A card that this build of PyTorch has no code for still counts as available, and still hands out memory."""
    torch.ones(1, device=device).exp().item()


@contextmanager
def made_current(device: torch.device) -> Iterator[torch.device]:
    """Pinning memory, compiling and asking about precision all go to the current card, which is otherwise cuda:0."""
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        yield device


def fastest_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it; emulated, it is slower than the alternative."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def can_compile(device: torch.device) -> bool:
    """Whether `torch.compile` has what it needs for a GPU: Triton, a card that Triton knows, and a C compiler."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return bool(find_spec("triton") and shutil.which("gcc") and headers.exists())
