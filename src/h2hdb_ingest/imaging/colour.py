"""Bringing any pixel format to 8-bit grey or sRGB, as a viewer would show it."""

import functools
import io
import itertools

from PIL import Image, ImageChops, ImageCms, ImageMath

GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
# Levels by which a profile may differ from sRGB, and still be taken at its name.
_SRGB_TOLERANCE = 3


def as_viewed(image: Image.Image) -> Image.Image:
    """`image` in mode L or RGB: profile applied, and transparency laid on white paper."""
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
    """Does a reader that knows nothing of colour management show this image correctly?"""
    return image.mode in ("L", "RGB") and not needs_profile(image)


def needs_profile(image: Image.Image) -> bool:
    mode = "L" if image.mode in GREY_MODES else "CMYK" if image.mode == "CMYK" else "RGB"
    return _to_srgb(image.info.get("icc_profile"), mode) is not None


def is_named_srgb(image: Image.Image) -> bool:
    """Of an image that `needs_profile`, and so has a sound one."""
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
        # Its one-pixel cache is not safe to share between the threads of one book.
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
