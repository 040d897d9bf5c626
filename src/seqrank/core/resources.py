"""The cores, memory and disk that this process may use."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from seqrank.core.errors import InputError, SeqrankError

NEARLY_FULL = 64 << 20  # bytes free; above zero, since a failed write usually frees what it wrote


@cache
def cores() -> int:
    """Returns the usable cores, capped by the container's CPU limit: a pod sees all of its node's cores."""
    visible = os.process_cpu_count() or 1
    return min(visible, cpu_limit(Path("/sys/fs/cgroup")) or visible)


def cpu_limit(cgroup: Path) -> int | None:
    """Returns the CPU quota of a cgroup (v1 or v2) in whole cores, or None if it has none."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if (cgroup / names[0]).exists():
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            return None if quota in ("max", "-1") else math.ceil(int(quota) / int(period))
    return None


@contextmanager
def explain_full_disk(folder: Path) -> Iterator[None]:
    """Turns an error into one that names the full disk, if the folder's or the temporary disk is full.

    Each library reports a full disk in its own way, and most do not name the cause.
    """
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
