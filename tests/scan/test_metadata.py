"""Parsing other downloaders' metadata: clean, edited and malformed files."""

from contextlib import suppress
from datetime import UTC, datetime
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import NO_ID, UNKNOWN_UPLOAD
from h2hdb_ingest.scan.metadata import comicinfo, ehviewer, info_json, info_txt
from h2hdb_ingest.scan.metadata.common import GalleryContext
from support import downloaders

PAGE_TIME, POSTED = datetime(2025, 1, 1, tzinfo=UTC), datetime(2024, 5, 1, 12, tzinfo=UTC)
CONTEXT = GalleryContext("7-River Notes", 99, datetime(2026, 1, 1, tzinfo=UTC), PAGE_TIME)
CLEAN = {
    info_json: downloaders.info_json(7),
    info_txt: downloaders.info_txt(7),
    comicinfo: downloaders.comicinfo(7),
    ehviewer: downloaders.ehviewer(7),
}
EZE = downloaders.eze(7)
readers = pytest.mark.parametrize(
    ("reader", "clean"), [*CLEAN.items(), (info_json, EZE)], ids=[*(r.NAME for r in CLEAN), "eze"]
)
lines = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"]), min_size=1).map(str.strip)


def tags(header):
    return ", ".join(f"{name}:{value}" for name, value in header.tags)


@pytest.mark.parametrize(
    ("reader", "data", "uploaded", "downloaded", "count", "listed"),
    [
        (info_json, EZE, POSTED, PAGE_TIME, None, "artist:river studio, language:english"),
        (
            info_json,
            CLEAN[info_json],
            POSTED,
            PAGE_TIME,
            2,
            "artist:river studio, language:english",
        ),
        (
            info_txt,
            CLEAN[info_txt],
            POSTED,
            datetime(2024, 5, 2, 8, 30, tzinfo=UTC),
            2,
            "artist:river studio, artist:second, language:english",
        ),
        (
            comicinfo,
            CLEAN[comicinfo],
            UNKNOWN_UPLOAD,
            PAGE_TIME,
            None,
            "group:g, artist:a, artist:b, parody:p, character:c, other:x, other:y, "
            "language:japanese",
        ),
        (ehviewer, CLEAN[ehviewer], UNKNOWN_UPLOAD, PAGE_TIME, 2, ""),
    ],
)
def test_each_reader_parses_its_format(reader, data, uploaded, downloaded, count, listed):
    header, page_count, *_ = reader.read(data, CONTEXT)
    assert (header.gid, header.title, tags(header), page_count) == (7, "River Notes", listed, count)
    assert (header.uploaded, header.downloaded, "/g/7/" in header.url) == (
        uploaded,
        downloaded,
        True,
    )


@readers
@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\r\n", b"\n"),
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b" \t\r"),
        lambda data: b"\n\n" + data + b"\n\n",
    ],
)
def test_changes_made_by_an_editor_do_not_change_the_result(reader, clean, save):
    assert reader.read(save(clean), CONTEXT) == reader.read(clean, CONTEXT)


@pytest.mark.parametrize(
    ("json_tags", "listed"),
    [(["x"], "untagged:x"), ({"artist": ["a", "b"]}, "artist:a, artist:b"), (None, "")],
)
def test_gallery_dl_tags_may_be_a_list_a_mapping_or_null(json_tags, listed):
    data = downloaders.info_json(7, tags=json_tags, language=None)
    assert tags(info_json.read(data, CONTEXT).header) == listed


def test_no_break_spaces_do_not_hide_the_download_time():
    data = CLEAN[info_txt].replace(
        b"Downloaded at Thu May", "Downloaded\xa0at\xa0Thu\xa0May".encode()
    )
    assert info_txt.read(data, CONTEXT) == info_txt.read(CLEAN[info_txt], CONTEXT)


def test_a_binary_ehviewer_file_says_the_same_as_a_text_one():
    binary = downloaders.binary_ehviewer(7)
    as_text = ehviewer.read(CLEAN[ehviewer], CONTEXT)
    assert ehviewer.read(binary, CONTEXT) == as_text._replace(is_fallback=True)


@given(st.integers(1, 70), st.integers(0, 12), st.binary(max_size=12))
def test_any_damage_to_a_binary_ehviewer_file_gives_a_header_or_a_cause(at, length, noise):
    clean = downloaders.binary_ehviewer(7)
    with suppress(GalleryError):
        assert "/g/" in ehviewer.read(clean[:at] + noise + clean[at + length :], CONTEXT).header.url


def test_short_namespaces_become_full_ones():
    data = downloaders.comicinfo(7, more="<Tags>f:hat, m:coat, x:group, fx:a, f</Tags>")
    expected = "female:hat, male:coat, mixed:group, fx:a, untagged:f"
    assert expected in tags(header := comicinfo.read(data, CONTEXT).header)
    assert header.elements["Tags"] == expected.replace("untagged:", "")


@pytest.mark.parametrize("end", ["/?p=1", "?nw=session", "/?hc=1#comments", "/#comments"])
def test_the_url_in_info_txt_may_have_a_query(end):
    data = CLEAN[info_txt].replace(b"3d4e/", f"3d4e{end}".encode())
    header = info_txt.read(data, CONTEXT).header
    assert (header.gid, header.url.rstrip("/")) == (7, "https://e-hentai.org/g/7/0a1b2c3d4e")


@pytest.mark.parametrize(
    ("comment", "text"),
    [
        ('See <a href="https://example.invalid/?a=1&amp;b">my page</a>.', "See my page."),
        ("<strong>One</strong><br>two<BR />three<img src='x.png'>", "One\ntwo\nthree"),
        ("Salt &amp; pepper &lt;b&gt; &#39;", "Salt & pepper <b> '"),
        *((text, text) for text in ("I <3 a < b > c", "<Untitled> <a few words>", "?a&copy=1")),
    ],
)
def test_html_in_a_comment_becomes_text(comment, text):
    assert info_txt.read(downloaders.info_txt(7, comment=comment), CONTEXT).header.comment == text


def test_page_names_come_from_the_list_and_not_from_the_comment():
    data = downloaders.info_txt(7, comment="Image 3: sketch", images=["b: 2.jpg", "a.png"])
    assert info_txt.read(data, CONTEXT).page_names == ("b: 2.jpg", "a.png")


def test_translated_labels_and_the_first_ehviewer_format_are_read():
    text = (
        CLEAN[info_txt]
        .decode()
        .replace("Posted:", "发布于：")
        .replace("Length: 2 pages", "页数: 2 页")
    )
    header, count, *_ = info_txt.read(text.encode(), CONTEXT)
    assert (header.uploaded, count) == (POSTED, 2)
    old = CLEAN[ehviewer].removeprefix(b"VERSION2\n")
    assert ehviewer.read(old, CONTEXT) == ehviewer.read(CLEAN[ehviewer], CONTEXT)


@pytest.mark.parametrize(
    ("reader", "data"),
    [
        (info_json, downloaders.info_json(7, category="othersite")),
        (info_json, b"[7]"),
        (info_json, downloaders.eze(7, site="othersite")),
        (info_json, downloaders.eze(7, source=None)),
        (info_txt, "Notes, in Latin-1: é".encode("latin-1")),
        (info_txt, CLEAN[info_txt].replace(b"e-hentai.org/g", b"example.invalid/g")),
        (info_txt, b"A\nB\nC\nSee also\nhttps://e-hentai.org/g/7/0a1b2c3d4e/\n"),
        (comicinfo, CLEAN[comicinfo].replace(b"exhentai.org", b"exhentai.org.invalid")),
        (comicinfo, b"<ComicInfo><Number>7</Number></ComicInfo>"),
    ],
)
def test_no_gid_is_taken_from_another_site_or_from_the_name(reader, data):
    metadata = reader.read(data, CONTEXT)
    assert metadata is None or metadata.header.gid == NO_ID


@pytest.mark.parametrize(
    ("reader", "data", "cause"),
    [
        (info_json, CLEAN[info_json][:-9], "not sound JSON"),
        (info_json, b"[" * 100_000 + b"]" * 100_000, "recursion limit"),
        (info_json, downloaders.info_json(-1), "gid"),
        (info_json, downloaders.info_json(7, date="01/02/2024 10:00"), "ambiguous"),
        (info_txt, CLEAN[info_txt].decode().encode("utf-16"), "not UTF-8"),
        (info_txt, CLEAN[info_txt][:70], "ends before"),
        (comicinfo, CLEAN[comicinfo][:-9], "not sound XML"),
        (comicinfo, b"<a>" * 100_000, "nested more than"),
        (comicinfo, b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "DOCTYPE"),
        (ehviewer, CLEAN[ehviewer][:30], "ends before"),
        (ehviewer, b"1 2 3 4 5 6 7 8", "not where they belong"),
        (ehviewer, downloaders.binary_ehviewer(7)[:-9], "not sound CBOR"),
        (ehviewer, b"\xa1\0" * 100_000, "not sound CBOR"),
        (ehviewer, downloaders.binary_ehviewer(10**5000), "lacks a valid gid"),
        (info_json, downloaders.eze("x"), "gid"),
        (info_json, downloaders.eze(7, upload_date=[2024, 13, 32, 0, 0, 0]), "not a valid date"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_is_refused_with_its_cause(reader, data, cause):
    with pytest.raises(GalleryError, match=cause):
        reader.read(data, CONTEXT)


@given(lines.filter(bool), st.integers(1, 2**40))
def test_titles_are_free_text(title, gid):
    for reader, data in {
        info_json: downloaders.info_json(gid, title=title),
        info_txt: downloaders.info_txt(
            gid, title=title.lstrip("\ufeff") or "x", comment="Length: 9 pages"
        ),
        comicinfo: downloaders.comicinfo(gid, escape(title)),
    }.items():
        header, count, *_ = reader.read(data, CONTEXT)
        assert (header.gid, count in (2, None)) == (gid, True)
        assert header.title == title or "\ufeff" in title


@readers
@given(st.floats(0, 1), st.integers(0, 12), st.binary(max_size=12) | lines.map(str.encode))
def test_any_damage_gives_a_header_or_a_gallery_error(reader, clean, fraction, length, noise):
    at = round(fraction * len(clean))
    with suppress(GalleryError):
        if metadata := reader.read(clean[:at] + noise + clean[at + length :], CONTEXT):
            assert (
                metadata.header.title.encode() is not None
                and metadata.header.uploaded.tzinfo is UTC
            )
