"""What this process may use of the machine: its own share, if a cgroup sets one."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OCTAL = re.compile(rb"\\([0-7]{3})")
_CGROUPS, _PROC = Path("/sys/fs/cgroup"), Path("/proc/self")


def usable_cpus() -> int:
    shares = [*_numbers("", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    quotas = [math.ceil(quota / period) for quota, period in shares if quota > 0]
    return min([os.process_cpu_count() or 1, *quotas])


def usable_memory() -> int:
    limits = [*_numbers("", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit for (limit,) in limits)])


def mount_points() -> dict[str, str]:
    """Each with its filesystem's type and the folder of it that is shown. Bind mounts count too."""
    mounts = {}
    with suppress(OSError):
        for line in (_PROC / "mountinfo").read_bytes().splitlines():
            fields = [os.fsdecode(_OCTAL.sub(_unescaped, field)) for field in line.split(b" ")]
            mounts[fields[4]] = f"{fields[fields.index('-') + 1]} {fields[3]}"
    return mounts


def _unescaped(code: re.Match[bytes]) -> bytes:
    return bytes([int(code[1], 8)])


def _numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """Those files' numbers, for our cgroup and each above it. Version 2 has no `controller`."""
    with suppress(OSError):
        for line in (_PROC / "cgroup").read_text().splitlines():
            _, controllers, place = line.split(":", 2)
            if controller in controllers.split(","):
                # A container may see its own cgroup as the top one.
                for folder in (own := Path(place.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # "max" means no limit.
                        files = (_CGROUPS / controller / folder / name for name in names)
                        yield [int(word) for file in files for word in file.read_text().split()]
