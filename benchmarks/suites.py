"""The measurements. Each suite yields the lines of its report."""

import time
from contextlib import closing
from operator import itemgetter
from statistics import median_low

from benchmarks import cluster, corpus, floors, formats, lookalikes, quality, together, web, years
from benchmarks.komga_first import komga_first
from benchmarks.probe import cpu_seconds
from benchmarks.site import NEWEST, RELEASE, RIVAL, Site
from benchmarks.superseded import superseded
from support import let_files_age, wait_until
from support.mariadb import MariaDB

_PASSES = ("first import", "nothing changed", "one new gallery")


def pages():
    """First import of 384 full-size pages: speed, quality and size."""
    root, versions = corpus.pages(), [None, RELEASE, RIVAL]
    costs, ssim, size = {version: [] for version in versions}, {}, {}
    for version in versions * 3:
        with Site(root, version) as site:
            costs[version].append(site.timed_pass())
            if version not in ssim and version != RELEASE:
                ssim[version] = quality.mean_ssim(root, site.komga)
                size[version] = quality.total_mb(site.komga)
    ours, released, theirs = (median_low(costs[version]) for version in versions)
    yield _ratio("first import, median of 3", ours, theirs, 3.6)
    yield _ratio("first import, median of 3", ours, released, 1, RELEASE)
    yield f"floor: decoding alone takes {floors.decoding_seconds(root):.1f} s"
    yield f"SSIM: ours {ssim[None]:.4f}, {RIVAL} {ssim[RIVAL]:.4f} (target: within 0.005)"
    yield (
        f"size: ours {size[None]:.1f} MB, {RIVAL} {size[RIVAL]:.1f} MB: "
        f"{size[None] / size[RIVAL]:.3f}x (target: at most 1.05x)"
    )


def newest():
    """Against PyPI's newest release: `pages`, and one new gallery among 100."""
    with Site(corpus.pages()) as ours, Site(corpus.pages(), NEWEST) as theirs:
        yield _ratio("first import", ours.timed_pass(), theirs.timed_pass(), rival=NEWEST)
    root, costs = corpus.wide(100), []  # Its import of 2,000 would take most of an hour.
    for version in (None, NEWEST):
        with Site(root, version) as site:
            books = site.home / "library" / "current" if version else site.komga
            first = site.timed_pass()
            with corpus.one_more_gallery(root):
                costs.append((first, site.timed_pass()))
            yield f"{version or 'ours'} has {len(list(books.rglob('*.cbz')))} of 101 books"
    for name, *pair in zip(("first import", "one new gallery"), *costs, strict=True):
        yield _ratio(f"100 galleries, {name}", *pair, rival=NEWEST)


def wide(server=None):
    """2,000 galleries of 25 tiny files: first import, nothing changed, one new gallery."""
    root, probed = corpus.wide(2000), {}
    for version in (None, RELEASE):
        with Site(root, version, server=server) as site:
            probed[version] = _three_passes(root, site.probed_pass)
    with Site(root, RIVAL, server=server) as rival:
        theirs = _three_passes(root, lambda: (rival.timed_pass(), {}), repeats=1)
    targets = [None] * 3 if server else [2.5, 25, 2.5]
    for number, name in enumerate(_PASSES):
        ours, released = probed[None][number], probed[RELEASE][number]
        yield _ratio(name, ours[0], theirs[number][0], targets[number])
        yield _ratio(name, ours[0], released[0], rival=RELEASE)
        own, own_before = (
            c.cpu_seconds - found["core_cpu_seconds"] for c, found in (ours, released)
        )
        yield (
            f"  {ours[1]['core_seconds']:.1f} s inside the core; CPU outside it {own:.2f} s, "
            f"{own / own_before:.2f} of {RELEASE}'s{' (target: 0.5)' if number == 2 else ''}"
        )
    yield f"floor: a bare stat walk takes {floors.stat_walk_seconds(root):.2f} s"


def mariadb():
    """The `wide` suite on a private MariaDB with its default durability."""
    with closing(MariaDB()) as server:
        yield from wide(server)


def catalog():
    """8,000 galleries with no books: nothing changed."""
    root, costs = corpus.wide(8000), []
    for version in (None, RIVAL):
        let_files_age()
        with Site(root, version, with_books=False) as site:
            site.timed_pass()
            costs.append(site.timed_pass())
    yield _ratio("nothing changed", *costs, 60)
    yield f"floor: a bare stat walk takes {floors.stat_walk_seconds(root):.2f} s"


def scale():
    """From 2,000 to 20,000 galleries: time, memory and heartbeat."""
    passes = {}
    for galleries in (2000, 20_000):
        root = corpus.wide(galleries)
        with Site(root) as site:
            passes[galleries] = _three_passes(root, site.probed_pass, repeats=1)
            for name, probed in zip(_PASSES, passes[galleries], strict=True):
                yield _probed(f"{galleries:,} galleries, {name}", *probed)
            sizes = [(site.home / f"{n}.sqlite3").stat().st_size for n in ("catalog", "index")]
            yield f"  catalog {sizes[0] / 1e6:,.0f} MB, index {sizes[1] / 1e6:,.0f} MB"
    for name, *pair in zip(_PASSES, *passes.values(), strict=True):
        small, large = (cost.seconds for cost, _ in pair)
        own_small, own_large = (cost.seconds - found["core_seconds"] for cost, found in pair)
        yield (
            f"{name} grows {large / small:.1f}-fold, and outside the core "
            f"{own_large / own_small:.1f}-fold (target: at most 12)"
        )


def service():
    """The service among 2,000 galleries: idling and pickup."""
    with Site(root := corpus.wide(2000)) as site:
        site.timed_pass()
        yield _resident(site, root)


def giant():
    """One gallery of 50,000 files: memory."""
    with Site(corpus.giant(50_000)) as site:
        yield _probed("first import", *site.probed_pass())


def _three_passes(root, run, repeats=3):
    let_files_age()
    first = run()
    # It is so short that one hiccup would decide it, so the median counts.
    unchanged = sorted((run() for _ in range(repeats)), key=itemgetter(0))[repeats // 2]
    with corpus.one_more_gallery(root):
        return first, unchanged, run()


def _resident(site, root):
    with site.service() as service:
        first = wait_until(lambda: service.logged("Pass done"), 3600)[0]
        time.sleep(first["seconds"] + 5)  # It rests for as long as a pass took.
        before = cpu_seconds(service.pid)
        time.sleep(60)
        idle, workers = (cpu_seconds(service.pid) - before) / 60, len(service.workers())
        with corpus.one_more_gallery(root, 900_001) as folder:
            started = time.perf_counter()
            wait_until((site.komga / f"{folder.name}.cbz").exists, 3600)
            pickup = time.perf_counter() - started
    return (
        f"service: idles at {idle:.2%} of a core with {workers} workers (target: under 1%, none); "
        f"a new gallery is in Komga after {pickup:.1f} s (target: 15)"
    )


def _ratio(name, ours, theirs, target=None, rival=RIVAL):
    verdict = "" if target is None else f" (target {target}x)"
    return f"{name}: ours {ours}, {rival} {theirs}: {theirs.seconds / ours.seconds:.2f}x{verdict}"


def _probed(name, cost, findings):
    return (
        "{name}: {cost}, {core_seconds:.1f} s of it in the core; main {main_mb:.0f} MB, "
        "worker {worker_mb:.0f} MB; slowest lease renewal {renewal_seconds:.1f} s"
    ).format(name=name, cost=cost, **findings)


SUITES = {
    suite.__name__: suite
    for suite in (
        *(pages, newest, wide, mariadb, catalog, scale, service, komga_first, giant),
        *(
            years.year,
            years.upkeep,
            years.verifying,
            years.retag,
            years.instalments,
            formats.archives,
            formats.solid,
            formats.local,
            superseded,
            formats.formats,
        ),
        *(lookalikes.likeness, lookalikes.framing, lookalikes.search),
        *(web.web, cluster.cluster, together.together),
    )
}
