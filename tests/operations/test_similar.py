"""Books that look alike, and books that only share a cover."""

import random

import numpy as np
import pytest
from PIL import Image, ImageDraw

from h2hdb_ingest.lookalikes.search import candidate_pairs
from support import SAMPLES, needs_samples
from support.checker import signatures
from support.galleries import encoded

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


def nearly_blank(text):
    image = Image.new("RGB", SIZE, "white")
    ImageDraw.Draw(image).text((300, 420), text, "black", anchor="mm", font_size=20)
    return image


def add(library, gid, images, width=600, format="JPEG", **options):
    size = (width, round(width * images[0].height / images[0].width))
    files = {
        f"{n}.img.{format}": encoded(i.resize(size), format, **options)
        for n, i in enumerate(images)
    }
    library.add(f"Book [{gid}]", files)


def found(library):
    return {(pair["relation"], pair["keep"], pair["other"]) for pair in library.answer("similar")}


def test_each_relation_is_detected_and_nothing_else_makes_a_pair(library):
    def work(name, count=4, **options):
        return [art(f"{name} {number}", **options) for number in range(count)]

    add(library, 1, work("a"), quality=95)
    add(library, 2, [*work("a"), art("credits")], 400, "WEBP", quality=60)
    add(library, 3, work("b"))
    add(library, 4, work("b", 6), 500)
    add(library, 5, work("c"))
    add(library, 6, [art("c 0", "Bonjour à tous"), *work("c")[1:]], 500)
    add(library, 7, [image.convert("L") for image in work("d")])
    add(library, 8, work("d"), 500)
    for gid in (9, 10):
        blanks = [nearly_blank(""), nearly_blank("The end"), nearly_blank(str(gid))]
        add(library, gid, [art("cover"), *blanks, art(gid), art("advert")], quality=80 + gid)
    add(library, 11, [art("cover"), art("advert")])
    add(library, 12, work("e"))
    add(library, 13, [*work("e"), art("small").resize((150, 212)).resize(SIZE)])
    library.sync()
    before = signatures(library.komga), library.revision
    assert found(library) == {
        ("same", 1, 2),
        ("contained", 4, 3),
        ("variant", 5, 6),
        ("same", 8, 7),
        ("same", 13, 12),
    }
    assert (signatures(library.komga), library.revision) == before

    assert library.call("override", "distinct", 2, 1).returncode == 0
    cache = library.config.beside_index("fingerprints")
    taken, words = cache.read_bytes(), library.call("similar").stdout
    assert ("Found 4 pairs" in words, "keep  Book [4]" in words, cache.read_bytes()) == (
        True,
        True,
        taken,
    )


def test_a_lost_book_is_named_and_an_empty_search_is_no_error(library):
    library.add_many(2)
    library.sync()
    library.artifact(1).write_bytes(b"lost")
    done = library.call("similar", "--json")
    assert (done.returncode, done.stdout.strip(), "run verify" in done.stderr) == (0, "[]", True)


@needs_samples
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.slow
def test_a_real_translation_is_never_called_a_copy(library, mode):
    def episode(name):
        return [
            Image.open(path).convert(mode) for path in sorted((SAMPLES / "comics" / name).iterdir())
        ]

    add(library, 1, episode("episode-06-en"), 1000)
    add(library, 2, episode("episode-06-en"), 640, quality=60)
    add(library, 3, episode("episode-06-fr"), 800)
    add(library, 4, episode("episode-03-en"), 800)
    library.sync()
    assert found(library) == {("same", 1, 2), ("variant", 1, 3), ("variant", 3, 2)}


def test_the_search_finds_near_hashes_among_many_and_ignores_spam():
    rng, books = np.random.default_rng(0), 2000
    hashes = rng.integers(0, 2**64, (books, 12), np.uint64)
    flips = np.uint64(1) << rng.integers(0, 64, (3, 100, 12), np.uint64)
    hashes[100:200] = hashes[:100] ^ np.bitwise_xor.reduce(flips)
    hashes[:, :2] = [1, 2**63]
    pairs = set(candidate_pairs(hashes.ravel(), np.full(books, 12)))
    assert pairs == {(book, book + 100) for book in range(100)}


def test_a_copy_whose_sources_have_moved_is_not_taken_for_the_smaller(library):
    for gid, width in ((1, 600), (2, 300)):
        add(library, gid, [art(number) for number in range(4)], width)
    library.sync()
    (library.downloads / "Book [1]").rename(library.downloads / "Renamed [1]")
    assert found(library) == {("same", 1, 2)}
