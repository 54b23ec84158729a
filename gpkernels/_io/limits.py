"""A container's CPU and memory limits, which `os.cpu_count` and `os.sysconf` do not reflect."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def get_cpu_limit() -> float:
    """Return the number of CPU cores' worth of time that this process's control groups allow, or infinity."""
    limits = [math.inf]
    for group in _list_groups("cpu"):
        fields = _read_fields(group, "cpu.max") or _read_fields(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if fields and fields[0].isdecimal():  # "max" and -1 mean no limit
            limits.append(int(fields[0]) / int(fields[1]))
    return min(limits)


def get_memory_bytes() -> int:
    """Return the size of physical memory, or the cgroup limit if that is lower."""
    return int(min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), get_memory_limit()))


def get_memory_limit() -> float:
    """Return the bytes of memory that this process's control groups allow, or infinity."""
    groups = (_read_fields(group, "memory.max", "memory.limit_in_bytes") for group in _list_groups("memory"))
    return min((int(field) for fields in groups for field in fields if field.isdecimal()), default=math.inf)


def _list_groups(controller: str) -> Iterator[Path]:
    """Yield this process's control groups and their ancestors, in cgroup versions 1 and 2."""
    for line in _MEMBERSHIP_FILE.read_text().splitlines() if _MEMBERSHIP_FILE.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / ancestor for ancestor in (group, *group.parents))


def _read_fields(group: Path, *names: str) -> list[str]:
    return [field for name in names if (group / name).exists() for field in (group / name).read_text().split()]
