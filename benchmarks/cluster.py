"""What a cluster takes off the ingest machine, and from that, how far it would scale."""

import json
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from operator import itemgetter
from pathlib import Path

from benchmarks import corpus
from benchmarks.probe import cpu_seconds
from benchmarks.site import Site
from support.cluster import Cluster, make_certificates

_FURTHER_GALLERIES = 8
_PAGES = _FURTHER_GALLERIES * corpus.PAGES_PER_GALLERY
# Bytes a second that get through, after the protocols' own.
_LINKS = {"1 Gbit/s": 117e6, "10 Gbit/s": 1170e6}


def cluster():
    """`pages` on two Dask workers over TLS, with encode_locally false."""
    roots = corpus.half_of_pages(), corpus.pages()
    with tempfile.TemporaryDirectory(dir=corpus.HOME) as home:
        certificates = make_certificates(Path(home, "certificates"))
        with closing(Cluster(Path(home), certificates).start()) as dask:
            workers = [dask.add_worker(name) for name in ("one", "two")]
            _import(roots[0], dask, workers)  # The workers load their libraries.
            half, whole = (_median(root, dask, workers) for root in roots)
            local_half, local = (_median(root) for root in roots)
    if whole["books"] != local["books"]:
        raise RuntimeError("The cluster's books differ")
    share = whole["ingest"] / local["ingest"]
    further = (whole["ingest"] - half["ingest"]) / _FURTHER_GALLERIES
    local_further = (local["ingest"] - local_half["ingest"]) / _FURTHER_GALLERIES
    yield f"ingest CPU {whole['ingest']:.1f} s of {local['ingest']:.1f}: {share:.2f} (target: 0.33)"
    yield f"each further gallery {further:.2f} s of {local_further:.2f}"
    yield f"  that is {further / local_further:.3f} (target: 0.167)"
    yield f"main process {whole['main_mb']:.0f} MB (target: 300); {whole['here']} pages stayed here"
    page = {
        part: (whole[part] - half[part]) / _PAGES
        for part in ("ingest", "loop", "scheduler", "workers", "out", "in")
    }
    yield "each page: " + ", ".join(
        f"{part} {1000 * page[part]:.1f} ms" for part in ("workers", "ingest", "loop", "scheduler")
    )
    yield f"  {page['out'] / 1e6:.2f} MB out, {page['in'] / 1e6:.2f} MB back"
    yield from _model(page, local_rate=2 * corpus.PAGES_PER_GALLERY / local_further)


def _median(*arguments):
    """A further gallery is the difference of two runs, which doubles their noise."""
    return sorted((_import(*arguments) for _ in range(3)), key=itemgetter("ingest"))[1]


def _import(root, dask=None, workers=()):
    def spent():
        scheduler = cpu_seconds(dask.scheduler.pid) if dask else 0
        return Counter(scheduler=scheduler, workers=sum(cpu_seconds(w.pid) for w in workers))

    sections = {"cluster": dask.settings | {"encode_locally": False}} if dask else {}
    with Site(root, **sections) as site:
        before = spent()
        cost, found = site.probed_pass()
        books = {book.name: book.stat().st_size for book in site.store.glob("*.cbz")}
        shares = site.home / "index.sqlite3.cluster.json"
        return defaultdict(
            int,
            {
                **(spent() - before),
                "ingest": cost.cpu_seconds,
                "loop": found["loop_cpu_seconds"],
                "main_mb": found["main_mb"],
                "out": sum(file.stat().st_size for file in root.glob("*/*")),
                "in": sum(books.values()),
                "books": books,
                "here": json.loads(shares.read_text())["here"] if dask else None,
            },
        )


def _model(page, local_rate):
    """The slowest part sets the rate. Every core is taken to be as fast as this machine's."""
    yield f"model, for an ingest machine of two cores, which alone does {local_rate:.0f} pages/s:"
    for link, bandwidth in _LINKS.items():
        for workers in (2, 4, 8, 16, 32, 64):
            rates = {
                "the workers": workers / page["workers"],
                "the link": bandwidth / page["out"],
                "the ingest machine's cores": 2 / page["ingest"],
                "its event loop": 1 / page["loop"],
                "the scheduler": 1 / page["scheduler"],
            }
            limit = min(rates, key=rates.get)
            rate = f"{rates[limit]:.0f} pages/s, {rates[limit] / local_rate:.1f}x"
            yield f"  {link}, {workers} workers: {rate}; limit: {limit}"
