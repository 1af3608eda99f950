"""Synthetic containers, written by real libraries and programs where there are free ones."""

import io
import shutil
import struct
import subprocess
import tarfile
import tempfile
import zlib
from pathlib import Path

import pypdfium2 as pdfium

from support import unavailable
from support.downloaders import write


def tarred(files, compression=""):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


def rarred(files):
    """Return a RAR 4 archive whose members are stored uncompressed."""

    def block(kind, flags, fields=b""):
        header = struct.pack("<BHH", kind, flags, 7 + len(fields)) + fields
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    data = b"Rar!\x1a\x07\0" + block(0x73, 0, bytes(6))
    for name, content in files.items():
        size, unix, new_year, stored = len(content), 3, 0x50210000, 0x30
        fields = size, size, unix, zlib.crc32(content), new_year, 20, stored, len(name), 0o100644
        data += block(0x74, 0x8000, struct.pack("<IIBIIBBHI", *fields) + name.encode()) + content
    return data + block(0x7B, 0x4000)


def seven_zipped(files, *options, name="a.7z", link=None):
    """Return what 7-Zip writes: a solid 7z by default, and the first volume if there are more."""
    if not (program := shutil.which("7zz") or shutil.which("7z")):
        unavailable("needs 7-Zip")
    with tempfile.TemporaryDirectory() as home:
        folder = write(Path(home, "in"), files)
        if link:
            (folder / link).symlink_to(min(files))
        command = [program, "a", "-mtm=off", *options, f"../{name}", "."]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return min(Path(home).glob(f"{name}*")).read_bytes()


def pdf(*pages, rotation=0):
    """Each page is a list of images, side by side. An image is a JPEG's bytes or a PIL image."""
    document = pdfium.PdfDocument.new()
    for images in pages:
        width = height = 0
        page = document.new_page(100, 150)
        for source in images:
            image = pdfium.PdfImage.new(document)
            if isinstance(source, bytes):
                image.load_jpeg(io.BytesIO(source), inline=True)
            else:
                image.set_bitmap(pdfium.PdfBitmap.from_pil(source))
            columns, height = image.get_px_size()
            image.set_matrix(pdfium.PdfMatrix().scale(columns, height).translate(width, 0))
            page.insert_obj(image)
            page.set_mediabox(0, 0, width := width + columns, height)
        page.set_rotation(rotation)
        page.gen_content()
    document.save(data := io.BytesIO())
    return data.getvalue()
