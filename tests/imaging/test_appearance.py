"""Colour, damage, cropping and transparency, as a browser shows them."""

import io

import pytest
from PIL import Image

from h2hdb_ingest.imaging.pages import convert_page
from h2hdb_ingest.model import Profile
from support import SAMPLES, needs_samples
from support.oddities import COLOURS, SIZES


def shown(data, side, earlier=None):
    converted = convert_page(data, Profile(side), earlier)
    assert converted.data and not converted.warning
    return Image.open(io.BytesIO(converted.data)).convert("RGB")


def middle(image):
    return image.getpixel((image.width // 2, image.height // 2))


@pytest.mark.parametrize("case", COLOURS)
def test_colours(case):
    data, colour = COLOURS[case]
    for side in (24, 768):
        assert middle(shown(data, side)) == pytest.approx(colour, abs=6)


@pytest.mark.parametrize("case", SIZES)
def test_sizes(case):
    data, (width, height) = SIZES[case]
    assert (shown(data, 768).size, shown(data, 24).size) == ((width, height), (24, height // 2))


@pytest.mark.parametrize("case", ["gamma", "a key, 2-bit grey", "a profile named sRGB, JPEG"])
def test_a_page_that_an_older_release_got_wrong_is_not_reused(case):
    data, colour = COLOURS[case]
    assert middle(shown(data, 24, earlier=b"wrong")) == pytest.approx(colour, abs=6)


@needs_samples
@pytest.mark.parametrize(
    ("name", "size", "colour"),
    [
        ("linear-srgb-profile.png", (768, 1024), (188, 188, 188)),
        ("png-gamma.png", (768, 1024), (146, 146, 146)),
        ("png-display-p3.png", (768, 1024), (240, 0, 21)),
        ("png-bad-profile-checksum.png", (768, 1024), None),
        ("avif-crop.avif", (768, 768), None),
    ],
)
def test_the_samples(name, size, colour):
    page = shown((SAMPLES / "pages" / name).read_bytes(), 768)
    assert (page.size, middle(page)) == (size, pytest.approx(colour or middle(page), abs=6))
