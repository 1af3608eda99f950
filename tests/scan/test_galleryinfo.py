"""Parsing galleryinfo.txt: clean, edited and malformed files."""

from contextlib import suppress
from datetime import UTC, datetime

import h2h_galleryinfo_parser
import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.scan.metadata.galleryinfo import parse_galleryinfo
from support.galleries import FOOTER, galleryinfo, write_gallery

CLEAN = galleryinfo(title="Title: a [b] | c?", comment="First\n\nSecond")
lines = st.text(st.characters(exclude_categories=["Cs", "Cc"])).map(str.strip)


def parse(text):
    data = text if isinstance(text, bytes) else text.encode()
    return parse_galleryinfo(data, 1, datetime(2024, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    "info",
    [
        {},
        {"title": "見本: 第1巻", "tags": "artist:a b, other:x:y, bare, :odd"},
        {"title": "", "comment": "  indented\n\nTitle: not a key"},
    ],
)
def test_clean_files_match_the_reference_parser(tmp_path, info):
    theirs = h2h_galleryinfo_parser.parse_galleryinfo(write_gallery(tmp_path / "A [1]", **info))
    ours = parse(galleryinfo(**info))
    assert (ours.title, ours.uploader) == (theirs.title, theirs.upload_account)
    assert (ours.comment, list(ours.tags)) == (theirs.galleries_comments, list(theirs.tags))
    assert ours.uploaded == theirs.upload_time.replace(tzinfo=UTC)
    assert ours.downloaded == theirs.download_time.replace(tzinfo=UTC)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        pytest.param("\r" * 500_000 + CLEAN, id="a long run of CRs"),
        CLEAN.replace("\n", " \t\n"),
        "\n\n" + CLEAN + "\n\n",
        CLEAN.rstrip(),
        CLEAN.replace("Upload Time:", "UPLOAD  TIME :").replace("Tags:", "\ttags:"),
        "Rating: 4.5\n" + CLEAN,
        CLEAN.replace("03:04", "03:04:59"),
        CLEAN.replace("2020-01-02 03:04", "2020/1/2 3:04"),
        CLEAN.replace("2020-01-02 03:04", "2 Jan 2020 3:04 AM"),
        CLEAN.replace("2020-01-02 03:04", "2020-01-02T11:04:00+08:00"),
        CLEAN.replace("Uploader's", "Uploader’s"),
        CLEAN.replace(FOOTER, ""),
        CLEAN.replace(FOOTER, FOOTER.replace(" ", "\xa0")),
        CLEAN.replace(FOOTER, "Downloaded with Another Downloader"),
        CLEAN.replace(FOOTER, FOOTER[:20]),
    ],
)
def test_changes_made_by_an_editor_do_not_change_the_result(saved):
    assert parse(saved) == parse(CLEAN)


def test_the_comment_and_the_tags_may_be_absent():
    header = parse(galleryinfo(tags="").partition("Uploader's")[0])
    assert (header.tags, header.comment) == ((), "")


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (CLEAN.encode("utf-16"), "line 1: the text is not UTF-8"),
        (CLEAN[:90] + "\0" * 50, "line 4: it holds NUL bytes"),
        (CLEAN.replace("2021-05-06 07:08", "05/06/2021 07:08"), "line 4: .* ambiguous"),
        (CLEAN.replace("2021-05-06 07:08", "2021-05-06"), "line 4: .* incomplete"),
        (CLEAN.replace("2021-05-06", "2021-02-30"), "line 4: .* not a valid date"),
        (CLEAN.replace("07:08", "07:08 CST"), "line 4"),
        (CLEAN.replace("2021-05-06 07:08", "1" * 30 + "m"), "line 4: .* not a valid date"),
        ("Title: Another\n" + CLEAN, "line 2: 'Title:' contradicts line 1"),
    ],
)
def test_a_malformed_or_ambiguous_file_is_refused_with_a_line_number(broken, message):
    with pytest.raises(GalleryError, match=f"galleryinfo.txt, {message}"):
        parse(broken)


def test_any_truncation_within_the_header_is_detected():
    for length in range(CLEAN.index("\n\n") + 1):
        with pytest.raises(GalleryError):
            parse(CLEAN[:length])


@given(lines, st.lists(lines | st.sampled_from(CLEAN.splitlines())))
def test_titles_and_comments_are_free_text(title, comment):
    header = parse(galleryinfo(title=title, comment="\n".join(comment)))
    assert (header.title, header.comment) == (title, "\n".join(comment).strip("\n"))
    assert header.tags == parse(CLEAN).tags


@given(
    st.integers(0, len(CLEAN)), st.integers(0, 12), st.binary(max_size=12) | lines.map(str.encode)
)
def test_any_damage_gives_a_header_or_a_gallery_error(position, length, noise):
    clean = CLEAN.encode()
    with suppress(GalleryError):
        assert parse(clean[:position] + noise + clean[position + length :]).uploaded.tzinfo is UTC
