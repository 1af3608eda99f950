"""Images with unusual colour or size metadata, each with how Chromium renders it."""

import struct
import zlib

import imagecodecs
from PIL import Image, ImageCms

from support.galleries import encoded

SIZE = (48, 64)
GREY, RED, WHITE = (128, 128, 128), (220, 40, 40), (255, 255, 255)
P3 = (31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
SRGB = (31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)


def chunk(kind, body=b"", crc=None):
    crc = zlib.crc32(kind + body) if crc is None else crc
    return len(body).to_bytes(4) + kind + body + crc.to_bytes(4)


def png(samples, *chunks, depth=8, after=b"", size=SIZE, palette=False):
    """Every pixel has these samples."""
    kind = 3 if palette else {1: 0, 2: 4, 3: 2, 4: 6}[len(samples)]
    bits = "".join(f"{sample:0{depth}b}" for sample in samples) * size[0]
    row, packer = b"\0" + int(bits, 2).to_bytes(len(bits) // 8), zlib.compressobj(1)
    pixels = b"".join(packer.compress(row) for _ in range(size[1])) + packer.flush()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, kind, 0, 0, 0))
    return b"".join(
        [b"\x89PNG\r\n\x1a\n", header, *chunks, chunk(b"IDAT", pixels), after, chunk(b"IEND")]
    )


def gamma(value):
    return chunk(b"gAMA", round(100_000 / value).to_bytes(4))


def points(values):
    return chunk(b"cHRM", struct.pack(">8I", *values))


def coded(primaries, transfer):
    return chunk(b"cICP", bytes([primaries, transfer, 0, 1]))


def key(*samples):
    return chunk(b"tRNS", struct.pack(f">{len(samples)}H", *samples))


def linear_profile():
    """sRGB's own profile, name and all, with a straight curve."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    curve = srgb.index(b"para\0\0\0\0\0\3")
    return srgb[: curve + 8] + struct.pack(">HHI", 0, 0, 1 << 16) + srgb[curve + 16 :]


def flat(colour, format, **options):
    return encoded(Image.new("RGB", SIZE, colour), format, **options)


def avif(colour, primaries=1, transfer=13):
    data = flat(colour, "AVIF", quality=100)
    at = data.index(b"nclx") + 4
    return data[:at] + struct.pack(">HH", primaries, transfer) + data[at + 4 :]


def cropped_avif(down):
    """Square, and `down` pixels from the middle."""
    data = bytearray(flat(RED, "AVIF", quality=100))
    clap = struct.pack(">I4s4IiIiI", 40, b"clap", SIZE[0], 1, SIZE[0], 1, 0, 1, down, 1)

    def grow(at, by, size=4):
        data[at : at + size] = (int.from_bytes(data[at : at + size]) + by).to_bytes(size)

    links = data.index(b"ipma") - 4
    count = data[links + 18]
    for box, by in {b"meta": 41, b"iprp": 41, b"ipco": 40, b"ipma": 1}.items():
        grow(data.index(box) - 4, by)
    grow(data.index(b"iloc") + 18, 41)
    grow(links + 18, 1, size=1)
    data.insert(links + 19 + count, 0x80 | count + 1)
    return bytes(data[:links] + clap + data[links:])


def bmp(colour, kind, profile=b""):
    pixels = bytes(colour[::-1]) * SIZE[0] * SIZE[1]
    header = struct.pack("<IiiHHII", 124, *SIZE, 1, 24, 0, len(pixels)) + bytes(32) + kind
    header += bytes(48) + struct.pack("<4I", 4, 124 + len(pixels), len(profile), 0)
    size = 138 + len(pixels) + len(profile)
    return b"BM" + struct.pack("<III", size, 0, 138) + header + pixels + profile


def jpeg_with(marker, body):
    plain = flat(RED, "JPEG", quality=95)
    return plain[:2] + bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body + plain[2:]


def small_gif_on_a_large_screen():
    data = encoded(Image.new("RGB", (8, 8), RED), "GIF")
    return data[:6] + struct.pack("<HH", *SIZE) + data[10:]


LINEAR = linear_profile()
PROFILE = chunk(b"iCCP", b"name\0\0" + zlib.compress(LINEAR))
BULK = b"name\0\0" + zlib.compress(bytes(3 << 20))
PALETTE = chunk(b"PLTE", bytes([*RED, *GREY]))

# The file, and the colour at its middle.
COLOURS = {
    **{
        f"a profile named sRGB, {format}": (flat(GREY, format, icc_profile=LINEAR), (188,) * 3)
        for format in ("PNG", "JPEG", "WEBP", "AVIF")
    },
    "a profile, BMP": (bmp(GREY, b"DEBM", profile=LINEAR), (188,) * 3),
    "a grey profile": (
        png(
            [128],
            chunk(b"iCCP", b"n\0\0" + zlib.compress(imagecodecs.cms_profile("gray", gamma=1.0))),
        ),
        (188,) * 3,
    ),
    "gamma": (png(GREY, gamma(1.8)), (146,) * 3),
    "gamma, grey": (png([128], gamma(1.8)), (146,) * 3),
    "gamma, 16-bit grey": (png([0x8080], gamma(1), depth=16), (188,) * 3),
    "gamma, palette": (png([1], gamma(1.8), PALETTE, palette=True), (146,) * 3),
    "gamma, alpha": (png([*GREY, 255], gamma(1.8)), (146,) * 3),
    "gamma as sRGB has it": (png(GREY, gamma(2.2), points(SRGB)), GREY),
    "gamma of zero": (png(GREY, chunk(b"gAMA", bytes(4))), GREY),
    "gamma under an sRGB chunk": (png(GREY, gamma(1), chunk(b"sRGB", b"\0")), GREY),
    "gamma under a profile": (png(GREY, gamma(1.8), PROFILE), (188,) * 3),
    "primaries": (png(RED, gamma(2.2), points(P3)), (241, 0, 10)),
    "primaries without gamma": (png(RED, points(P3)), RED),
    "code points, P3": (png(RED, coded(12, 13)), (240, 0, 21)),
    "code points, 2020": (png((160, 110, 90), coded(9, 13)), (185, 101, 86)),
    "code points, linear": (png(GREY, coded(1, 8)), (188,) * 3),
    "code points, 709": (png(GREY, coded(1, 1)), (121,) * 3),
    "code points over a profile": (png(GREY, PROFILE, coded(1, 13)), GREY),
    "code points, AVIF P3": (avif(RED, primaries=12), (240, 0, 21)),
    "code points, AVIF linear": (avif(GREY, transfer=8), (188,) * 3),
    "code points, AVIF 709": (avif(GREY, transfer=1), GREY),
    "no profile, BMP": (bmp(GREY, bytes(4)), GREY),
    "a profile with a bad checksum": (png(GREY, PROFILE[:-4] + bytes(4)), GREY),
    "a profile that is no zlib": (png(GREY, chunk(b"iCCP", b"name\0\1junk")), GREY),
    "text with a bad checksum": (png(RED, chunk(b"tEXt", b"a\0b", crc=0)), RED),
    "bulky text": (png(RED, chunk(b"zTXt", BULK)), RED),
    "bulky text after the pixels": (png(RED, after=chunk(b"zTXt", BULK)), RED),
    "a bulky profile": (png(RED, chunk(b"iCCP", BULK)), RED),
    "a short chunk": (png(RED, chunk(b"pHYs", b"x")), RED),
    "a short JFIF segment": (jpeg_with(0xE0, b"JFIF\0"), RED),
    "a short Adobe segment": (jpeg_with(0xEE, b"Adobe"), RED),
    "a short profile segment": (jpeg_with(0xE2, b"ICC_PROFILE\0"), RED),
    "a GIF's screen": (small_gif_on_a_large_screen(), WHITE),
    **{f"a key, {n}-bit grey": (png([1], key(1), depth=n), WHITE) for n in (2, 4, 8, 16)},
    "a key, 1-bit grey": (png([0], key(0), depth=1), WHITE),
    "another key, 2-bit grey": (png([1], key(2), depth=2), (85,) * 3),
    "a key, colour": (png(RED, key(*RED)), WHITE),
    "a key, 16-bit colour": (png([0x1234] * 3, key(*[0x1234] * 3), depth=16), WHITE),
    "a near key, 16-bit colour": (png([0x1212] * 3, key(*[0x1213] * 3), depth=16), (18,) * 3),
    "a low key, 16-bit colour": (png([0x1200] * 3, key(*[0x12] * 3), depth=16), (18,) * 3),
    **{
        f"a palette's alpha, {n}-bit": (
            png([1], PALETTE, chunk(b"tRNS", b"\xff\x80"), depth=n, palette=True),
            (191,) * 3,
        )
        for n in (1, 2, 4, 8)
    },
    "alpha, 16-bit grey": (png([0, 0x8080], depth=16), (127,) * 3),
    "alpha, 16-bit colour": (png([0xFFFF, 0, 0, 0x8080], depth=16), (255, 127, 127)),
    "alpha, AVIF": (encoded(Image.new("RGBA", SIZE, (0, 0, 0, 128)), "AVIF"), (127,) * 3),
}
# The file, and the size at which it is shown.
SIZES = {
    "a crop from the corner": (cropped_avif(-8), (48, 48)),
    "a crop from the middle": (cropped_avif(0), SIZE),
}
