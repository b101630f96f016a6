"""The cores and the memory that this process may use, which in a container are far less than the machine's.

psutil knows no control groups. joblib and Dask read only one, and so miss a limit on a group above it, such as a
batch job's or a systemd slice's.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_PER_WORKER = 1 << 30  # One that has imported torch and a compiler, at work on a small program.


def cores() -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups("cpu"):
        share = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(share) == 2:
            counts.append(math.ceil(share[0] / share[1]))
    return min(counts)


def memory() -> int:
    """The tightest limit, in bytes."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 40]
    for group in _groups("memory"):
        sizes += _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
    return min(sizes)


def workers() -> int:
    """How many compilers may run at once when the user has not said, leaving one share of memory for this process."""
    return max(1, min(cores(), memory() // _PER_WORKER - 1))


def _groups(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in version 1 and 2.

    A container may be told its path on the host while only its own group is mounted, so some of these do not exist.
    """
    for line in _text(_MEMBERSHIP).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_GROUPS / controllers / each for each in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in these files. There are none where there is no limit, which is written as `max` or `-1`."""
    words = [word for file in files for word in _text(file).split()]
    return list(map(int, words)) if all(word.isdecimal() and int(word) for word in words) else []


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
