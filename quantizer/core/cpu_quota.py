"""Finds the share of the CPU that a container allows, which the count of cores does not show."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_GROUPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))  # of cgroup v2, and v1


@cache
def cpu_quota() -> int | None:
    """Return the container's CPU quota in whole cores, or None if it limits nothing."""
    quotas = []
    for folder in _own_groups():
        for names in _LIMIT_FILES:
            with suppress(OSError, ValueError, ZeroDivisionError):  # no limit is "max", or -1
                text = " ".join((folder / name).read_text("ascii") for name in names)
                quota, period = map(int, text.split())
                quotas += [math.ceil(quota / period)] * (quota > 0)
    return min((quota for quota in quotas if quota < allowed_cores()), default=None)


def allowed_cores() -> int:
    """Return how many cores the process may run on, for however little of their time."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _own_groups() -> Iterator[Path]:
    """Yield the folders of the control groups that limit this process.

    Each group above ours limits us too. A container may see its own as the topmost.
    """
    with suppress(OSError, ValueError):
        for line in _GROUPS.read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                mount = _MOUNT / "cpu" if controllers else _MOUNT
                yield from (mount / each for each in (group, *group.parents))
