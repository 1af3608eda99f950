"""The suites on living with a library: repeat downloads, new tags, and a first import."""

import re
import shutil
import tempfile
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

from benchmarks import corpus, quality
from benchmarks.site import Cost, Site
from support import let_files_age


def year():
    """200 galleries, 52 weekly repeat downloads with a tenth retagged, then prune and compact."""
    with _scratch() as root, Site(root) as site:
        folders = [corpus.write_tiny(root, gid) for gid in range(1, 201)]
        costs = [site.command("--once")]
        for week in range(1, 53):
            day = date(2026, 1, 1) + timedelta(weeks=week)
            for number, folder in enumerate(folders):
                _edit(folder, r"(Downloaded: +)\S+", rf"\g<1>{day}")
                if number % 10 == week % 10:
                    _edit(folder, "Tags:.*", rf"\g<0>, other:week {week}")
            costs.append(site.command("--once"))
        yield f"53 passes: {Cost(*map(sum, zip(*costs, strict=True)))}"
        yield "before: store {:.1f} MB, catalog {:.1f} MB".format(*_sizes(site))
        yield f"prune: {site.command('prune', '--older-than', '0')}"
        yield f"compact: {site.command('compact')}"
        with Site(root) as fresh:
            fresh.command("--once")
            for name, ours, new in zip(
                ("store", "catalog"), _sizes(site), _sizes(fresh), strict=True
            ):
                yield f"{name}: {ours:.1f} MB, {ours / new:.2f}x a fresh import (target: 1.2x)"


def retag():
    """One tag added to every gallery of `pages`."""
    with _scratch() as root, Site(root) as site:
        shutil.copytree(corpus.pages(), root, dirs_exist_ok=True)
        let_files_age()
        first = site.timed_pass()
        for folder in root.iterdir():
            _edit(folder, "Tags:.*", r"\g<0>, other:new")
        again = site.timed_pass()
        share = again.cpu_seconds / first.cpu_seconds
        yield f"first import {first}, retagged {again}: {share:.2f} of the CPU (target: 0.33)"


def instalments():
    """200 galleries of full-size pages, with instalments and without."""
    with _scratch() as root:
        originals = sorted(corpus.pages().iterdir())
        for gid in range(1, 201):
            corpus.write_like(originals[gid % len(originals)], root, gid)
        let_files_age()
        costs = []
        for enabled in (False, True):
            with Site(root, resident={"instalments": enabled}) as site:
                cost, findings = site.probed_pass()
                costs.append(cost.seconds)
                first = findings["first_book_seconds"]
                yield f"{'with' if enabled else 'without'}: {cost}; first books after {first:.0f} s"
        yield f"instalments take {costs[1] / costs[0]:.2f}x the time (target: at most 1.15x)"


@contextmanager
def _scratch():
    with tempfile.TemporaryDirectory(dir=corpus.HOME, prefix="downloads-") as folder:
        yield Path(folder)


def _edit(folder, pattern, replacement):
    info = folder / "galleryinfo.txt"
    info.write_text(re.sub(pattern, replacement, info.read_text(), count=1))


def _sizes(site):
    state = (site.store / ".h2hdb-cbz-state.sqlite3").stat().st_size / 1e6
    return quality.total_mb(site.store) + state, site.catalog.stat().st_size / 1e6
