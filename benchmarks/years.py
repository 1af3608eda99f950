"""The suites on living with a library: repeat downloads, new tags, and a first import."""

import itertools
import random
import re
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from benchmarks import corpus
from benchmarks.site import Cost, Site
from h2hdb_ingest.catalog.compaction import backup_of, scheduled_backup_of
from h2hdb_ingest.store.files import regular_file
from support import let_files_age, wait_until

# The service's settings are scaled so that a week takes this long.
_WEEK_SECONDS = 12
_ARRIVALS, _PATIENCE = 3, 600


def year():
    """200 galleries, 52 weekly repeat downloads with a tenth retagged, then prune and compact."""
    with _scratch() as root, Site(root) as site:
        folders = [corpus.write_tiny(root, gid) for gid in range(1, 201)]
        costs = [site.command("--once")]
        for week in range(1, 53):
            _download_again(folders, week)
            costs.append(site.command("--once"))
        yield f"53 passes: {Cost(*map(sum, zip(*costs, strict=True)))}"
        yield "before: store {:.1f} MB, catalog {:.1f} MB".format(*_sizes(site))
        yield f"prune: {site.command('prune', '--older-than', '0')}"
        yield f"compact: {site.command('compact')}"
        backup_of(site.catalog).unlink()
        with Site(root) as fresh:
            fresh.command("--once")
            for name, ours, new in zip(
                ("store", "catalog"), _sizes(site), _sizes(fresh), strict=True
            ):
                yield f"{name}: {ours:.1f} MB, {ours / new:.2f}x a fresh import (target: 1.2x)"


def upkeep():
    """The same year with the service alone: monthly compacting, and a week of history."""
    day = _WEEK_SECONDS / 7 / 86_400
    with _scratch() as root, Site(root) as site:
        folders = [corpus.write_tiny(root, gid) for gid in range(1, 201)]
        (backups := site.home / "backups").mkdir()
        days = {"compact_days": 30, "verify_days": 30, "similar_days": 30, "backup_days": 7}
        sections = {
            "schedule": {key: n * day for key, n in days.items()} | {"backup_path": backups},
            "retention": {"history_days": 7 * day},
            "resident": {"settle_seconds": 0, "catalog_mb_per_day": 1000 / day},
        }
        with site.service(**sections) as service:
            sizes, started = [], time.monotonic()

            def wait_for(condition):
                wait_until(lambda: sizes.append(_sizes(site)) or condition(), _PATIENCE)

            def compactions():
                return [
                    job["result"] for job in service.logged("Job done") if job["job"] == "compact"
                ]

            def changes():
                return sum(done["changed"] for done in service.logged("Pass done"))

            service.wait_for("Pass done")
            for week in range(1, 53):
                end, expected = time.monotonic() + _WEEK_SECONDS, changes() + len(folders)
                service.send_signal(signal.SIGSTOP)  # So that it reads no file half written.
                _download_again(folders, week)
                service.send_signal(signal.SIGCONT)
                wait_for(lambda: changes() >= expected and time.monotonic() >= end)  # noqa: B023
            weeks, before = (time.monotonic() - started) / _WEEK_SECONDS, len(compactions())
            wait_for(lambda: len(compactions()) > before)
            wait_for(lambda: not scheduled_backup_of(site.catalog).exists())
            service.stop()
            done = sum(result.startswith("Went") for result in compactions())
            failed = len(service.logged("Job failed") + service.logged("Pass failed"))
            yield f"{weeks:.0f} weeks by its clock, {done} compactions, {failed} failures"
        with Site(root) as fresh:
            fresh.command("--once")
            peaks = map(max, zip(*sizes, strict=True))
            for name, ours, peak, new in zip(
                ("store", "catalog"), _sizes(site), peaks, _sizes(fresh), strict=True
            ):
                yield (
                    f"{name}: {ours:.1f} MB, {ours / new:.2f}x a fresh import (target: 1.3x); "
                    f"peak {peak / new:.2f}x"
                )


def verifying():
    """A new gallery among 2,000: how soon it reaches Komga while a scheduled verify is busy."""
    with Site(root := corpus.wide(2000)) as site, ExitStack() as additions:
        site.command("--once")
        gids = itertools.count(900_001)

        def arrival(service, event):
            time.sleep(service.logged("Pass done")[-1]["seconds"] + 2 + random.random())
            passes = len(service.logged(event))
            folder = additions.enter_context(corpus.one_more_gallery(root, next(gids)))
            started = time.perf_counter()
            wait_until((site.komga / f"{folder.name}.cbz").exists, _PATIENCE)
            seconds = time.perf_counter() - started
            wait_until(lambda: len(service.logged(event)) > passes, _PATIENCE)
            return seconds

        for komga_first, event in ((False, "Pass done"), (True, "Partial pass done")):
            # Only publishing waits for the rate limit.
            limit = 1 if komga_first else 1e6
            resident = {"komga_first": komga_first, "catalog_mb_per_day": limit}
            # So short an interval keeps the job as busy as it can be.
            found, paused = {None: [], 1e-6: []}, 0
            for days in 2 * [*found]:  # In turn, so that other load falls on both.
                with site.service(resident=resident, schedule={"verify_days": days}) as service:
                    wait_until(lambda: service.logged("Pass done"), _PATIENCE)
                    found[days] += [arrival(service, event) for _ in range(_ARRIVALS)]
                    paused += len(service.logged("Job paused for a pass"))
            idle, busy = map(median, found.values())
            yield (
                f"komga_first {komga_first}: {idle:.1f} s, and {busy:.1f} s with a verify that "
                f"gave way to {paused} of {2 * _ARRIVALS}: "
                f"{busy / idle:.2f}x (target: at most 1.2x)"
            )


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


def _download_again(folders, week):
    day = date(2026, 1, 1) + timedelta(weeks=week)
    for number, folder in enumerate(folders):
        _edit(folder, r"(Downloaded: +)\S+", rf"\g<1>{day}")
        if number % 10 == week % 10:
            _edit(folder, "Tags:.*", rf"\g<0>, other:week {week}")


def _edit(folder, pattern, replacement):
    info = folder / "galleryinfo.txt"
    info.write_text(re.sub(pattern, replacement, info.read_text(), count=1))


def _sizes(site):
    """The MB of the store, and of the catalog with its old and temporary copies."""
    store = [*site.store.rglob("*.cbz"), site.store / ".h2hdb-cbz-state.sqlite3"]
    return _total_mb(store), _total_mb(site.home.glob(f"{site.catalog.name}*"))


def _total_mb(files):
    return sum(status.st_size for status in map(regular_file, files) if status) / 1e6
