"""Colour spaces, and converting any pixel format to 8-bit grey or sRGB as a viewer would."""

import functools
import io
import itertools
from typing import NamedTuple

from PIL import Image, ImageChops, ImageCms, ImageMath

from h2hdb_ingest.imaging import codecs

GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
# A profile named sRGB is treated as sRGB if it differs by at most this many levels.
_SRGB_TOLERANCE = 3
# The x and y of white, red, green and blue.
type Primaries = tuple[float, ...]

_D65 = (0.3127, 0.329)
SRGB_PRIMARIES = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
# The keys of these tables are code points of ITU-T H.273.
_PRIMARIES = {
    4: (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    7: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_HIGH_DYNAMIC_RANGE = (16, 18)


def as_viewed(image: Image.Image) -> Image.Image:
    """Return `image` in mode L or RGB, with its profile applied and a white background."""
    image.load()
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):
        image = _from_16_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        alpha = image.getchannel("A")
    plain = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.mode not in (plain, "CMYK"):
        image = image.convert(plain)
    if transform := _to_srgb(profile, image.mode):
        image = transform.apply(image)
    if image.mode != plain:
        image = image.convert(plain)
    if alpha and alpha.getextrema() != (255, 255):
        image.paste("white", mask=ImageChops.invert(alpha))
    return image


def is_plain(image: Image.Image) -> bool:
    """True if a viewer without colour management shows the image correctly."""
    return image.mode in ("L", "RGB") and not needs_profile(image)


def needs_profile(image: Image.Image) -> bool:
    mode = "L" if image.mode in GREY_MODES else "CMYK" if image.mode == "CMYK" else "RGB"
    return _to_srgb(image.info.get("icc_profile"), mode) is not None


def is_named_srgb(image: Image.Image) -> bool:
    """True if the profile calls itself sRGB. Call it only if `needs_profile` is true."""
    return "sRGB" in ImageCms.getProfileDescription(io.BytesIO(image.info["icc_profile"]))


def _from_16_bits(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns the whole page white.
    deep, clear = image.convert("I"), image.info.get("transparency", -1)
    grey: Image.Image = ImageMath.lambda_eval(
        lambda m: m["convert"]((m["deep"] + 128) / 257 + (m["deep"] == clear) * 255, "L"), deep=deep
    )
    grey.info.clear()
    return grey


@functools.lru_cache(maxsize=8)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        # LittleCMS's one-pixel cache is not thread-safe.
        flags = ImageCms.Flags.NOCACHE
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB", flags=flags)
        claims_srgb = "sRGB" in ImageCms.getProfileDescription(source)
        return None if claims_srgb and _changes_nothing(transform, mode) else transform
    except OSError, ImageCms.PyCMSError:  # Viewers ignore a broken or mismatched profile too.
        return None


def _changes_nothing(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    levels = bytes(itertools.chain(*itertools.product((0, 24, 64, 128, 200, 255), repeat=3)))
    swatches = Image.frombytes("RGB", (len(levels) // 3, 1), levels).convert(mode)
    difference = ImageChops.difference(transform.apply(swatches), swatches.convert("RGB"))
    return max(difference.tobytes()) <= _SRGB_TOLERANCE


class ColourSpace(NamedTuple):
    """A colour space that a file declares by numbers. Without `gamma`, it has the sRGB curve."""

    primaries: Primaries = SRGB_PRIMARIES
    gamma: float | None = None

    @classmethod
    def from_codes(cls, primaries: int, transfer: int) -> ColourSpace:
        if transfer in _HIGH_DYNAMIC_RANGE:  # HDR has no single correct mapping to sRGB.
            return cls()
        return cls(_PRIMARIES.get(primaries, SRGB_PRIMARIES), _GAMMAS.get(transfer))

    @classmethod
    def from_numbers(cls, primaries: Primaries, gamma: float) -> ColourSpace:
        # Editors write sRGB as its primaries with a gamma of about 2.2.
        is_srgb = all(abs(a - b) < 0.005 for a, b in zip(primaries, SRGB_PRIMARIES, strict=True))
        return cls() if is_srgb and abs(gamma / 2.2 - 1) < 0.05 else cls(primaries, gamma)


@functools.lru_cache(maxsize=8)
def profile_for(space: ColourSpace, *, grey: bool) -> bytes | None:
    """Return an ICC profile, or None for sRGB and for invalid numbers, which viewers ignore."""
    if space == ColourSpace() or (grey and space.gamma is None):
        return None
    curve = {"gamma": space.gamma} if space.gamma else {"transferfunction": "srgb"}
    colours = {} if grey else {"whitepoint": space.primaries[:2], "primaries": space.primaries[2:]}
    make = codecs.library().cms_profile
    try:
        return bytes(make("gray" if grey else "rgb", **colours, **curve))
    except ValueError, RuntimeError:
        return None
