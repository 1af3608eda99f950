"""Searching the library, its covers, and the series screen."""

import unicodedata
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from h2hdb_ingest.index.database import delete_index
from h2hdb_ingest.model import Tag
from h2hdb_ingest.policy.search import Query, folded_lines, tag_query
from h2hdb_ingest.policy.titles import split_credits
from support import let_files_age
from support.downloaders import info_json, info_txt, pages, write
from support.galleries import page
from support.peers import RELEASES, released_python
from support.web import TOKEN, Web, chromium, text_of

BOATS = "(Spring Fair 12) [Mill Works (Aoi Kanda)] Paper Boats"


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Crème", decomposed("Crème")),
        ("パンダ", decomposed("パンダ")),
        ("パンダ", "ﾊﾟﾝﾀﾞ"),
        ("바다", decomposed("바다")),
        ("cafe", "CAFÉ"),
        ("第\uff11巻", "第1巻"),
        ("STRASSE", "Straße"),
        ("lodz oeuvre", "Łódź Œuvre"),
        ("istanbul", "İstanbul"),
        *(("Don't Go", f"Don{mark}t Go") for mark in "\u2019\u2018\u02bc\xb4`\uff07"),
        *(('The "Best" Day', f"The {a}Best{b} Day") for a, b in ["“”", "„“", "«»", "「」", "''"]),
        ('"The Best Day"', "The  Best\u3000Day"),
        ('12" Single', "12\u2033 Single"),
        ("Sea - Sky", "Sea \u2013 Sky"),
    ],
)
def test_spellings_find_each_other(one, other):
    assert Query(one).matches(1, folded_lines([other]), "")
    assert Query(other).matches(1, folded_lines([one]), "")


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        *((text, False) for text in ("ハンタ", "ハ", "바", "мои", "“day best”", '"ever パンダ"')),
        *((text, False) for text in ('"male:tall"', 'artist:"harbour"')),
        *((text, True) for text in ("day best", "«best day»", '"best', "artist:harb", "мой")),
        ("day - best", True),
        *((text, True) for text in ('artist:"harbour studio"', '"re:tide"', '"tales: the"')),
    ],
)
def test_letters_stay_apart_and_quotes_mean_a_phrase(text, is_found):
    titles = folded_lines(['Tales: The "Best" Day Ever', decomposed("パンダ 밤 мой")])
    tags = folded_lines(["artist:harbour studio", "female:tall", "parody:re:tide two"])
    assert Query(text).matches(1, titles, tags) == is_found


def test_a_tag_with_any_character_is_found_by_its_query():
    for mark in map(chr, [*range(0x3100), *range(0xFE00, 0x10000)]):
        tag = Tag(f"a{mark}", f"{mark}b {mark} c{mark}")
        assert Query(tag_query(tag)).matches(1, "", folded_lines([":".join(tag)])), tag


def test_credits_are_split_from_the_name():
    assert split_credits(f"{BOATS} [French]") == (BOATS[:-12], "Paper Boats [French]")
    assert split_credits("【工房】\u3000紙の舟") == ("【工房】", "紙の舟")
    assert split_credits("[Only] [Notes]") == ("", "[Only] [Notes]")


@pytest.fixture
def web(library):
    library.configure("paths", local_books=True)
    for gid, part in {11: " Vol. 10", 12: "", 13: " Vol. 2", 14: " Vol. 2 [French]"}.items():
        library.add(f"Boats [{gid}]", title=BOATS + part, tags="other:sea")
    library.add("Quoted [1]", title='The "Best" Café', tags='other:say "hi" & 100%\\, other:sea')
    info = info_json(21, title="Panda", title_jpn="パンダ")
    write(library.downloads / "Panda", {**pages("a", "b"), "info.json": info})
    for chapter in (10, 9):
        files = {f"{n}.jpg": page(f"{chapter} {n}") for n in (1, 2)}
        write(library.downloads / "Salt Road" / f"Chapter {chapter}", files)
    library.sync()
    return Web(library)


def names(screen):
    return screen.xpath("//span[@class='name']/text()")


def gids(screen):
    return [int(gid) for gid in screen.xpath(".//input[@name='gid']/@value")]


def marked(screen, badge):
    return [
        gid for cover in screen.xpath("//li[span = $badge]", badge=badge) for gid in gids(cover)
    ]


@pytest.mark.slow
def test_galleries_and_series_are_found_as_edited_and_after_a_rebuild(web):
    library = web.library
    assert gids(web.page("/library", q="1"))[:2] == [1, 2**31]
    for link in web.page("/gallery", path="Quoted [1]").xpath("//ul[@class='tags']//@href"):
        assert 1 in gids(web.page(link))

    filtered = web.page("/library", q="boats", state="hidden")
    assert "hides 4 matching galleries" in text_of(filtered)
    found = web.page(filtered.xpath("//a[. = 'Show all matches']/@href")[0])
    french, series, *_ = found.xpath("//a[starts-with(@href, '/series')]/@href")
    assert (gids(web.page(french)), gids(web.page(series))) == ([14], [12, 13, 11])

    local = web.page("/library", state="local")
    assert "2147" not in text_of(local)
    assert marked(local, "local") == gids(local)
    assert sorted(names(local)) == ["Salt Road Chapter 10", "Salt Road Chapter 9"]

    program = web.stranger(headers={"Authorization": f"Bearer {TOKEN}"})
    assert [program.get(url).status_code for url in (series, "/edit?gid=12")] == [200, 200]

    library.call("override", "edit", 1, "--series", "Paper Boats (Mill Works)", "--number", "2.5")
    library.call("override", "edit", 11, "--series", "Été", "--remove-tag", "other:sea")
    library.call("override", "rename-tag", "other:sea", "other:océan")
    for pending in ([1, 11, 12, 13, 14], []):
        assert sorted(marked(web.page("/library"), "Pending")) == pending
        assert gids(web.page(series)) == [12, 13, 1]
        assert gids(web.page("/library", q="ete")) == [11]
        assert gids(web.page("/library", q="other:ocean")) == [14, 13, 12, 1]
        assert gids(web.page("/library", q="ﾊﾟﾝﾀﾞ")) == [21]
        assert names(web.page("/series", name="salt road"))[0] == "Salt Road Chapter 9"
        delete_index(library.config.index_path)
        library.sync()


@pytest.mark.slow
def test_a_superseded_version_is_marked_and_can_be_filtered(library):
    library.configure("deduplication", prefer_complete=True)
    library.add("Draft [1]", "ab")
    library.add("Final [2]", "abc")
    library.sync()
    web = Web(library)
    assert marked(web.page("/library"), "superseded") == [1]
    assert gids(web.page("/library", state="superseded")) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_release_s_index_is_searchable_with_no_file_hashed_and_no_book_built(library, release):
    library.add("Dessert [1]", title=decomposed("Crème Vol. 2"), tags="other:ｶﾀｶﾅ")
    if has_original_titles := release != "1.0.0":
        library.configure("paths", other_formats=True)
        info = info_json(2, title="Panda", title_jpn="パンダ")
        write(library.downloads / "A", {**pages("a", "b"), "info.json": info})
        info = info_txt(3, title="Panda Again\n又パンダ")
        write(library.downloads / "B", {**pages("c", "d"), "info.txt": info})
    let_files_age()
    assert library.cli("--once", python=released_python(release)).returncode == 0
    web = Web(library)
    assert gids(web.page("/library", q="CREME カタカナ")) == [1]

    summary = library.sync()
    assert (summary.files_hashed, summary.books_built, summary.komga_changes) == (0, 0, 0)
    assert gids(web.page("/series", name="Crème")) == [1]
    assert gids(web.page("/library", q="パンダ")) == [3, 2] * has_original_titles


@pytest.mark.slow
@pytest.mark.parametrize("has_script", [True, False])
def test_on_a_phone_a_series_is_found_and_its_parts_are_selected(web, has_script):
    web.library.call("override", "hide", 13)
    with chromium() as browser:
        viewport = {"width": 320, "height": 700}
        tab = browser.new_page(base_url=web.url, viewport=viewport, java_script_enabled=has_script)
        complaints = []
        tab.goto("/library")
        tab.locator("#token").fill(TOKEN)
        tab.keyboard.press("Enter")
        tab.get_by_role("searchbox").fill("“PAPER boats”")
        tab.on("console", lambda message: complaints.append(message.text))
        tab.get_by_role("button", name="Search").click()
        expect(tab.get_by_role("checkbox")).to_have_count(4)
        assert tab.evaluate("document.documentElement.scrollWidth") == 320
        tab.get_by_role("link", name="Series: Paper Boats").last.click()
        expect(tab.locator(".number")).to_have_text(["No. 1", "Vol. 2", "Vol. 10"])
        assert tab.evaluate("document.documentElement.scrollWidth") == 320
        tab.get_by_role("link", name="Select all").click()
        expect(tab.get_by_role("link", name="Select none")).to_be_visible()
        tab.get_by_role("checkbox", name="Vol. 2").uncheck()
        assert complaints == []
        if has_script:
            expect(tab.get_by_text("Pending")).to_have_count(1)
            assert web.library.cli("--once").returncode == 0
            expect(tab.get_by_text("Pending")).to_have_count(0)
        with tab.expect_navigation():
            tab.get_by_role("button", name="Edit selected").click()
        assert parse_qs(urlsplit(tab.url).query) == {
            "gid": ["12 11"],
            "back": ["/series?name=Paper+Boats+%28Mill+Works%29"],
        }
