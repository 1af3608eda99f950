"""The measurements. Each suite yields the lines of its report."""

import os
import shutil
import sys
import time
from contextlib import closing, contextmanager
from operator import itemgetter
from pathlib import Path
from statistics import median

from benchmarks import corpus, floors, quality
from benchmarks.site import NEWEST, RIVAL, Site
from support import let_files_age, wait_until
from support.mariadb import MariaDB
from support.processes import Process

_PASSES = ("first import", "nothing changed", "one new gallery")


def pages():
    """First import of 384 full-size pages: speed, quality and size."""
    root = corpus.pages()
    seconds, ssim, size = {None: [], RIVAL: []}, {}, {}
    for version in [None, RIVAL] * 3:
        with Site(root, version) as site:
            seconds[version].append(site.timed_pass())
            if version not in ssim:
                ssim[version] = quality.mean_ssim(root, site.komga)
                size[version] = quality.total_mb(site.komga)
    yield _ratio("first import, median of 3", median(seconds[None]), median(seconds[RIVAL]), 3)
    yield f"floor: decoding alone takes {floors.decoding_seconds(root):.1f} s"
    yield f"SSIM: ours {ssim[None]:.4f}, {RIVAL} {ssim[RIVAL]:.4f} (target: within 0.005)"
    yield (
        f"size: ours {size[None]:.1f} MB, {RIVAL} {size[RIVAL]:.1f} MB: "
        f"{size[None] / size[RIVAL]:.3f}x (target: at most 1.05x)"
    )
    with Site(root) as site:
        yield _probed("first import", site.probed_pass())


def newest():
    """The same import against PyPI's newest release."""
    with Site(corpus.pages()) as ours, Site(corpus.pages(), NEWEST) as theirs:
        yield _ratio("first import", ours.timed_pass(), theirs.timed_pass(), rival=NEWEST)


def wide(server=None):
    """2,000 galleries of 25 tiny files: first import, nothing changed, one new gallery."""
    root = corpus.wide(2000)
    with Site(root, server=server) as site, Site(root, RIVAL, server=server) as rival:
        ours = _three_passes(root, site.probed_pass)
        theirs = _three_passes(root, lambda: {"seconds": rival.timed_pass()})
    targets = [None] * 3 if server else [2.5, 15, 2.5]
    for name, probed, timed, target in zip(_PASSES, ours, theirs, targets, strict=True):
        yield _ratio(name, probed["seconds"], timed["seconds"], target)
        yield f"  of which {probed['core_seconds']:.1f} s inside the core"
    yield f"floor: a bare stat walk takes {floors.stat_walk_seconds(root):.2f} s"


def mariadb():
    """The `wide` suite on a private MariaDB with its default durability."""
    with closing(MariaDB()) as server:
        yield from wide(server)


def catalog():
    """8,000 galleries with no books: nothing changed."""
    root, seconds = corpus.wide(8000), []
    for version in (None, RIVAL):
        let_files_age()
        with Site(root, version, books=False) as site:
            site.timed_pass()
            seconds.append(site.timed_pass())
    yield _ratio("nothing changed", *seconds, 60)
    yield f"floor: a bare stat walk takes {floors.stat_walk_seconds(root):.2f} s"


def scale():
    """From 2,000 to 20,000 galleries: time, memory, heartbeat, pickup and idling."""
    passes = {}
    for galleries in (2000, 20_000):
        root = corpus.wide(galleries)
        with Site(root) as site:
            passes[galleries] = _three_passes(root, site.probed_pass)
            for name, probed in zip(_PASSES, passes[galleries], strict=True):
                yield _probed(f"{galleries:,} galleries, {name}", probed)
            sizes = [(site.home / f"{n}.sqlite3").stat().st_size for n in ("catalog", "index")]
            yield f"  catalog {sizes[0] / 1e6:,.0f} MB, index {sizes[1] / 1e6:,.0f} MB"
            yield f"  {_resident(site, root)}"
    for name, small, large in zip(_PASSES, *passes.values(), strict=True):
        yield f"{name} grows {large['seconds'] / small['seconds']:.1f}-fold (target: at most 12)"


def giant():
    """One gallery of 50,000 files: memory."""
    with Site(corpus.giant(50_000)) as site:
        yield _probed("first import", site.probed_pass())


def _three_passes(root, run):
    let_files_age()
    first = run()
    # It is so short that one hiccup would decide it, so the median of three counts.
    _, unchanged, _ = sorted((run() for _ in range(3)), key=itemgetter("seconds"))
    with _one_more_gallery(root):
        return first, unchanged, run()


@contextmanager
def _one_more_gallery(root, gid=900_000):
    folder = corpus.write_tiny(root, gid)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _resident(site, root):
    command = [sys.executable, "-m", "h2hdb_ingest", "--config", site.config_file, "--log-json"]
    service = Process(command, site.home / "service.log")
    try:
        first = wait_until(lambda: service.logged("Pass done"), 3600)[0]
        time.sleep(first["seconds"] + 5)  # It rests for as long as a pass took.
        before = _cpu_seconds(service.pid)
        time.sleep(60)
        idle, workers = (_cpu_seconds(service.pid) - before) / 60, len(service.workers())
        with _one_more_gallery(root, 900_001) as folder:
            started = time.perf_counter()
            wait_until((site.komga / f"{folder.name}.cbz").exists, 3600)
            pickup = time.perf_counter() - started
    finally:
        service.destroy()
    return (
        f"service: idles at {idle:.2%} of a core with {workers} workers (target: under 1%, none); "
        f"a new gallery is in Komga after {pickup:.1f} s (target: 15)"
    )


def _cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _ratio(name, ours, theirs, target=None, rival=RIVAL):
    verdict = "" if target is None else f" (target {target}x)"
    return f"{name}: ours {ours:.2f} s, {rival} {theirs:.1f} s: {theirs / ours:.2f}x{verdict}"


def _probed(name, probed):
    return (
        "{name}: {seconds:.1f} s, {core_seconds:.1f} s of it in the core; main {main_mb:.0f} MB, "
        "worker {worker_mb:.0f} MB; slowest lease renewal {renewal_seconds:.1f} s"
    ).format(name=name, **probed)


SUITES = {s.__name__: s for s in (pages, newest, wide, mariadb, catalog, scale, giant)}
