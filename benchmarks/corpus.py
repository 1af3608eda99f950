"""Seeded download folders: `pages` has full-size scans, and `wide` has many tiny files."""

import random
import shutil
import zipfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from support import REPOSITORY
from support.containers import seven_zipped
from support.galleries import encoded, galleryinfo, page

HOME = REPOSITORY / ".cache" / "benchmarks"
PAGES_PER_GALLERY = 24

# Format, size, whether it has colour, and quality or compression.
_SCANS = (
    ("JPEG", (1280, 1808), False, {"quality": 88}),
    ("JPEG", (1280, 1808), True, {"quality": 88}),
    ("JPEG", (2120, 3000), False, {"quality": 92}),
    ("JPEG", (2480, 3508), True, {"quality": 92}),
    ("JPEG", (720, 5000), True, {"quality": 88}),
    ("WEBP", (1280, 1808), False, {"quality": 85, "method": 2}),
    ("WEBP", (1280, 1808), True, {"quality": 85, "method": 2}),
    ("PNG", (1600, 2260), False, {"compress_level": 3}),
)


def pages():
    return _cached("pages", range(1, 17), _write_scans)


def wide(galleries):
    return _cached(f"wide-{galleries}", range(1, galleries + 1), write_tiny)


def untidy(galleries):
    """As `wide`, with duplicates, a thousand adverts, bad galleries and folders that are none."""

    def write(root, gid):
        folder = _folder(root, gid) if gid % 200 != 3 else root / f"Scans {gid}"
        folder.mkdir(exist_ok=True)
        for file in _folder(tidy, gid - (gid % 20 == 0)).glob("*.jpg"):
            (folder / file.name).hardlink_to(file)
        for name, advert in {"x.jpg": gid % 2 and gid % 997, "y.jpg": -(gid % 3 == 0)}.items():
            if advert:
                (folder / name).write_bytes(page(f"advert {advert}"))
        if gid % 200 == 5:
            (folder / "galleryinfo.txt").write_text("Title: cut short")
        elif gid % 200 != 3:
            _write_info(folder, gid)

    tidy = wide(galleries)
    return _cached(f"untidy-{galleries}", range(1, galleries + 1), write)


def half_of_pages():
    """One gallery of each kind."""

    def link(root, gid):
        for file in _folder(pages(), gid).iterdir():
            (_folder(root, gid) / file.name).hardlink_to(file)

    return _cached("half-of-pages", range(1, len(_SCANS) + 1), link)


def giant(files):
    return _cached(f"giant-{files}", [1], lambda root, gid: write_tiny(root, gid, files))


def packed(folders, *, with_gids=True):
    """Each gallery as a stored ZIP."""

    def pack(root, folder):
        root.mkdir(exist_ok=True)
        name = folder.name if with_gids else f"Saga {folder.name.partition(' [')[0]}"
        with zipfile.ZipFile(root / f"{name}.zip", "w") as archive:
            for file in sorted(folder.glob("*" if with_gids else "*.jpg")):
                archive.write(file, file.name)

    return _cached(f"{folders.name}-{'packed' if with_gids else 'local'}", folders.iterdir(), pack)


def solid(folders):
    """Each gallery as a solid 7z."""

    def pack(root, folder):
        root.mkdir(exist_ok=True)
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
        (root / f"{folder.name}.7z").write_bytes(seven_zipped(files))

    return _cached(f"{folders.name}-solid", folders.iterdir(), pack)


def described(samples):
    """Each of its folders of pages as a gallery."""
    folders = sorted(path for path in samples.iterdir() if path.is_dir())

    def copy(root, gid):
        for file in folders[gid - 1].iterdir():
            (_folder(root, gid) / file.name).write_bytes(file.read_bytes())
        _write_info(_folder(root, gid), gid)

    return _cached(samples.name, range(1, len(folders) + 1), copy)


def write_tiny(root, gid, count=PAGES_PER_GALLERY):
    folder = _folder(root, gid)
    for number in range(count):
        speck = Image.new("L", (16, 24), number % 256)
        (folder / f"{number:03}.jpg").write_bytes(encoded(speck, comment=f"{gid}-{number}"))
    _write_info(folder, gid)
    return folder


@contextmanager
def one_more_gallery(root, gid=900_000):
    folder = write_tiny(root, gid)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def write_like(original, root, gid):
    """The same pages, with a tail that gives each another hash."""
    folder = _folder(root, gid)
    for file in original.iterdir():
        (folder / file.name).write_bytes(file.read_bytes() + b"%d" % gid)
    _write_info(folder, gid)


def _cached(name, gids, write):
    root, complete = HOME / name, HOME / f"{name}.complete"
    if not complete.exists():
        for gid in gids:
            write(root, gid)
        complete.touch()
    return root


def _folder(root, gid):
    folder = root / f"Volume {gid} [{gid}]"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _write_info(folder, gid):
    rng = random.Random(gid)
    uploaded = datetime(2016, 1, 1, tzinfo=UTC) + timedelta(hours=rng.randrange(80_000))
    topics = [f"other:subject {topic}" for topic in rng.sample(range(300), 8)]
    text = galleryinfo(
        title=f"Volume {gid}",
        tags=", ".join(["language:english", f"artist:studio {gid % 400}", *topics]),
        uploaded=f"{uploaded:%Y-%m-%d %H:%M}",
        downloaded="2026-01-01 00:00",
    )
    (folder / "galleryinfo.txt").write_text(text, encoding="utf-8")


def _write_scans(root, gid):
    kind, size, in_colour, options = _SCANS[gid % len(_SCANS)]
    folder, rng = _folder(root, gid), np.random.default_rng(gid)
    scan = _scan(size, rng)
    pixels = np.asarray(scan if in_colour else scan.convert("L").convert("RGB"))
    for number in range(PAGES_PER_GALLERY):
        page = Image.fromarray(np.roll(pixels, (89 * number, 43 * number), (0, 1)))
        page.save(folder / f"{number:03}.{kind.lower().replace('jpeg', 'jpg')}", **options)
    _write_info(folder, gid)


def _scan(size, rng):
    """A printed comic page: tints, a band of screen tone, strokes, captions and grain."""
    width, height = size
    scale = width / 1280
    tints = Image.fromarray(rng.integers(130, 256, (8, 6, 3), dtype=np.uint8))
    pixels = np.array(tints.resize(size, Image.Resampling.BICUBIC))
    y, x = np.ogrid[:height, :width]
    tone = np.cos(x / scale * 0.9) + np.cos(y / scale * 0.9) > 1.1
    pixels[tone & (abs(y - height / 2) < height / 14) & (x < width * 2 / 3)] = 50
    page = Image.fromarray(pixels)
    ink = ImageDraw.Draw(page)
    for _ in range(160 * height // width):
        path = rng.uniform(0, size) + rng.normal(0, 45 * scale, (4, 2)).cumsum(0)
        ink.line(path.ravel().tolist(), "black", round(rng.uniform(1, 3) * scale) or 1)
    for left, top in rng.uniform(0, (width * 0.75, height * 0.9), (6, 2)):
        ink.rectangle((left, top, left + 280 * scale, top + 130 * scale), "white", "black")
        caption = "Meanwhile, down\nat the harbour, the\nboats came home."
        ink.text((left + 20 * scale, top + 20 * scale), caption, "black", font_size=24 * scale)
    soft = np.asarray(page.filter(ImageFilter.GaussianBlur(0.6 * scale)), np.int16)
    grain = rng.integers(0, 8, (height, width, 1))
    return Image.fromarray((soft - grain).clip(0).astype(np.uint8))
