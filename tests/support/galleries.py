"""Synthetic pages and galleries."""

import hashlib
import io

from PIL import Image

FOOTER = "Downloaded from E-Hentai Galleries by the Hentai@Home Downloader <3"


def encoded(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def page(label, size=(16, 24), format="JPEG"):
    """An image whose bytes depend on `label` alone."""
    colour = tuple(hashlib.sha256(str(label).encode()).digest()[:3])
    return encoded(Image.new("RGB", size, colour), format, comment=str(label))


def galleryinfo(
    title="A Title",
    tags="language:english, artist:someone",
    uploaded="2020-01-02 03:04",
    downloaded="2021-05-06 07:08",
    comment="A comment.",
):
    return (
        f"Title:       {title}\n"
        f"Upload Time: {uploaded}\n"
        "Uploaded By: uploader\n"
        f"Downloaded:  {downloaded}\n"
        f"Tags:        {tags}\n\n"
        f"Uploader's Comments:\n\n{comment}\n\n{FOOTER}\n"
    )


def write_gallery(folder, pages=2, **info):
    """`pages` is a count of pages that no other gallery has, labels, or bytes by file name."""
    if isinstance(pages, int):
        pages = [f"{folder.name!a} {number}" for number in range(pages)]
    if not isinstance(pages, dict):
        pages = {f"{number}.jpg": page(label) for number, label in enumerate(pages, start=1)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in pages.items():
        (folder / name).write_bytes(content)
    (folder / "galleryinfo.txt").write_text(galleryinfo(**info), encoding="utf-8")
    return folder
