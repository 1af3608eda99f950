"""Books that look alike, and books that only share a cover."""

import random
import sqlite3
import zipfile
from contextlib import closing
from itertools import permutations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from h2hdb_ingest.imaging.similarity import compare
from h2hdb_ingest.lookalikes.books import fingerprint_of
from h2hdb_ingest.lookalikes.search import candidate_pairs
from h2hdb_ingest.workers.memory import PageBudget
from support import SAMPLES, needs_samples
from support.checker import signatures
from support.downloaders import zipped
from support.galleries import encoded
from support.pages import FRAMINGS, SIZE, art


def nearly_blank(text):
    image = Image.new("RGB", SIZE, "white")
    ImageDraw.Draw(image).text((300, 420), text, "black", anchor="mm", font_size=20)
    return image


def work(name, count=4):
    return [art(f"{name} {number}") for number in range(count)]


def files(images, width=600, format="JPEG", **options):
    """Without a width, each page keeps its size."""
    if width:
        images = [i.resize((width, round(width * i.height / i.width))) for i in images]
    return {f"{n}.img.{format}": encoded(i, format, **options) for n, i in enumerate(images)}


def add(library, gid, images, *size_and_format, info=None, **options):
    library.add(f"Book [{gid}]", files(images, *size_and_format, **options), **(info or {}))


def outcome(one, other):
    [data] = files([one], None, quality=90).values()
    [other_data] = files([other], 560, quality=70).values()
    [result] = {compare(*pair, lambda _: None)[0] for pair in permutations((data, other_data))}
    return result


def found(library):
    return {(pair["relation"], pair["keep"], pair["other"]) for pair in library.answer("similar")}


@pytest.mark.slow
def test_each_relation_is_detected_and_nothing_else_makes_a_pair(library):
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
        ("same", 12, 13),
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


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_any_damage_to_a_book_gives_its_own_fingerprint_or_none(tmp_path, method):
    pages = {"0001.jpg": encoded(art("page").resize((60, 80)), "JPEG")}
    (book := tmp_path / "book.cbz").write_bytes(data := zipped(pages, compression=method))
    with PageBudget.open(None, 1) as budget:
        sound = fingerprint_of(book, budget)
        assert sound.hashes
        for at in (*range(60), *range(len(data) - 80, len(data))):
            book.write_bytes(data[:at] + bytes([data[at] ^ 0x86]) + data[at + 1 :])
            assert fingerprint_of(book, budget) in (sound, None)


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
    add(library, 5, [ImageOps.crop(page, 41) for page in episode("episode-06-en")], 700)
    add(library, 6, [ImageOps.crop(page, 41) for page in episode("episode-06-fr")], 600)
    library.sync()
    pairs = found(library)
    copies = {(keep, other) for relation, keep, other in pairs if relation != "variant"}
    assert (copies, len(pairs)) == ({(1, 2), (1, 5), (5, 2), (3, 6)}, 10)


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


@pytest.mark.parametrize("framing", FRAMINGS)
def test_other_edges_leave_a_page_the_same_and_hide_no_lettering(framing):
    pages = art(1), art(1, "Bonjour à tous"), art(2)
    outcomes = [outcome(pages[0], FRAMINGS[framing](page, random.Random(0))) for page in pages]
    assert outcomes == ["same", "variant", "other"]


def test_a_margin_may_lose_its_page_number_but_not_its_words():
    def captioned(text, size=18, turned=False):
        page = ImageOps.expand(art(1), 90, "white")
        ImageDraw.Draw(page).text((390, 985), text, "black", anchor="mm", font_size=size)
        return page.rotate(90, expand=True) if turned else page

    assert outcome(art(1), captioned("17")) == "same"
    assert outcome(art(1), captioned("Bonjour à tous")) == "variant"
    assert outcome(art(1), captioned("Bonjour", 80)) == "variant"
    assert (
        outcome(art(1).rotate(90, expand=True), captioned("Bonjour à tous", 18, True)) == "variant"
    )
    assert outcome(captioned(""), ImageOps.crop(captioned("Salut", 24), 4)) == "variant"


@pytest.mark.slow
def test_a_copy_with_other_edges_is_found_and_the_original_is_kept(library):
    rng, expected = random.Random(0), set()
    for gid, (name, reframe) in enumerate(FRAMINGS.items(), 1):
        pages = [*work(name), nearly_blank(""), nearly_blank("The end")]
        add(library, gid, pages, quality=80)
        add(library, gid + 100, [reframe(page, rng) for page in pages], None, quality=95)
        expected.add(("same", gid, gid + 100))
    library.sync()
    assert found(library) == expected


@pytest.mark.slow
def test_books_in_different_languages_are_never_copies(library):
    english = {"tags": "language:english, language:translated"}
    cases = [
        (english, {"tags": "artist:someone"}, True),
        (english, {"tags": "language:french, language:translated"}, True),
        ({"tags": "language:translated"}, {"tags": ""}, True),
        ({"tags": "", "title": "Harbour [Chinese]"}, {"tags": ""}, True),
        (english, {"tags": "language:English"}, False),
        ({"tags": "language:japanese"}, {"tags": "language:speechless"}, False),
        ({"tags": ""}, {"tags": ""}, False),
    ]
    expected = {}
    for gid, (one, other, differ) in enumerate(cases, 1):
        add(library, gid, work(gid, 3 + gid % 2 * 2), info=one)
        add(library, gid + 100, work(gid, 3), 400, info=other)
        expected[gid] = "variant" if differ else "contained" if gid % 2 else "same", differ
    library.sync()
    pairs = library.answer("similar")
    assert {pair["keep"]: (pair["relation"], pair["translation"]) for pair in pairs} == expected
    assert library.call("similar").stdout.count("in different languages") == 4

    for gid, language in ((102, "english"), (107, "french")):
        assert library.call("override", "edit", gid, "--language", language).returncode == 0
    assert {pair["keep"] for pair in library.answer("similar") if pair["translation"]} == {
        1,
        3,
        4,
        7,
    }


@pytest.mark.slow
def test_credits_do_not_make_a_copy_better_but_a_page_of_the_story_does(library):
    notice = Image.effect_noise(SIZE, 30).convert("RGB")
    ImageDraw.Draw(notice).text((300, 420), "SCANNED\nBY US", "white", anchor="mm", font_size=80)
    # The added page, its place, whether its book came first, and whether that book is kept.
    cases = [
        (notice, 4, True, False),
        (notice, 0, True, False),
        (notice, 1, False, False),
        (nearly_blank("Scanned by us"), 4, True, False),
        (art("credits"), 4, False, False),
        (art("last page"), 4, True, True),
        (art("middle page"), 2, False, True),
    ]
    expected = set()
    for gid, (page, place, is_earlier, is_kept) in enumerate(cases, 1):
        pages = work(gid)
        add(library, gid + 100, pages, quality=95 if is_kept else 70)
        pages.insert(place, page)
        uploaded = f"{2019 if is_earlier else 2021}-01-01 00:00"
        add(library, gid, pages, quality=70 if is_kept else 95, info={"uploaded": uploaded})
        expected.add(("same", gid, gid + 100) if is_kept else ("same", gid + 100, gid))
    library.sync()
    assert found(library) == expected


def test_the_fingerprints_of_an_earlier_release_are_taken_again(library):
    for gid, width in ((1, 600), (2, 300)):
        add(library, gid, work("a", 3), width)
    library.sync()
    with closing(sqlite3.connect(library.config.beside_index("fingerprints"))) as cache, cache:
        cache.execute("CREATE TABLE fingerprints_v1 (artifact, hashes, numbers, pages, coloured)")
        for gid in (1, 2):
            name = library.artifact(gid).name
            cache.execute("INSERT INTO fingerprints_v1 VALUES (?, x'', x'', 3, 0)", [name])
    assert found(library) == {("same", 1, 2)}


def test_a_local_book_that_states_no_language_is_judged_by_its_pages(library):
    library.configure("paths", local_books=True)
    add(library, 1, work("a", 3), info={"tags": "language:english, language:translated"})
    for name, width in (("Harbour", 400), ("Harbour [French]", 500)):
        (library.add(name, files(work("a", 3), width)) / "galleryinfo.txt").unlink()
    library.sync()
    pairs = library.answer("similar")
    translations = [[book["locator"] for book in p["books"]] for p in pairs if p["translation"]]
    assert (len(pairs), translations) == (3, [["Book [1]", "Harbour [French]"]])
