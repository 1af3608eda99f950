"""The service beside its siblings and its web page, while galleries keep arriving."""

import itertools
import json
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks import corpus
from benchmarks.site import Site
from support import free_port, is_listening, wait_until
from support.peers import downloader_python
from support.processes import Process

_MINUTES, _ROUND_SECONDS = 20, 10
_TOKEN = "the token of the benchmark"
_SCREENS = ("/", "/library", "/review/pages", "/review/duplicates", "/metrics", "/api/status")


def together():
    """Twenty minutes beside h2hdb-opds, h2hdb-downloader and the web page."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=corpus.HOME)))
        root, spares, scratch = home / "downloads", home / "spares", home / "tmp"
        scratch.mkdir()
        for gid in range(1, 101):
            corpus.write_tiny(root if gid <= 20 else spares, gid, 4)
        site = stack.enter_context(Site(root, web={"token": _TOKEN}))
        ports = {"web": free_port(), "opds": free_port()}
        processes = {}
        for name, command in _commands(site, ports, root, spares).items():
            processes[name] = Process(["env", f"TMPDIR={scratch}", *command], home / f"{name}.log")
            stack.callback(processes[name].destroy)
        wait_until(lambda: all(map(is_listening, ports.values())) and any(site.komga.glob("*.cbz")))
        client = stack.enter_context(httpx.Client(timeout=60, trust_env=False))
        samples, end = [], time.monotonic() + 60 * _MINUTES
        for gid in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(1000)):
            if gid % 2:
                corpus.write_tiny(root, gid, 4)
            _visit(client, ports)
            litter = len([*scratch.iterdir(), *site.home.rglob("*.tmp")])
            samples.append({"temporary files": litter} | _usage(processes))
            time.sleep(_ROUND_SECONDS)
        yield from _findings(processes, samples)
        yield f"{len([*site.komga.glob('*.cbz')])} books of {len([*root.iterdir()])} galleries"


def _commands(site, ports, root, spares):
    core = site.home / "core.json"
    settings = {
        "artifact_root": str(site.store),
        "public_base_url": f"http://127.0.0.1:{ports['opds']}",
        "core": json.loads(core.read_text()),
        "server": {"host": "127.0.0.1", "port": ports["opds"]},
    }
    (opds := site.home / "opds.json").write_text(json.dumps(settings))
    site.command("--once")
    ours = [sys.executable, "-m", "h2hdb_ingest", "--config", site.config_file, "--log-json"]
    script = Path(__file__).with_name("downloader.py")
    return {
        "service": ours,
        "web": [*ours, "web", "--listen", f"127.0.0.1:{ports['web']}"],
        "opds": [sys.executable, "-m", "h2hdb_opds", "--config", opds],
        "downloader": [downloader_python(), "-P", script, core, root, spares],
    }


def _visit(client, ports):
    def get(url):
        return client.get(url, headers={"Authorization": f"Bearer {_TOKEN}"}).raise_for_status()

    web = f"http://127.0.0.1:{ports['web']}"
    for screen in _SCREENS:
        for picture in re.findall(r'src="(/pictures/[^"]+)', get(web + screen).text)[:4]:
            get(web + picture)
    feed = get(f"http://127.0.0.1:{ports['opds']}/opds/v2/publications").json()
    get(
        next(
            link["href"]
            for link in feed["publications"][0]["links"]
            if "acquisition" in link["rel"]
        )
    )


def _usage(processes):
    usage = {}
    for name in ("service", "web"):
        place = Path(f"/proc/{processes[name].pid}")
        resident = re.search(r"VmRSS:\s*(\d+)", (place / "status").read_text())[1]
        usage[f"{name} MB"] = int(resident) * 1024 / 1e6
        usage[f"{name} descriptors"] = len(os.listdir(place / "fd"))
    return usage


def _findings(processes, samples):
    for name, process in processes.items():
        log = process.log.read_text()
        complaints = re.findall(r"(?im)^.*(?:error|traceback|warning).*$", log)
        state = "running" if process.poll() is None else f"exited with {process.returncode}"
        yield f"{name}: {state}; {len(complaints)} errors or warnings {complaints[:2] or ''}"
    downloads = processes["downloader"].log.read_text().count("downloaded")
    yield f"{len(processes['service'].logged('Pass done'))} passes, {downloads} hand-overs"
    quarters = list(itertools.batched(samples, -(-len(samples) // 4), strict=False))
    for measure in samples[0]:
        medians = (statistics.median(sample[measure] for sample in part) for part in quarters)
        yield f"{measure}, median of each quarter: {', '.join(f'{m:.1f}' for m in medians)}"
