"""The suites on look-alikes: how many are found, and how the search grows."""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import anyio
import numpy as np
from PIL import Image

from benchmarks import corpus
from benchmarks.probe import peak_mb
from benchmarks.site import Site
from support import SAMPLES
from support.galleries import encoded, galleryinfo
from support.pages import FRAMINGS, art

# How each copy is made: its width, its format and quality, and how many pages it keeps.
_COPIES = (
    (1200, "JPEG", 92, 6),
    (780, "JPEG", 75, 6),
    (480, "JPEG", 50, 6),
    (980, "WEBP", 70, 6),
    (640, "WEBP", 80, 4),
)


def likeness():
    """Copies made from the sample comics, in colour and grey. The labels follow from the making."""
    if not (SAMPLES / "comics").is_dir():
        yield "skipped: the sample comics are absent"
        return
    for mode in ("RGB", "L"):
        with tempfile.TemporaryDirectory(dir=corpus.HOME) as root, Site(Path(root)) as site:
            made = _make_copies(Path(root), mode)
            said = _similar(site)
        tally = Counter(
            (_truth(made[a], made[b]), said.get(frozenset((a, b)), "nothing"))
            for a, b in itertools.combinations(made, 2)
        )
        for (truth, verdict), count in sorted(tally.items()):
            yield f"{mode}: {count} {truth} called {verdict}"
    yield "target: 95% of same and contained found, and nothing else called either"


def framing():
    """Trimmed, cropped and padded copies and translations, none of which states a language."""
    tally, works, rng = Counter(), [*_works()], random.Random(0)
    for reframe, (width, format, quality, _) in zip(FRAMINGS.values(), itertools.cycle(_COPIES)):
        with tempfile.TemporaryDirectory(dir=corpus.HOME) as root, Site(Path(root)) as site:
            for gid, (_, original, translation) in enumerate(works, 1):
                _write(Path(root), gid, original, original[0].width, "JPEG", 92)
                for offset, pages in ((100, original), (200, translation)):
                    copy = [reframe(page, rng) for page in pages]
                    _write(Path(root), gid + offset, copy, width, format, quality)
            said = _similar(site)
        for one, other in itertools.combinations(
            (gid + offset for gid in range(1, len(works) + 1) for offset in (0, 100, 200)), 2
        ):
            truth = "translations" if max(one, other) > 200 else "copies"
            kind = (
                (works[one % 100 - 1][0], truth)
                if one % 100 == other % 100
                else ("all", "unrelated")
            )
            tally[*kind, said.get(frozenset((one, other)), "nothing")] += 1
    for (kind, truth, verdict), count in sorted(tally.items()):
        yield f"{kind}: {count} {truth} called {verdict}"
    yield "target: 95% of copies called same, and no translation"


def _works():
    for english in sorted((SAMPLES / "comics").glob("*-en")):
        french = english.with_name(english.name.removesuffix("en") + "fr")
        yield "comics", *([*map(Image.open, sorted(e.iterdir()))] for e in (english, french))
    pages = [art(number) for number in range(4)]
    yield "synthetic", pages, [art(0, "Bonjour à tous"), *pages[1:]]


def _similar(site):
    site.command("--once")
    command = [site.python, "-m", "h2hdb_ingest", "similar", "--json", "--config"]
    pairs = json.loads(subprocess.check_output([*command, site.config_file]))
    return {frozenset((pair["keep"], pair["other"])): pair["relation"] for pair in pairs}


def search():
    """The search among 25,000 and 100,000 books of 24 synthetic fingerprints, 1% of them copies."""
    for books in (25_000, 100_000):
        with tempfile.TemporaryDirectory(dir=corpus.HOME) as folder:
            for step in ("fill", "search"):
                command = [sys.executable, "-m", __name__, step, f"{folder}/cache", str(books)]
                line = subprocess.check_output(command, text=True).strip()
            yield f"{books:,} books: {line}"
    yield "target: 60 s and 500 MB at 100,000, and at most 4.4-fold growth"


def _make_copies(root, mode):
    made = {}
    episodes = sorted(path for path in (SAMPLES / "comics").iterdir() if path.is_dir())
    for gid, (episode, (width, format, quality, count)) in enumerate(
        itertools.product(episodes, _COPIES), 1
    ):
        pages = [Image.open(path).convert(mode) for path in sorted(episode.iterdir())[:count]]
        _write(root, gid, pages, width, format, quality)
        made[gid] = (*episode.name.rsplit("-", 1), count)
    return made


def _write(root, gid, pages, width, format, quality):
    (folder := root / f"Copy [{gid}]").mkdir()
    for number, page in enumerate(pages):
        small = page.resize((width, page.height * width // page.width), Image.Resampling.BICUBIC)
        (folder / f"{number}.{format}").write_bytes(encoded(small, format, quality=quality))
    (folder / "galleryinfo.txt").write_text(galleryinfo(tags=""))


def _truth(one, other):
    for position, name in enumerate(("unrelated", "translation", "contained")):
        if one[position] != other[position]:
            return name
    return "same"


async def _run(step, path, books):
    from h2hdb_ingest.index.fingerprints import Fingerprints
    from h2hdb_ingest.model import Fingerprint
    from h2hdb_ingest.operations.similar import find_candidates

    started, copies = time.perf_counter(), books // 100
    async with Fingerprints.open(path) as cache:
        if step == "search":
            found = await find_candidates(cache)
            true = sum(int(b.split("-")[0]) - int(a.split("-")[0]) == copies for a, b in found)
            seconds = time.perf_counter() - started
            print(
                f"{seconds:.1f} s, {peak_mb('self'):.0f} MB; "
                f"{true} of {copies} copies in {len(found)} candidates"
            )
            return
        rng = np.random.default_rng(0)
        hashes = rng.integers(0, 2**64, (books, 24), np.uint64)
        flips = np.uint64(1) << rng.integers(0, 64, (3, copies, 24), np.uint64)
        hashes[copies : 2 * copies] = hashes[:copies] ^ np.bitwise_xor.reduce(flips)
        hashes[::3, -1] = 0  # An advert in every third book.
        names = (f"{gid}-{'0' * 64}.cbz" for gid in range(1, books + 1))
        await cache.record(
            {
                n: Fingerprint(h.tobytes(), bytes(96), 24, 0)
                for n, h in zip(names, hashes, strict=True)
            }
        )


if __name__ == "__main__":
    anyio.run(_run, sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
