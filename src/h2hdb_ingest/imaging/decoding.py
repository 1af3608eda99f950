"""Opening a page as a browser would, and telling a bad page from a broken library."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from PIL import ExifTags, Image, ImageCms

from h2hdb_ingest.imaging import avif, bmp, jpeg, png
from h2hdb_ingest.imaging.colour import (
    GREY_MODES,
    as_viewed,
    is_named_srgb,
    is_plain,
    needs_profile,
)
from h2hdb_ingest.imaging.spaces import Space, profile_for
from h2hdb_ingest.policy.pages import true_suffix

_FORMATS = {
    ".jpg": "JPEG",
    ".png": "PNG",
    ".gif": "GIF",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".avif": "AVIF",
}
_MENDERS = {".jpg": jpeg.mended, ".png": png.mended}
# How Pillow and libpng refuse to convert a pixel format, a palette or a profile.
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


class UnfitError(Exception):
    """The page cannot be converted, through no fault of ours. Its text ends a sentence."""


class Page:
    """An image file whose header has been read. Each method may raise UnfitError."""

    def __init__(self, data: bytes) -> None:
        self.data, self.was_mended = data, False
        try:
            self._open()
        except UnfitError:
            self._mend_and_open()

    @property
    def size(self) -> tuple[int, int]:
        return self._part[2:] if self._part else self.image.size

    @property
    def is_ordinary(self) -> bool:
        """Has every release shown such a page alike?"""
        image = self.image
        is_keyed = image.format == "PNG" and png.has_scaled_key(image, self.data)
        is_recoloured = self._states_colour or (needs_profile(image) and is_named_srgb(image))
        return not (is_keyed or is_recoloured or self._part or self._frame)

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

    def turn(self) -> Image.Transpose | None:
        """What brings it upright."""
        if self.image.format == "TIFF":
            self._load()  # This turns it upright, unlike any other format.
        # Viewers show a page whose EXIF block is broken, and Pillow's parser names no errors.
        with suppress(Exception):
            # Not the PNG plugin's own method, which decodes the whole page to look behind it.
            return _UPRIGHT.get(Image.Image.getexif(self.image).get(ExifTags.Base.Orientation, 1))
        return None

    def viewed(self) -> Image.Image:
        """Its pixels in mode L or RGB, as they are shown but not yet upright."""
        self._load()
        try:
            is_png = self.image.format == "PNG"
            image = as_viewed(png.with_true_key(self.image, self.data) if is_png else self.image)
        except _COLOUR_ERRORS as error:
            raise self._undecodable() from error
        if self._frame:
            paper = Image.new(image.mode, image.size, "white")
            paper.paste(image.crop(self._frame), self._frame)
            return paper
        return image.crop(self._part) if self._part else image

    def _open(self) -> None:
        stream = io.BytesIO(self.data)
        with self._decoding():
            image = self.image = Image.open(stream, formats=[*_FORMATS.values()])
        self.header_bytes = stream.tell()
        self._part = avif.shown_part(self.data, *image.size) if image.format == "AVIF" else None
        # A GIF's picture can be smaller than its screen, and the rest is transparent.
        frame = image.tile[0].extents if image.format == "GIF" and image.tile else None
        self._frame = frame if frame != (0, 0, *image.size) else None
        embedded = image.info.get("icc_profile")
        if image.format == "BMP":
            image.info["icc_profile"] = bmp.embedded_profile(self.data)
        if space := self._stated_space():
            image.info["icc_profile"] = profile_for(space, grey=image.mode in GREY_MODES)
        self._states_colour = image.info.get("icc_profile") != embedded

    def _stated_space(self) -> Space | None:
        has_profile = bool(self.image.info.get("icc_profile"))
        match self.image.format:
            case "PNG":
                return png.stated_space(self.data, has_profile=has_profile)
            case "AVIF" if not has_profile:
                return avif.stated_space(self.data)
        return None

    def _load(self) -> None:
        try:
            with self._decoding():
                self.image.load()
        except UnfitError:  # A PNG's chunks can follow its pixels.
            if self.image.format != "PNG":
                raise
            self._mend_and_open()
            self._load()

    def _mend_and_open(self) -> None:
        mend = _MENDERS.get(true_suffix(self.data) or "")
        if mend is None or self.was_mended:
            raise self._undecodable()
        self.data, self.was_mended = mend(self.data), True
        self._open()

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """For calls into Pillow's decoders alone, so that no fault of ours is laid on the page."""
        try:
            yield
        except MemoryError, Image.DecompressionBombError:
            raise
        except Exception as error:  # Pillow does not say what its decoders raise on bad data.
            raise self._undecodable() from error

    def _undecodable(self) -> UnfitError:
        # A broken library fails on a sound page of that format too, and then its error is raised.
        kind, sound = _FORMATS.get(true_suffix(self.data) or "", "JPEG"), io.BytesIO()
        Image.new("RGB", (8, 8)).save(sound, kind)
        as_viewed(Image.open(sound, formats=[kind]))
        return UnfitError("cannot be decoded" if self.data else "is empty")
