"""Where a network runs, and in what precision."""

import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch

from multibox.errors import UsageError


def choose_device(name: str = "auto") -> torch.device:
    """The named device, or for "auto" a CUDA GPU if there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(f"cuda:{name}" if name.isdigit() else name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"The device {name!r} cannot be used ({reason}). Try auto, cpu or cuda:0.") from error
    return device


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
