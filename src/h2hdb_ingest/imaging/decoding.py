"""Opening a page as a browser would, and telling a bad page from a broken library."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from PIL import ExifTags, Image, ImageCms

from h2hdb_ingest.imaging import codecs, formats
from h2hdb_ingest.imaging.colour import (
    GREY_MODES,
    ColourSpace,
    as_viewed,
    is_named_srgb,
    is_plain,
    needs_profile,
    profile_for,
)
from h2hdb_ingest.policy.pages import detect_suffix

_FORMATS = {
    ".jpg": "JPEG",
    ".png": "PNG",
    ".gif": "GIF",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".avif": "AVIF",
}
_REPAIRS = {".jpg": formats.repair_jpeg, ".png": formats.repair_png}
_END_MARKERS = {"JPEG": formats.JPEG_END, "MPO": formats.JPEG_END, "PNG": formats.PNG_END}
# Pillow and libpng raise these for a pixel format, palette or profile that they cannot convert.
_COLOUR_ERRORS = (OSError, ValueError, TypeError, RuntimeError, ImageCms.PyCMSError)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Blocks until that many bytes of memory are free. The caller catches whatever it raises.
type Claim = Callable[[int], None]
_DECODERS = {"JPEG": "jpeg_decode", "PNG": "png_decode", "WEBP": "webp_decode"}


class BadPageError(Exception):
    """The page's own content prevents conversion. The message follows its name in a warning."""


class Page:
    """An image file whose header has been read. Each method may raise BadPageError."""

    def __init__(self, data: bytes) -> None:
        self.data, self.was_repaired = data, False
        try:
            self._open()
        except BadPageError:
            self._repair_and_open()

    @property
    def size(self) -> tuple[int, int]:
        return self._crop[2:] if self._crop else self.image.size

    @property
    def is_cut_short(self) -> bool:
        """True if a JPEG or PNG lacks its end marker."""
        end = _END_MARKERS.get(self.image.format or "")
        # Skip the header, where a thumbnail has its own end marker.
        return end is not None and self.data.rfind(end, self.header_bytes) < 0

    @property
    def is_reusable(self) -> bool:
        """True if every release converts this kind of page alike, so an old result is reusable."""
        image = self.image
        is_keyed = image.format == "PNG" and formats.png_has_unscaled_key(image, self.data)
        is_recoloured = self._declares_colour or (needs_profile(image) and is_named_srgb(image))
        return not (is_keyed or is_recoloured or self._crop or self._frame)

    @property
    def memory(self) -> int:
        """An upper bound on the bytes that decoding takes, from measured peaks."""
        image = self.image
        if (
            image.format in ("WEBP", "AVIF")
            or image.mode.startswith("I")
            or image.has_transparency_data
        ):
            per_pixel = 26
        elif is_plain(image):
            per_pixel = len(image.mode) * (4 if image.format == "JPEG" else 5)
        else:
            per_pixel = 20
        return per_pixel * image.width * image.height + 2 * len(self.data)

    def has_frames(self) -> bool:
        with self._decoding():
            return getattr(self.image, "is_animated", False)

    def rotation(self) -> Image.Transpose | None:
        """Return the transposition that makes the page upright, if it needs one."""
        if self.image.format == "TIFF":
            self._load()  # Loading a TIFF also rotates it, unlike any other format.
        # Viewers show a page whose EXIF block is broken, and Pillow's parser names no errors.
        with suppress(Exception):
            # The PNG plugin's own method would decode the whole page to find trailing EXIF.
            return _UPRIGHT.get(Image.Image.getexif(self.image).get(ExifTags.Base.Orientation, 1))
        return None

    def viewed(self) -> Image.Image:
        """Return the pixels in mode L or RGB, as a viewer shows them but not yet rotated."""
        self._load()
        try:
            is_png = self.image.format == "PNG"
            image = as_viewed(formats.fix_png_key(self.image, self.data) if is_png else self.image)
        except _COLOUR_ERRORS as error:
            raise self._undecodable() from error
        if self._frame:
            canvas = Image.new(image.mode, image.size, "white")
            canvas.paste(image.crop(self._frame), self._frame)
            return canvas
        return image.crop(self._crop) if self._crop else image

    def _open(self) -> None:
        stream = io.BytesIO(self.data)
        with self._decoding():
            image = self.image = Image.open(stream, formats=[*_FORMATS.values()])
        self.header_bytes = stream.tell()
        self._crop = formats.avif_crop(self.data, *image.size) if image.format == "AVIF" else None
        # A GIF's picture can be smaller than its screen, and the rest is transparent.
        frame = image.tile[0].extents if image.format == "GIF" and image.tile else None
        self._frame = frame if frame != (0, 0, *image.size) else None
        embedded = image.info.get("icc_profile")
        if image.format == "BMP":
            image.info["icc_profile"] = formats.bmp_profile(self.data)
        if space := self._declared_space():
            image.info["icc_profile"] = profile_for(space, grey=image.mode in GREY_MODES)
        self._declares_colour = image.info.get("icc_profile") != embedded

    def _declared_space(self) -> ColourSpace | None:
        has_profile = bool(self.image.info.get("icc_profile"))
        match self.image.format:
            case "PNG":
                return formats.png_colour_space(self.data, has_profile=has_profile)
            case "AVIF" if not has_profile:
                return formats.avif_colour_space(self.data)
        return None

    def _load(self) -> None:
        try:
            with self._decoding():
                self.image.load()
        except BadPageError:  # A PNG's chunks can follow its pixels.
            if self.image.format != "PNG":
                raise
            if self.is_cut_short:
                self.image.tile = []  # Keep the rows that Pillow has decoded.
                return
            self._repair_and_open()
            self._load()

    def _repair_and_open(self) -> None:
        repair = _REPAIRS.get(detect_suffix(self.data) or "")
        if repair is None or self.was_repaired:
            raise self._undecodable()
        self.data, self.was_repaired = repair(self.data), True
        self._open()

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """Blame errors on the page. Wrap only Pillow's decoders, so that our bugs stay visible."""
        try:
            yield
        except MemoryError, Image.DecompressionBombError:
            raise
        except Exception as error:  # Pillow does not say what its decoders raise on bad data.
            raise self._undecodable() from error

    def _undecodable(self) -> BadPageError:
        # A broken library fails on a valid page too, and then its own error is raised.
        kind, valid = _FORMATS.get(detect_suffix(self.data) or "", "JPEG"), io.BytesIO()
        Image.new("RGB", (8, 8)).save(valid, kind)
        as_viewed(Image.open(valid, formats=[kind]))
        return BadPageError("cannot be decoded" if self.data else "is empty")


@dataclass(frozen=True, slots=True)
class PackedPixels:
    """Unpadded pixels, with the part of Pillow's interface that the resizer uses."""

    mode: str
    size: tuple[int, int]
    pixels: bytes

    def tobytes(self) -> bytes:
        return self.pixels


def decode_packed(image: Image.Image, data: bytes) -> PackedPixels | None:
    """Decode straight to the resizer's format, if the image is valid, opaque, 8-bit grey or sRGB.

    The pixels equal Pillow's. But Pillow pads each to four bytes, which the resizer must undo,
    and its PNG decoder takes twice as long as libpng.
    """
    if image.format not in _DECODERS or image.has_transparency_data or not is_plain(image):
        return None
    if not codecs.usable:
        return None
    decode = getattr(codecs.library(), _DECODERS[image.format])
    try:
        array = decode(data)
    except RuntimeError, ValueError:  # Pillow tolerates more damage, so let it try.
        return None
    shape = (image.height, image.width, 3) if image.mode == "RGB" else (image.height, image.width)
    if (array.shape, array.itemsize) != (shape, 1):
        return None
    return PackedPixels(image.mode, image.size, array.tobytes())
