"""What this process may use."""

import math
import os
from functools import cache
from pathlib import Path


@cache
def cores() -> int:
    """The container's CPU limit where there is one: a pod sees all of its node's cores."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "1")
    return visible if quota == "max" else min(visible, math.ceil(int(quota) / int(period)))
