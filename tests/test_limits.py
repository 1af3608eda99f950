"""Memory and CPU: what a cgroup allows, and what one page may take."""

import os
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pytest
from PIL import Image

from h2hdb_ingest import machine
from h2hdb_ingest.workers.memory import PageBudget
from support import wait_until
from support.galleries import encoded, page
from support.oddities import png

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spawned_workers")]


@pytest.mark.parametrize(
    ("membership", "files", "cpus", "memory"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 2, None),
        ("0::/", {"memory.max": "1000000", "cpu.max": "5000 100000"}, 1, 1_000_000),
        ("0::/a", {"a/memory.max": "max"}, 64, None),
        (
            "4:memory:/docker/x\n1:cpu,cpuacct:/docker/x",
            {
                "memory/memory.limit_in_bytes": "2000000",
                "cpu/cpu.cfs_quota_us": "300000",
                "cpu/cpu.cfs_period_us": "100000",
            },
            3,
            2_000_000,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64, None),
    ],
)
def test_the_tightest_cgroup_counts(tmp_path, monkeypatch, membership, files, cpus, memory):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_PROC", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert (machine.usable_cpus(), machine.usable_memory()) == (cpus, memory or physical)


def test_small_pages_go_together_and_a_large_one_goes_alone():
    order = []

    def take(name, size):
        with budget.reserve(threads=1) as claim:
            claim(size)
            order.append(name)

    with PageBudget.open(800, workers=2) as budget:
        with budget.reserve(threads=1) as claim:
            claim(100_000_000)
            take("small", 100_000_000)
            (large := threading.Thread(target=take, args=["large", 100_000_001])).start()
            wait_until(
                lambda: any(
                    "->" in line and f" {os.getpid()} " in line
                    for line in Path("/proc/locks").read_text().splitlines()
                )
            )
            order.append("done")
        large.join()
    assert order == ["small", "done", "large"]


def test_a_page_that_cannot_fit_is_copied_and_named(library):
    library.configure("paths", page_memory_mb=64)
    large = page(1, (3000, 3000), "WEBP")
    library.add("Book [1]", {"1.webp": large, "2.png": page(2, (800, 900), "PNG")})
    library.sync()
    assert (library.members(1)["0001.webp"], "0002.jpg" in library.members(1)) == (large, True)
    [warning] = library.logged("Page warning")
    assert warning["warning"].startswith("1.webp: needs 2") and "MB of memory" in warning["warning"]


def test_a_page_that_takes_too_much_cpu_is_held_back(library, in_every_process):
    in_every_process(
        "import sys\nif '--multiprocessing-fork' in sys.argv:\n"
        "    import pic_scale, h2hdb_ingest.cbz.book as book; resize = pic_scale.resize\n"
        "    book.PAGE_CPU_SECONDS = 1\n"
        "    def endless(image, *rest):\n"
        "        while image.size == (801, 900): pass\n"
        "        return resize(image, *rest)\n"
        "    pic_scale.resize = endless"
    )
    library.add("Endless [1]", {"1.jpg": page(1, (801, 900))})
    library.add("Book [2]")
    assert (library.sync().publications, list(library.held_back())) == (1, ["Endless [1]"])


def test_a_page_past_the_size_limit_is_copied(library):
    folder = library.add("Book [1]", 1)
    os.truncate(folder / "1.jpg", 257 << 20)
    library.run()
    assert "more than 256 MiB" in library.logged("Page warning")[0]["warning"]
    assert library.artifact(1).stat().st_size > 257 << 20
    for root in (library.downloads, library.store, library.komga):
        subprocess.run(["rm", "-r", root], check=True)


@pytest.fixture
def one_gigabyte():
    """Make a cgroup limited to 1 GB, and yield the file that a process writes to join it."""
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    _, controller, place = next((line for line in lines if line[1] == "memory"), lines[-1])
    group = Path("/sys/fs/cgroup", controller, place.lstrip("/"), uuid.uuid4().hex)
    try:
        group.mkdir()
        limit = group / ("memory.limit_in_bytes" if controller else "memory.max")
        limit.write_text(str(10**9))
    except OSError:
        if group.exists():
            group.rmdir()
        pytest.skip("making a cgroup with a memory limit needs privileges")
    yield group / "cgroup.procs"
    wait_until(lambda: not (group / "cgroup.procs").read_text())
    group.rmdir()


def test_a_1_gb_machine_imports_huge_pages(library, one_gigabyte):
    huge = {
        "deep.png": png([1, 2, 3, 4], depth=16, size=(9400, 9400)),
        "flat.webp": encoded(Image.new("L", (9400, 9400)), "WEBP", lossless=True, method=0),
    }
    large = png([1, 2, 3, 4], depth=16, size=(3300, 3300))
    for gid in range(1, 5):
        library.add(f"Book [{gid}]", huge | {f"{n}.png": large + bytes([gid, n]) for n in (1, 2)})
    library.configure("paths", cbz_workers=4)
    command = [sys.executable, "-m", "h2hdb_ingest", "--once", "--config", library.config_file]
    joined = ["sh", "-c", f'echo $$ > {one_gigabyte} && exec "$@"', "sh", *command]
    done = subprocess.run(joined, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(library.members(4))[1:5] == ["0001.jpg", "0002.jpg", "0003.png", "0004.webp"]
