"""What this process may use."""

import ctypes
import math
import os
import platform
from functools import cache
from pathlib import Path


@cache
def cores() -> int:
    """The container's CPU limit where there is one: a pod sees all of its node's cores."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "1")
    return visible if quota == "max" else min(visible, math.ceil(int(quota) / int(period)))


def keep_freed_memory() -> None:
    """Stops glibc from handing each large array back to the kernel, only to fault it in a step later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
