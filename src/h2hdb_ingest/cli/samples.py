"""The quickstart's sample downloads: a series, a local book, an advert and a duplicate."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

from h2hdb_ingest.model import GALLERYINFO
from h2hdb_ingest.runtime.durable import make_folder

# Each has a gid, a title, and the subject and colour of its pages.
_GALLERIES = (
    (1001, "Harbour Sketches", "Harbour", "lightsteelblue"),
    (1002, "Mountain Diary", "Mountain", "darkseagreen"),
    (1003, "Garden Notes", "Garden", "khaki"),
    (1004, "Garden", "Garden", "khaki"),
    (1005, "Harbour Sketches 2", "Harbour at night", "slategray"),
)
_PAGES = 4


def write_samples(downloads: Path) -> None:
    for gid, title, subject, colour in _GALLERIES:
        folder = downloads / f"{title} [{gid}]"
        _write_pages(folder, subject, colour)
        _page("An advert\nin every gallery", "lightcoral").save(folder / "advert.jpg")
        (folder / GALLERYINFO).write_text(
            f"Title:       {title}\n"
            "Upload Time: 2024-05-01 12:00\n"
            "Uploaded By: sample\n"
            "Downloaded:  2024-05-02 08:30\n"
            f"Tags:        language:english, artist:{subject.split()[0].lower()} studio, "
            "other:sample\n",
            encoding="utf-8",
        )
    _write_pages(downloads / "Scans" / "Lighthouse Log", "Lighthouse", "thistle")


def _write_pages(folder: Path, subject: str, colour: str) -> None:
    make_folder(folder)
    for number in range(1, _PAGES + 1):
        _page(f"{subject}\npage {number}", colour).save(folder / f"{number}.jpg")


def _page(text: str, colour: str) -> Image.Image:
    page = Image.new("RGB", (1200, 1700), colour)
    draw = ImageDraw.Draw(page)
    rng = random.Random(text)
    for _ in range(12):  # Pages that differ only in their words would be look-alikes.
        draw.circle((rng.uniform(0, 1200), rng.uniform(0, 1700)), rng.uniform(60, 220), "ivory")
    draw.rounded_rectangle((80, 80, 1120, 1620), radius=40, outline="black", width=8)
    draw.text((600, 850), text, "black", anchor="mm", align="center", font_size=120)
    return page
