"""The unpacker for PDF files, which gives one member for each page.

A page that is one JPEG gives that file. Any other gives a PNG, whose bytes depend on PDFium's
version. It is therefore known by a hash of the PDF and its number, and made only for a book.
"""

import ctypes
import hashlib
import io
import logging
import math
import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import dropwhile
from typing import Any

import pypdfium2 as pdfium
from PIL import ExifTags, Image, ImageChops, ImageStat
from pypdfium2 import raw

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.policy.pages import MAX_JPEG_SIDE, MAX_PIXELS
from h2hdb_ingest.sources.archive import cut_short, damaged, encrypted
from h2hdb_ingest.sources.stable import StableStream
from h2hdb_ingest.sources.unpacking import Entry, Request

MAX_PAGES = 10_000
MAX_ASPECT = 100
_EXPORT = "Export its pages as images, and pack those as a ZIP."
_TAIL_BYTES = 64 << 10
# The decoded image, its conversion, and our copy of it.
_BYTES_PER_PIXEL = 12
# An image stands for its page if it spans this much of the page's width or height,
_MIN_SPAN = 0.7
# and is stretched, as from A4 to Letter, or runs over an edge, by no more than this.
_TOLERANCE = 0.1
# An image is compared with the drawn page at this size, and may differ by this much out of 255.
_DRAWN_SIDE, _COMPARED_SIZE, _MAX_DIFFERENCE = 256, (16, 16), 6
# The EXIF orientation that turns an image as each page rotation does.
_ORIENTATIONS = {0: 1, 90: 6, 180: 3, 270: 8}


def pages(request: Request) -> Generator[Entry]:
    request.claim(0)
    with _translate_errors(request.name), closing(_open(request)) as document:
        if not (count := len(document)):
            raise damaged(request.name, "it has no pages")
        if count > MAX_PAGES:
            raise GalleryError(f"{request.name} has more than {MAX_PAGES:,} pages", "Split it.")
        if (wanted := request.wanted) is None:
            _require_whole(request, document)
        digest = hashlib.file_digest(StableStream(request.file), "sha256").hexdigest()
        nominal_size = max(request.file.signature.size // count, 1)
        for number in range(1, count + 1):
            jpeg_name, png_name = f"{number:05}.jpg", f"{number:05}.png"
            if wanted is not None and jpeg_name not in wanted and png_name not in wanted:
                continue
            label = f"Page {number} of {request.name}"
            with _translate_errors(label), closing(document[number - 1]) as source:
                page = _Page(source, label, request)
                if wanted is None:
                    jpeg = page.checked_jpeg()
                else:  # The scan has decided, perhaps with another version of PDFium.
                    jpeg = page.jpeg() if jpeg_name in wanted else None
                if jpeg:
                    yield Entry(jpeg_name, len(jpeg), [jpeg])
                else:
                    sha256 = hashlib.sha256(f"PDF {digest} page {number}".encode()).hexdigest()
                    blocks = [] if wanted is None else [page.png()]
                    yield Entry(png_name, nominal_size, blocks, sha256)


class _Page:
    """One page within the limits. Its memory is claimed before anything is decoded."""

    def __init__(self, page: pdfium.PdfPage, label: str, request: Request) -> None:
        self._page, (width, height) = page, page.get_size()
        if not 0 < max(width, height) <= MAX_ASPECT * min(width, height):
            cause = f"{label} is more than {MAX_ASPECT} times as long as it is wide"
            raise GalleryError(cause, _EXPORT)
        self._scale = min(
            request.short_side / min(width, height),
            MAX_JPEG_SIDE / max(width, height),
            math.sqrt(0.99 * MAX_PIXELS / (width * height)),
        )
        request.claim(0)
        # A form only groups the objects that follow it.
        visible = (item for item in _visible_objects(page) if item.type != raw.FPDF_PAGEOBJ_FORM)
        drawn = [*dropwhile(_is_white_shape, visible)]
        images = [item for item in drawn if isinstance(item, pdfium.PdfImage)]
        pixels = sum(math.prod(image.get_px_size()) for image in images)
        if pixels > MAX_PIXELS:
            raise GalleryError(f"{label} has images of more than {MAX_PIXELS:,} pixels", _EXPORT)
        request.claim(_BYTES_PER_PIXEL * max(pixels, int(width * height * self._scale**2)))
        if request.wanted is None:
            for image in images:
                image.get_bitmap()  # Drawing would leave out one that is damaged.
        self._image = (
            images[0] if images and len(drawn) == 1 and self._fills_page(images[0]) else None
        )

    def jpeg(self) -> bytes | None:
        if self._image and self._image.get_filters(skip_simple=True) == ["DCTDecode"]:
            return bytes(self._image.get_data(decode_simple=True))
        return None

    def checked_jpeg(self) -> bytes | None:
        """Return the page's JPEG if it looks like the page when it is shown on its own."""
        if jpeg := self.jpeg():
            with suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError):
                image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
                orientation = image.getexif().get(ExifTags.Base.Orientation) or 1
                image.draft(None, (_DRAWN_SIDE, _DRAWN_SIDE))
                if orientation == _ORIENTATIONS[self._page.get_rotation()] and self._looks_like(
                    image
                ):
                    return jpeg
        return None

    def png(self) -> bytes:
        """Return the pixels of the page's one image, or else the page drawn at the book's size."""
        if self._image and self._looks_like(image := _pixels_of(self._image)):
            image = image.rotate(-self._page.get_rotation(), expand=True)
        else:
            # The library rounds sizes up, so an exact scale could give one pixel too many.
            image = self._page.render(self._scale * (1 - 1e-9)).to_pil()
        data = io.BytesIO()
        image.convert("L" if image.mode == "L" else "RGB").save(data, "PNG", compress_level=1)
        return data.getvalue()

    def _fills_page(self, image: pdfium.PdfImage) -> bool:
        """True if the image is upright, hardly distorted or cropped, and spans most of the page."""
        matrix, (columns, rows) = _matrix_on_page(image), image.get_px_size()
        left, top, right, bottom = self._bounds_of(image)
        return bool(
            matrix.b == matrix.c == 0 < min(matrix.a, matrix.d)
            and math.isclose(matrix.a * rows, matrix.d * columns, rel_tol=_TOLERANCE)
            and min(left, top, 1 - right, 1 - bottom) > -_TOLERANCE
            and min(right, bottom, 1 - left, 1 - top) > 0
            and max(right - left, bottom - top) >= _MIN_SPAN
        )

    def _looks_like(self, image: Image.Image) -> bool:
        """True unless a mask, a clip or a colour mapping makes the page differ from its image."""
        scale = _DRAWN_SIDE / min(self._page.get_size())
        drawn = self._page.render(scale, rotation=-self._page.get_rotation() % 360).to_pil()
        left, top, right, bottom = bounds = self._bounds_of(self._image)
        width, height = right - left, bottom - top
        page_bounds = -left / width, -top / height, (1 - left) / width, (1 - top) / height
        small = _miniature(drawn, bounds), _miniature(image, page_bounds)
        return max(ImageStat.Stat(ImageChops.difference(*small)).mean) <= _MAX_DIFFERENCE

    def _bounds_of(self, image: pdfium.PdfImage) -> tuple[float, float, float, float]:
        """Return the image's left, top, right and bottom, as shares of the unrotated page."""
        x0, y0, x1, y1 = self._page.get_bbox()
        left, bottom, right, top = _matrix_on_page(image).on_rect(0, 0, 1, 1)
        width, height = x1 - x0, y1 - y0
        return (
            (left - x0) / width,
            (y1 - top) / height,
            (right - x0) / width,
            (y1 - bottom) / height,
        )


def _miniature(image: Image.Image, shares: tuple[float, ...]) -> Image.Image:
    """Shrink the part of an image that lies within these shares of its width and height."""
    edges = zip(shares, image.size * 2, strict=True)
    left, top, right, bottom = (min(1, max(0, share)) * side for share, side in edges)
    box = left, top, right, bottom
    return image.resize(_COMPARED_SIZE, Image.Resampling.BOX, box).convert("RGB")


def _pixels_of(image: pdfium.PdfImage) -> Image.Image:
    """Return an image at its own size, laid on white if it has a mask."""
    masked: Image.Image = image.get_bitmap(render=True).to_pil()
    if masked.mode == "RGBA" and masked.getchannel("A").getextrema() != (255, 255):
        return Image.alpha_composite(Image.new("RGBA", masked.size, "white"), masked)
    del masked
    plain: Image.Image = image.get_bitmap().to_pil()
    return plain


def _matrix_on_page(item: pdfium.PdfObject) -> pdfium.PdfMatrix:
    matrix = item.get_matrix()
    return matrix.multiply(_matrix_on_page(item.container)) if item.container else matrix


def _visible_objects(page: pdfium.PdfPage) -> Iterator[pdfium.PdfObject]:
    """Leave out the hidden text that OCR lays over a scan."""
    return (
        item
        for item in page.get_objects()
        if item.type != raw.FPDF_PAGEOBJ_TEXT
        or raw.FPDFTextObj_GetTextRenderMode(item) != raw.FPDF_TEXTRENDERMODE_INVISIBLE
    )


def _is_white_shape(item: pdfium.PdfObject) -> bool:
    """True for the background that many programs paint first."""
    red, green, blue, alpha = (ctypes.c_uint() for _ in range(4))
    return bool(
        raw.FPDFPath_GetDrawMode(item, ctypes.c_int(), has_outline := ctypes.c_int())
        and not has_outline.value
        and raw.FPDFPageObj_GetFillColor(item, red, green, blue, alpha)
        and red.value == green.value == blue.value == 255
    )


def _open(request: Request) -> pdfium.PdfDocument:
    tail = StableStream(request.file)
    tail.seek(-_TAIL_BYTES, os.SEEK_END)
    _, marker, rest = tail.read().rpartition(b"%%EOF")
    # Padding or a web server's footer may follow the end, but objects show that it was not the end.
    if not marker or b" obj" in rest:
        raise cut_short(request.name, "PDF", "it has no end marker")
    # The wrapper would report an earlier file's error for one that has no pages.
    if handle := raw.FPDF_LoadDocument(b"/proc/self/fd/%d" % request.file.descriptor, None):
        return pdfium.PdfDocument(handle)
    if raw.FPDF_GetLastError() in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
        raise encrypted(request.name)
    raise damaged(request.name, "its structure cannot be read")


def _require_whole(request: Request, document: pdfium.PdfDocument) -> None:
    """Have pypdf look for missing pages and images, which PDFium passes over in silence."""
    import pypdf

    if raw.FPDF_GetSecurityHandlerRevision(document) != -1:
        return  # It opens without a password, but pypdf would need a library of ciphers.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        reader = pypdf.PdfReader(io.BufferedReader(StableStream(request.file)))
        if len(reader.pages) != len(document):
            raise ValueError("its list of pages does not match their count")
        for number, page in enumerate(reader.pages, start=1):
            request.claim(0)
            with closing(document[number - 1]) as drawn:
                is_blank = all(map(_is_white_shape, _visible_objects(drawn)))
            if is_blank and "/Contents" in page and _should_draw(page.get_contents()):
                raise ValueError(f"what page {number} shows is missing")
    except GalleryError, MemoryError:
        raise
    except Exception as error:  # pypdf raises all kinds of errors on a damaged file.
        raise damaged(request.name, error) from error


def _should_draw(contents: Any) -> bool:
    """True if a page's content stream is missing, or places an image or a form."""
    return contents is None or any(operator == b"Do" for _, operator in contents.operations)


@contextmanager
def _translate_errors(label: str) -> Iterator[None]:
    try:
        yield
    except pdfium.PdfiumError as error:
        raise damaged(label, str(error).rstrip(".")) from error
