"""How soon a change reaches Komga's folder, and what it costs, with and without `komga_first`."""

import itertools
import os
import random
import re
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median_low

import h2hdb

from benchmarks import corpus
from benchmarks.probe import peak_mb
from benchmarks.site import Cost, Site
from h2hdb_ingest.config import Resident, load_config
from h2hdb_ingest.resident.process import request_pass
from support import wait_until

_CHANGES_A_DAY, _REPEATS, _PATIENCE = 50, 9, 3600
_LOW_LIMIT_MB = 150


def komga_first():
    """The service among 2,000 and 20,000 galleries: a change, with and without `komga_first`."""
    found = {}
    for galleries in (2000, 20_000):
        with Site(root := corpus.wide(galleries)) as site, ExitStack() as additions:
            imported, unchanged = site.command("--once"), site.command("--once")
            found[galleries] = _measure(_Service(site, root, additions))
        yield f"among {galleries:,} galleries: first import {imported}, unchanged {unchanged}"
        yield from (f"  {line}" for line in _report(found[galleries]))
    for kind in ("new gallery", "override"):
        growth = found[20_000][kind].seconds / found[2000][kind].seconds
        yield f"{kind}: {growth:.2f}x as long among 20,000 (target: at most 2x)"


def _measure(service):
    """The seconds of a change end when Komga's folder has it; its costs, when its pass ends."""
    with service.running() as idle_pass:
        found = {"idle pass": idle_pass, "without": service.change(service.add, "Pass done")}
    # That revision has used up so small a limit.
    limited = {"komga_first": True, "catalog_mb_per_day": 1}
    with service.running(**limited):
        for kind, make in {"new gallery": service.add, "override": service.hide}.items():
            found[kind] = median_low(service.change(make) for _ in range(_REPEATS))
        found["peak"] = peak_mb(service.process.pid)
    with service.running(**limited) as found["waiting pass"]:
        before = service.usage()
        request_pass(config := load_config(service.site.config_file))
        wait_until(h2hdb.H2HDB(config.core).get_working_catalog_build, _PATIENCE)
        found["during"] = service.change(service.add)
        found["revision"] = _difference(service.usage(), before)
        found["peak"] = max(found["peak"], peak_mb(service.process.pid))
    found["revision bytes"] = service.site.answer("status")["catalog"]["revision_bytes"]
    return found


def _report(found):
    without, change, revision = found["without"], found["new gallery"], found["revision"]
    yield f"a new gallery without the setting: {without}"
    for kind in ("new gallery", "override"):
        sooner = without.seconds / found[kind].seconds
        yield f"{kind}, median of {_REPEATS}: {found[kind]}: {sooner:.0f}x sooner"
    yield f"a new gallery as a revision begins: {found['during'].seconds:.1f} s"
    yield f"that revision: {revision}; peak memory {found['peak']:.0f} MB (target: 150)"

    # A day is added up from these parts. Its changes are evenly spread, which is the worst case.
    defaults, slower = Resident(), _difference(found["waiting pass"], found["idle pass"])
    yield f"a periodic pass costs {slower} more while the catalog is behind"
    for limit in (defaults.catalog_mb_per_day, _LOW_LIMIT_MB):
        revisions = min(_CHANGES_A_DAY, limit * 1e6 / found["revision bytes"])
        passes = 86_400 / defaults.periodic_scan_seconds
        parts = {change: _CHANGES_A_DAY, revision: revisions, slower: passes}
        _, cpu, written = (
            sum(cost[kind] * times for cost, times in parts.items()) / _CHANGES_A_DAY / each
            for kind, each in enumerate(without)
        )
        yield (
            f"a day of {_CHANGES_A_DAY} changes at {limit:,.0f} MB, in {revisions:.1f} revisions: "
            f"{cpu:.3f} of the CPU time and {written:.3f} of the writes of publishing each "
            "(target among 20,000: 0.1)"
        )


class _Service:
    def __init__(self, site, root, additions):
        self.site, self._root, self._additions = site, root, additions
        self._new_gids, self._old_gids = itertools.count(900_001), itertools.count(1)
        self._random = random.Random(0)

    @contextmanager
    def running(self, **resident):
        """Yield the cost of starting, up to the end of the first pass."""
        started = time.perf_counter()
        with self.site.service(resident=resident | {"settle_seconds": 0}) as self.process:
            first = wait_until(lambda: self.process.logged("Pass done"), _PATIENCE)[0]
            cost = _difference(self.usage(), Cost(started, 0, 0))
            time.sleep(first["seconds"])  # It rests for as long as a pass took.
            yield cost

    def change(self, make, event="Partial pass done"):
        os.sync()
        # So that the watches are in place, and changes come at any point between two polls.
        time.sleep(3 + self._random.random())
        passes, before = len(self.process.logged(event)), self.usage()
        has_arrived, started = make(), time.perf_counter()
        wait_until(has_arrived, _PATIENCE)
        seconds = time.perf_counter() - started
        wait_until(lambda: len(self.process.logged(event)) > passes, _PATIENCE)
        return _difference(self.usage(), before)._replace(seconds=seconds)

    def add(self):
        gallery = corpus.one_more_gallery(self._root, next(self._new_gids))
        return (self.site.komga / f"{self._additions.enter_context(gallery).name}.cbz").exists

    def hide(self):
        gid = next(self._old_gids)
        self.site.command("override", "hide", str(gid))
        return lambda: not (self.site.komga / f"Volume {gid} [{gid}].cbz").exists()

    def usage(self):
        """Return the time, and what the service and its finished workers have used so far."""
        process = Path(f"/proc/{self.process.pid}")
        ticks = sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:15]))
        written = int(re.search(r"\nwrite_bytes: (\d+)", (process / "io").read_text())[1])
        return Cost(time.perf_counter(), ticks / os.sysconf("SC_CLK_TCK"), written / 1e6)


def _difference(after, before):
    return Cost(*(later - earlier for later, earlier in zip(after, before, strict=True)))
