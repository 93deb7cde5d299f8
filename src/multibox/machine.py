"""What this machine has, learned without importing PyTorch."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "multibox")


def may_have_gpu() -> bool:
    """Whether it is worth importing PyTorch to ask: there is an NVIDIA driver, and PyTorch is installed."""
    return bool(shutil.which("nvidia-smi") and find_spec("torch"))
