"""The CPUs and memory available to this process, allowing for cgroups, and its mount points."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OCTAL = re.compile(rb"\\([0-7]{3})")
_CGROUPS, _PROC = Path("/sys/fs/cgroup"), Path("/proc/self")


def usable_cpus() -> int:
    shares = [
        *_cgroup_values("", "cpu.max"),
        *_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    quotas = [math.ceil(quota / period) for quota, period in shares if quota > 0]
    return min([os.process_cpu_count() or 1, *quotas])


def usable_memory() -> int:
    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit for (limit,) in limits)])


def mount_points() -> dict[str, str]:
    """Map each mount point, bind mounts included, to its filesystem type and mounted root."""
    mounts = {}
    with suppress(OSError):
        for line in (_PROC / "mountinfo").read_bytes().splitlines():
            fields = [os.fsdecode(_OCTAL.sub(_unescape, field)) for field in line.split(b" ")]
            mounts[fields[4]] = f"{fields[fields.index('-') + 1]} {fields[3]}"
    return mounts


def _unescape(code: re.Match[bytes]) -> bytes:
    return bytes([int(code[1], 8)])


def _cgroup_values(controller: str, *names: str) -> Iterator[list[int]]:
    """Yield the numbers in the named files, for this process's cgroup and each ancestor.

    `controller` is empty for cgroup v2.
    """
    with suppress(OSError):
        for line in (_PROC / "cgroup").read_text().splitlines():
            _, controllers, cgroup = line.split(":", 2)
            if controller in controllers.split(","):
                # A container may see its own cgroup as the top one.
                for folder in (own := Path(cgroup.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # "max" means no limit.
                        files = (_CGROUPS / controller / folder / name for name in names)
                        yield [int(word) for file in files for word in file.read_text().split()]
