"""How close a program's pages are to a plain Lanczos resize of their sources."""

import zipfile
from statistics import fmean

import numpy as np
from PIL import Image
from skimage.metrics import structural_similarity

_PAGES_PER_BOOK = 2


def mean_ssim(downloads, komga):
    return fmean(
        similarity
        for folder in sorted(downloads.iterdir())
        for similarity in _similarities(folder, komga / f"{folder.name}.cbz")
    )


def total_mb(folder):
    return sum(book.stat().st_size for book in folder.rglob("*.cbz")) / 1e6


def _similarities(folder, book_path):
    sources = sorted(path for path in folder.iterdir() if path.suffix != ".txt")
    with zipfile.ZipFile(book_path) as book:
        members = sorted(name for name in book.namelist() if not name.endswith((".txt", ".xml")))
        for source, member in list(zip(sources, members, strict=True))[:_PAGES_PER_BOOK]:
            page = Image.open(book.open(member)).convert("RGB")
            ideal = Image.open(source).convert("RGB").resize(page.size, Image.Resampling.LANCZOS)
            yield structural_similarity(np.asarray(page), np.asarray(ideal), channel_axis=2)
