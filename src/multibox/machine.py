"""What this machine has, learned without importing PyTorch."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Those that the process may run on, or fewer if its container has a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, round(min([cores, *_quotas()])))


def _quotas() -> Iterator[float]:
    """In cores, of the process's control group and of those above it."""
    groups = {Path()}
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            own = Path(line.rpartition(":")[2].lstrip("/"))
            groups |= {own, *own.parents}
    for group in groups:
        version_1 = [_GROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([_GROUPS / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # no quota is "max", or -1
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    yield quota / period


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "multibox")


def may_have_gpu() -> bool:
    """Whether it is worth importing PyTorch to ask: there is an NVIDIA driver, and PyTorch is installed."""
    return bool(shutil.which("nvidia-smi") and find_spec("torch"))
