"""The suites on what goes in and what comes out."""

import subprocess
import time
import zipfile
from statistics import median_low

from benchmarks import corpus, quality
from benchmarks.site import Site
from support import SAMPLES, let_files_age


def archives():
    """Stored ZIPs against folders: `pages`, 2,000 unchanged, and one of 50,000 members."""
    costs, contents = {}, {}
    for root in [corpus.pages(), corpus.packed(corpus.pages())] * 3:
        with Site(root, paths={"other_formats": True}) as site:
            costs.setdefault(root, []).append(site.timed_pass())
            contents[root] = _checksums(site.komga)
    folders, zips = map(median_low, costs.values())
    same = "the same" if len(set(contents.values())) == 1 else "DIFFERENT"
    yield f"pages, median of 3: folders {folders}, archives {zips}; {same} pages"
    yield f"  {zips.seconds / folders.seconds:.2f}x the time (target: at most 1.15x)"

    unchanged = []
    for root in (corpus.wide(2000), corpus.packed(corpus.wide(2000))):
        let_files_age()
        with Site(root, paths={"other_formats": True}) as site:
            site.timed_pass()
            unchanged.append(median_low(site.command("--once") for _ in range(5)))
    yield "nothing changed among 2,000, median of 5: folders {}, archives {}".format(*unchanged)

    with Site(corpus.packed(corpus.giant(50_000)), paths={"other_formats": True}) as site:
        cost, found = site.probed_pass()
    peaks = f"main {found['main_mb']:.0f} MB, worker {found['worker_mb']:.0f} MB"
    yield f"50,000 members: {cost}; {peaks} (target: 150)"


def solid():
    """Solid 7z against folders: `pages`, and 2,000 unchanged."""
    costs, contents, unpacking = {}, {}, []
    for root in [corpus.pages(), packed := corpus.solid(corpus.pages())] * 3:
        with Site(root, paths={"other_formats": True}) as site:
            costs.setdefault(root, []).append(site.timed_pass())
            contents[root] = _checksums(site.komga)
    for _ in range(3):
        started = time.monotonic()
        for path in packed.glob("*.7z"):
            subprocess.run(["bsdtar", "-xOf", path], stdout=subprocess.DEVNULL, check=True)
        unpacking.append(time.monotonic() - started)
    folders, archives = map(median_low, costs.values())
    same = "the same" if len(set(contents.values())) == 1 else "DIFFERENT"
    yield f"pages, median of 3: folders {folders}, solid 7z {archives}; {same} pages"
    ratio = archives.seconds / (folders.seconds + 2 * (seconds := median_low(unpacking)))
    yield f"  {ratio:.2f}x the folders plus twice bsdtar's {seconds:.1f} s (target: at most 1.3x)"

    root = corpus.solid(corpus.wide(2000))
    let_files_age()
    with Site(root, paths={"other_formats": True}) as site:
        first = site.timed_pass()
        unchanged = median_low(site.command("--once") for _ in range(5))
    yield f"2,000 solid 7z: first import {first}; nothing changed, median of 5: {unchanged}"


def local():
    """2,000 local archives against 2,000 with gids: first import, and nothing changed."""
    roots = [corpus.packed(corpus.wide(2000), with_gids=has) for has in (True, False)]
    let_files_age()
    imports, rescans = {root: [] for root in roots}, {root: [] for root in roots}
    for root in roots * 3:
        with Site(root, paths={"local_books": root == roots[1], "other_formats": True}) as site:
            imports[root].append(site.timed_pass())
            rescans[root] += [site.command("--once") for _ in range(3)]
            assert len(list(site.komga.glob("*.cbz"))) == 2000
    for name, costs in {"first import": imports, "nothing changed": rescans}.items():
        with_gids, without = map(median_low, costs.values())
        yield f"{name}, medians: with gids {with_gids}, local {without}"
        yield f"  {without.seconds / with_gids.seconds:.2f}x the time (target: at most 1.2x)"


def formats():
    """Time, size and SSIM of each books.format, on `pages` and on the sample comics."""
    corpora = {"pages": corpus.pages()}
    if (SAMPLES / "comics").is_dir():
        corpora["comics"] = corpus.described(SAMPLES / "comics")
    for name, root in corpora.items():
        seconds = {}
        for format in ("jpeg", "webp", "original"):
            costs = []
            for _ in range(3):
                with Site(root, books={"format": format}) as site:
                    costs.append(site.timed_pass())
                    size = quality.total_mb(site.komga)
                    ssim = quality.mean_ssim(root, site.komga) if len(costs) == 3 else None
            seconds[format] = median_low(costs).seconds
            yield f"{name}, {format}: {median_low(costs)}; {size:.1f} MB; SSIM {ssim:.4f}"
        target = " (target: 2.5x)" if name == "pages" else ""
        yield f"  original is {seconds['jpeg'] / seconds['original']:.1f}x as fast as jpeg{target}"


def _checksums(komga):
    def of(path):
        with zipfile.ZipFile(path) as book:
            return tuple(member.CRC for member in book.infolist())

    return tuple(map(of, sorted(komga.glob("*.cbz"))))
