"""What this process may use."""

import ctypes
import math
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from seqrank.core.errors import InputError, SeqrankError

NEARLY_FULL = 64 << 20  # bytes: a write that failed has usually given back what it took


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


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Each library reports a full disk in its own way, and most do not say that this is what happened."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        for place in (each for each in (folder, Path(tempfile.gettempdir())) if each.is_dir()):
            if (free := shutil.disk_usage(place).free) < NEARLY_FULL:
                raise SeqrankError(
                    f"The disk of {place} has only {free >> 20} MB free, and the run failed: {error}. "
                    "Nothing is lost. Make room, and run the same command again."
                ) from error
        raise
