"""A small library that fills every web screen, with pages fit for screenshots."""

import colorsys
import random

from PIL import Image, ImageDraw

from support.galleries import encoded

TITLES = (
    *("Harbour Sketches", "Mountain Diary", "Garden Notes", "The Night Ferry", "Salt and Pine"),
    *("Winter Orchard", "Paper Lanterns", "A Week of Rain", "Dunes", "The Long Valley"),
)


def landscape(label, caption, width=500):
    rng, size = random.Random(label), (500, 700)
    hue = random.Random(label.split("/")[0]).random() + rng.uniform(-0.06, 0.06)

    def colour(light):
        return tuple(round(255 * c) for c in colorsys.hls_to_rgb(hue % 1, light, 0.38))

    pen = ImageDraw.Draw(image := Image.new("RGB", size, colour(0.86)))
    pen.circle((rng.uniform(90, 410), rng.uniform(170, 300)), rng.uniform(40, 80), "ivory")
    for ridge in range(4):
        peaks = [(x, 300 + 95 * ridge + rng.uniform(-90, 70)) for x in range(0, 501, 100)]
        pen.polygon([*peaks, size, (0, 700)], colour(0.68 - 0.15 * ridge))
    pen.text((250, 80), caption, colour(0.2), anchor="mm", font_size=44)
    return encoded(image.resize((width, width * 7 // 5)), quality=88)


def notice(text, colour):
    pen = ImageDraw.Draw(image := Image.new("RGB", (500, 700), colour))
    pen.text((250, 350), text, "white", anchor="mm", align="center", font_size=64)
    return encoded(image)


def fill(library):
    """1001 to 1010 are books, 2001 a duplicate, 2003 and 2004 look-alikes, and 3001 broken."""

    def add(title, gid, like=None, width=500, more=(), tags="", **info):
        like = like or title
        pages = {
            f"{n}.jpg": landscape(f"{like}/{n}", like if n == 1 else "", width) for n in range(1, 6)
        }
        tags = f"language:english, artist:{like.split()[-1].lower()} studio, other:landscape{tags}"
        return library.add(f"{title} [{gid}]", pages | dict(more), title=title, tags=tags, **info)

    advert, credits = (
        notice("VISIT\nOUR SITE", "indianred"),
        notice("Thanks for\nreading", "slategray"),
    )
    for gid, title in enumerate(TITLES, start=1001):
        more = {"y.jpg": credits} if gid <= 1003 else {}
        add(title, gid, more=more | ({"z.jpg": advert} if gid <= 1008 else {}))
    add("Garden", 2001, like="Garden Notes", tags=", other:already uploaded")
    add("Dunes (small)", 2003, like="Dunes", width=300)
    add("Salt", 2004, like="Salt and Pine", width=400, tags=", other:resampled")
    resample = add("Long Valley", 1010, like="The Long Valley", width=250)
    (resample / "6.jpg").write_bytes(notice("Resampled", "teal"))
    (library.downloads / "Winter Orchard [1006]" / "6.jpg").write_bytes(b"no image")
    (add("Cut Short", 3001) / "galleryinfo.txt").write_text("")
    (library.downloads / "Holiday scans").mkdir()
    (library.downloads / "Holiday scans" / "1.jpg").write_bytes(advert)
    return library
