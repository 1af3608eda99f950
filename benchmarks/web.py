"""The web page on a large library: its answers, its memory, and what it costs a pass."""

import itertools
import re
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from benchmarks import corpus
from benchmarks.probe import peak_mb
from benchmarks.site import Site
from support import let_files_age, wait_until
from support.processes import Process

_TOKEN = "the token of the benchmark"
_SCREENS = (
    *("/", "/library", "/library?page=300", "/library?state=duplicate", "/library?q=volume+77"),
    *('/library?q="artist:studio 7"', "/gallery?path=Volume+9+[9]", "/review/pages"),
    *("/review/pages?page=50", "/review/duplicates?page=50", "/review/lookalikes"),
    *("/review/problems", "/review/decisions", "/library?q=9", "/library?q=volume&state=hidden"),
    *("/library?state=local", "/series?name=Volume+9+(studio+9)+[English]"),
    "/edit?gid=" + "+".join(map(str, range(7, 55))),
)
_SERIES = range(1006, 1200)
_EDITED_SCREENS = (
    *("/library", "/library?q=saga", '/library?q="other:renamed"', "/series?name=Saga"),
    *("/gallery?path=Volume+1009+[1009]", "/review/decisions"),
)
_CLIENTS = 20


def web():
    """The web page among 20,000 galleries, alone and beside a pass."""
    root = corpus.untidy(20_000)
    let_files_age()
    with Site(root, web={"token": _TOKEN}) as site:
        site.exit_codes = (0, 3)
        site.command("--once")
        yield from measure(site, root)


def measure(site, root):
    with _serving(site) as (process, client):
        everywhere = re.findall(r'"(/review/pages/\w+)', client.get("/review/pages?page=50").text)[
            -1
        ]
        screens = (*_SCREENS, everywhere)
        yield from _screen_times(client, screens)
        yield f"/metrics: at worst {max(_timed(client, '/metrics') for _ in range(7)):.0f} ms"
        with corpus.one_more_gallery(root, 900_001):
            alone = site.command("--once")
            with corpus.one_more_gallery(root, 900_002), _crowd(client, screens) as times:
                beside = site.command("--once")
        yield (
            f"one new gallery: {alone.seconds:.0f} s alone, and {beside.seconds:.0f} s beside "
            f"{_CLIENTS} clients that never pause: {beside.seconds / alone.seconds:.2f}x"
        )
        yield f"  {len(times):,} answers, no error; median {statistics.median(times):,.0f} ms"
        yield from _edited_screen_times(site, client)
        helpers = sum(map(peak_mb, process.family()))
        yield f"memory: {peak_mb(process.pid):.0f} MB (target: 150); workers {helpers:.0f} MB"


def _screen_times(client, screens):
    for screen in screens:
        times = sorted(_timed(client, screen) for _ in range(7))
        yield f"{screen[:40]}: {times[3]:.0f} ms, at worst {times[-1]:.0f} (target: 300)"


def _edited_screen_times(site, client):
    site.command("override", "edit", *map(str, _SERIES), "--series", "Saga")
    site.command("override", "rename-tag", "other:subject 1", "other:renamed")
    yield f"with {len(_SERIES)} galleries put into a series and a tag renamed, both pending:"
    yield from (f"  {line}" for line in _screen_times(client, _EDITED_SCREENS))


@contextmanager
def _serving(site):
    command = [sys.executable, "-m", "h2hdb_ingest", "web", "--config", site.config_file]
    process = Process([*command, "--listen", "127.0.0.1:0"], site.home / "web.log")
    try:
        url = wait_until(lambda: re.search(r"http://[^/]+", process.log.read_text()))[0]
        headers = {"Authorization": f"Bearer {_TOKEN}"}
        with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
            for screen in _SCREENS:  # Makes the thumbnails, which the target does not count.
                for picture in re.findall(r'src="(/pictures/[^"]+)', client.get(screen).text):
                    client.get(picture).raise_for_status()
            yield process, client
    finally:
        process.destroy()


@contextmanager
def _crowd(client, screens):
    times, done = [], threading.Event()

    def visit(number):
        for screen in itertools.islice(itertools.cycle(screens), number, None):
            if done.is_set():
                return
            times.append(_timed(client, screen))

    with ThreadPoolExecutor(_CLIENTS) as threads:
        visits = threads.map(visit, range(_CLIENTS))
        try:
            yield times
        finally:
            done.set()
        list(visits)  # Raises any client's error.


def _timed(client, screen):
    started = time.perf_counter()
    client.get(screen).raise_for_status()
    return 1000 * (time.perf_counter() - started)
