"""Pages look as they do in a viewer, and no content makes one fail."""

import io
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageOps

from h2hdb_ingest.cbz.book import render_page
from h2hdb_ingest.imaging.decoding import decode_packed
from h2hdb_ingest.model import Profile
from support import SAMPLES, needs_samples, unavailable
from support.galleries import encoded, page

LANCZOS = Image.Resampling.LANCZOS


def render(data, side=768, name="page.jpg"):
    """Return the suffix, the bytes that go into the book, and the warning."""
    result = render_page(io.BytesIO(data), name, len(data), Profile(side))
    with result.encoded or io.BytesIO(data) as content:
        return result.suffix, content.read(), result.warning


def shown(data, side=768):
    suffix, content, warning = render(data, side)
    assert (suffix, warning) == (".jpg", None)
    return Image.open(io.BytesIO(content), formats=["JPEG"])


def distance(one, other, mode="RGB"):
    return np.abs(np.asarray(one.convert(mode), float) - np.asarray(other.convert(mode))).mean()


def scene(size=(120, 180)):
    ramp = Image.linear_gradient("L")
    return Image.merge("RGB", [ramp, ramp.rotate(90), Image.radial_gradient("L")]).resize(size)


@pytest.mark.parametrize(
    ("size", "fitted"),
    [
        ((200, 300), (100, 150)),
        ((300, 200), (150, 100)),
        ((200, 6000), (100, 3000)),
        ((90, 6000), (90, 6000)),
        ((101, 101), (100, 100)),
        ((1, 1), (1, 1)),
    ],
)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_only_the_short_side_is_bounded_and_nothing_grows(size, fitted, format):
    assert shown(page(1, size, format), 100).size == fitted


def test_a_jpeg_that_fits_is_copied_and_others_are_encoded_at_quality_90():
    source = encoded(scene(), quality=50, progressive=True)
    assert render(source) == (".jpg", source, None)
    reference = Image.open(io.BytesIO(encoded(scene(), quality=90)))
    assert shown(source, 60).quantization == reference.quantization


@pytest.mark.parametrize("format", ["WEBP", "PNG", "GIF", "BMP", "TIFF", "AVIF"])
@pytest.mark.parametrize("side", [60, 768])
def test_formats_are_detected_by_content(format, side):
    result = shown(encoded(scene(), format), side)
    assert distance(result, scene().resize(result.size, LANCZOS)) < 7


@pytest.mark.parametrize(
    ("format", "suffix"), [("GIF", ".gif"), ("WEBP", ".webp"), ("PNG", ".png")]
)
def test_animations_are_copied_under_their_true_extension(format, suffix):
    film = encoded(scene(), format, save_all=True, append_images=[scene().rotate(90)])
    assert render(film, 60) == (suffix, film, None)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize(
    ("format", "side"), [("JPEG", 768), ("JPEG", 15), ("PNG", 60), ("WEBP", 60), ("TIFF", 60)]
)
def test_pages_are_turned_upright(orientation, format, side):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    source = encoded(scene(), format, exif=exif)
    upright, result = ImageOps.exif_transpose(Image.open(io.BytesIO(source))), shown(source, side)
    assert ExifTags.Base.Orientation not in result.getexif()
    assert (result.width > result.height) == (orientation > 4)
    assert distance(result, upright.resize(result.size, LANCZOS)) < 10


@pytest.mark.parametrize("side", [60, 768])
@pytest.mark.parametrize(
    ("image", "options", "colour"),
    [
        (Image.new("I;16", (99, 99), 0x4040), {"format": "PNG"}, (64, 64, 64)),
        (Image.new("I;16B", (99, 99), 0x4040), {"format": "TIFF"}, (64, 64, 64)),
        (Image.new("RGBA", (99, 99), (0, 0, 0, 0)), {"format": "PNG"}, (255, 255, 255)),
        (Image.new("RGBA", (99, 99), (255, 0, 0, 128)), {"format": "WEBP"}, (255, 127, 127)),
        (Image.new("LA", (99, 99), (0, 64)), {"format": "PNG"}, (191, 191, 191)),
        (Image.new("P", (99, 99)), {"format": "GIF", "transparency": 0}, (255, 255, 255)),
        (Image.new("CMYK", (99, 99), (255, 0, 0, 0)), {}, (0, 255, 255)),
        (Image.new("RGB", (99, 99), "teal"), {"icc_profile": b"broken"}, (0, 128, 128)),
        (Image.new("RGB", (99, 99), "teal"), {"exif": b"Exif\0\0MM\0*broken"}, (0, 128, 128)),
    ],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_pixel_formats(image, options, colour, side):
    result = shown(encoded(image, **options), side)
    assert distance(result, Image.new("RGB", result.size, colour)) < 2


@pytest.mark.parametrize("side", [60, 768])
def test_a_colour_profile_is_applied(side):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # Under another name, and with the red and blue primaries exchanged.
    swapped = srgb.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    swapped = swapped.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    result = shown(encoded(Image.new("RGB", (99, 99), "red"), icc_profile=swapped), side)
    assert distance(result, Image.new("RGB", result.size, "blue")) < 8
    assert "icc_profile" not in result.info


@pytest.mark.parametrize(("side", "spilled"), [(100, False), (2600, True)])
def test_a_large_result_waits_on_disk(side, spilled):
    noise = np.random.default_rng(0).integers(0, 256, (side, side), np.uint8)
    source = encoded(Image.fromarray(noise), "BMP")
    with render_page(io.BytesIO(source), "1.bmp", len(source), Profile(side)).encoded as spool:
        assert (spool.name is not None) == spilled


def test_bulky_metadata_is_dropped():
    plain, comment = encoded(scene()), b"\xff\xfe" + (60_002).to_bytes(2) + b"x" * 60_000
    bulky = plain[:2] + 2 * comment + plain[2:]
    assert len(render(bulky)[1]) < 20_000


@pytest.mark.parametrize("mode", ["1", "P", "RGB"])
@pytest.mark.parametrize("width", [500, 830, 1200, 2500])
@pytest.mark.parametrize("pitch", [3, 4.3])
def test_halftone_shows_no_more_moire_than_plain_lanczos(mode, width, pitch):
    y, x = np.ogrid[:width, :width]
    screen = np.cos(2 * np.pi * x / pitch) + np.cos(2 * np.pi * y / pitch)
    dots = Image.fromarray(screen > 0.6).convert(mode)
    source = encoded(dots, "PNG") if mode in "1P" else encoded(dots, quality=95)
    plain = Image.open(io.BytesIO(source)).convert("L").resize((200, 200), LANCZOS)

    def ripple(image):
        return np.asarray(image.convert("L"))[10:-10, 10:-10].std()

    assert ripple(shown(source, 200)) < ripple(plain) + 1


def test_a_huge_jpeg_shrinks_on_load(strike):
    shortcuts = []
    strike("h2hdb_ingest.imaging.decoding.as_viewed", "before", lambda: shortcuts.append(1))
    result = shown(encoded(scene((1300, 1950))), 100)
    assert (result.size, shortcuts) == ((100, 150), [1])
    assert distance(result, scene().resize(result.size, LANCZOS)) < 3


@pytest.mark.parametrize(
    ("format", "mode"),
    [("JPEG", "RGB"), ("JPEG", "L"), ("PNG", "RGB"), ("PNG", "L"), ("WEBP", "RGB")],
)
def test_packed_decoding_gives_pillows_pixels(format, mode):
    source = encoded(scene((123, 77)).convert(mode), format)
    image = Image.open(io.BytesIO(source))
    assert decode_packed(image, source).tobytes() == image.tobytes()


@pytest.mark.parametrize("side", [60, 768])
@pytest.mark.parametrize("missing", [1, 2, 9])
def test_a_jpeg_short_by_a_few_bytes_is_kept_with_a_warning(side, missing):
    _, content, warning = render(encoded(scene())[:-missing], side)
    result = Image.open(io.BytesIO(content))
    assert "cut short" in warning
    assert distance(result, scene().resize(result.size, LANCZOS)) < 5


@pytest.mark.parametrize("side", [768, 60])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
@pytest.mark.parametrize("share", [0.6, 0.99, 0.9999])
def test_a_png_that_is_cut_short_is_kept_as_far_as_it_goes(side, mode, share):
    whole = encoded(scene().convert(mode), "PNG", compress_level=0)
    source = whole[: min(int(len(whole) * share), len(whole) - 12)]  # At least the end chunk.
    suffix, content, warning = render(source, side)
    result, expected = Image.open(io.BytesIO(content)), shown(whole, side)
    assert (suffix, result.size, "cut short" in warning) == (".jpg", expected.size, True)
    top = (0, 0, result.width, result.height // 2)
    assert distance(result.crop(top), expected.crop(top)) < 1
    assert render(source, side)[1] == content


def claiming(width, height):
    jpeg = page(1)
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + height.to_bytes(2) + width.to_bytes(2) + jpeg[at + 4 :]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("source", "suffix", "cause"),
    [
        (b"", ".jpg", "is empty"),
        (b"<html>Not found</html>", ".jpg", "cannot be decoded"),
        (encoded(scene((900, 900)), "PNG")[:30], ".png", "cannot be decoded"),
        (b"\xff\x0a a JPEG XL", ".jxl", "cannot be decoded"),
        (claiming(10_000, 10_000), ".jpg", "has more than 89,478,485 pixels"),
        (claiming(60_000, 60_000), ".jpg", "has more than 89,478,485 pixels"),
        (page(1, (2, 70_000), "PNG"), ".png", "is longer than a JPEG's 65,500 pixels"),
        (
            encoded(scene(), "TIFF", save_all=True, append_images=[scene()]),
            ".tif",
            "holds several images",
        ),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_what_cannot_be_converted_is_stored_unchanged(source, suffix, cause):
    assert render(source) == (suffix, source, f"{cause}; stored unchanged")
    assert Image.MAX_IMAGE_PIXELS == 89_478_485


def test_an_oversized_file_is_not_even_read():
    source = io.BytesIO(page(1))
    assert "more than 256 MiB" in render_page(source, "1.jpg", 257 << 20, Profile(768)).warning
    assert source.tell() == 16


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF"])
@given(st.floats(0, 1), st.integers(0, 300), st.binary(max_size=8))
def test_damage_anywhere_gives_a_page_or_the_source(format, place, length, noise):
    valid = encoded(scene((40, 60)), format)
    at = round(place * len(valid))
    source = valid[:at] + noise + valid[at + length :]
    _, content, _ = render(source, 20)
    assert content == source or min(Image.open(io.BytesIO(content)).size) <= 20


@needs_samples
@pytest.mark.parametrize("side", [24, 768])
@pytest.mark.parametrize("folder", ["pngsuite", "exif"])
@pytest.mark.slow
def test_public_samples_look_as_imagemagick_shows_them(folder, side):
    if not shutil.which("convert"):
        unavailable("ImageMagick is not installed")
    distances = {}
    for sample in (SAMPLES / folder).glob("*.*g"):
        # ImageMagick leaves gamma alone, so the comparison is of the pixel formats.
        result = shown(sample.read_bytes().replace(b"gAMA", b"gaMA"), side)
        flatten = [
            "-auto-orient",
            "-set",
            "colorspace",
            "sRGB",
            "-background",
            "white",
            "-alpha",
            "remove",
        ]
        resize = [
            "-filter",
            "Lanczos",
            "-resize",
            f"{result.width}x{result.height}!",
            "-depth",
            "8",
        ]
        pixels = subprocess.check_output(["convert", sample, *flatten, *resize, "rgb:-"])
        reference = encoded(Image.frombytes("RGB", result.size, pixels), quality=90)
        distances[sample.name] = distance(result, Image.open(io.BytesIO(reference)))
    assert len(distances) >= 5
    assert {name: gap for name, gap in distances.items() if gap > 4} == {}
