"""Synthetic art, and the ways in which a copy changes a page's edges."""

import random

from PIL import Image, ImageDraw, ImageOps

SIZE = (600, 850)


def art(label, caption="Good morning"):
    rng = random.Random(label)
    image = Image.frombytes("RGB", (5, 7), rng.randbytes(105)).resize(
        SIZE, Image.Resampling.BICUBIC
    )
    pen = ImageDraw.Draw(image)
    pen.ellipse((60, 60, 340, 180), "white", "black", 3)
    pen.text((200, 120), caption, "black", anchor="mm", font_size=30)
    return image


def cut(page, share):
    return ImageOps.crop(page, (round(page.width * share), round(page.height * share)))


FRAMINGS = {
    "trimmed": lambda page, _: ImageOps.crop(page, 4),
    "trimmed on one side": lambda page, _: ImageOps.crop(page, (9, 0, 0, 0)),
    "trimmed unevenly": lambda page, rng: ImageOps.crop(page, tuple(rng.choices(range(13), k=4))),
    "cropped": lambda page, _: cut(page, 0.03),
    "white margins": lambda page, _: ImageOps.expand(page, 50, "white"),
    "black margins": lambda page, _: ImageOps.expand(page, 35, "black"),
    "black bars": lambda page, _: ImageOps.expand(page, (120, 0, 60, 0), "black"),
    "trimmed and padded": lambda page, _: ImageOps.expand(ImageOps.crop(page, 4), 30, "white"),
}
