"""The metadata of a book that has no gid."""

import json

import pytest

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import NO_ID, UNKNOWN_UPLOAD, Signature
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.metadata.readers import read_metadata
from support.downloaders import info_json, info_txt
from support.galleries import galleryinfo

CHAPTER = {
    "category": "somesite",
    "manga": "Salt Road",
    "title": "The Well",
    "volume": 0,
    "chapter": 12,
    "chapter_minor": ".5",
    "author": ["Abe"],
    "artist": ["Oda", "Ito"],
    "group": ["AB Scans"],
    "lang": "pt-br",
    "tags": ["Travel", {"id": 1}],
    "count": 20,
    "date": "2021-03-04 05:06:07",
    "description": "Dry.",
    "uploader": None,
}


def read(files, name="Name"):
    listed = {
        file.lower(): ListedFile(file, Signature(0, 0, len(data), 0, 0), file, content=data)
        for file, data in files.items()
    }
    _, metadata = read_metadata(listed, name, None, may_be_local=True)
    assert (metadata.header.gid, metadata.header.uploaded) == (NO_ID, UNKNOWN_UPLOAD)
    return metadata


def tags(metadata):
    return [":".join(tag) for tag in metadata.header.tags]


@pytest.mark.parametrize("file", ["info.json", "001.jpg.json"])
def test_a_chapter_from_gallery_dl(file):
    metadata = read({file: json.dumps(CHAPTER).encode()})
    header = metadata.header
    assert (header.title, header.comment, metadata.page_count) == ("The Well", "Dry.", 20)
    assert header.elements == {
        "Series": "Salt Road",
        "Number": "12.5",
        "Translator": "AB Scans",
        "Year": "2021",
        "Month": "3",
        "Day": "4",
    }
    people = ["artist:Oda", "artist:Ito", "author:Abe"]
    assert tags(metadata) == [*people, "untagged:Travel", "language:portuguese"]


def test_a_gallery_from_another_site():
    fields = {"category": "somesite", "gallery_id": 7, "group": "mill", "date": 1_600_000_000}
    metadata = read({"info.json": json.dumps(fields).encode()})
    assert (metadata.header.title, tags(metadata)) == ("Name", ["group:mill"])
    assert metadata.header.elements["Year"] == "2020"


def test_a_comicinfo_gives_tags_and_no_page_count():
    xml = "<Title>T</Title><Penciller>Oda</Penciller><LanguageISO>de</LanguageISO>"
    xml = f"<ComicInfo>{xml}<PageCount>9</PageCount></ComicInfo>"
    metadata = read({"ComicInfo.xml": xml.encode()}, "[Abe] Name [French]")
    assert (metadata.header.title, metadata.page_count) == ("T", None)
    assert tags(metadata) == ["artist:Oda", "language:german"]


def test_a_galleryinfo_without_a_gid():
    header = read({"galleryinfo.txt": galleryinfo().encode()}).header
    assert (header.title, header.elements["Year"]) == ("A Title", "2020")


def test_a_malformed_comicinfo_gives_a_warning_and_the_name_is_used():
    metadata = read({"ComicInfo.xml": b"<ComicInfo><Title>"}, name := "[Mill (Oda)] Boats [French]")
    assert "no element found: line 1" in metadata.warnings[0]
    assert metadata.header.title == name
    assert tags(metadata) == ["artist:Oda", "group:Mill", "language:french"]


def test_a_translator_is_no_artist():
    assert tags(read({}, "[AB Scans] Salt Road c012")) == []


@pytest.mark.parametrize("file", ["info.txt", "info.json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp932"])
def test_release_notes_are_not_metadata(file, encoding):
    notes = "灯台\nhttps://e-hentai.org/g/7/0a1b2c3d4e/\nThanks for reading.\n"
    assert read({file: notes.encode(encoding)}).header.title == "Name"


@pytest.mark.parametrize(
    "files",
    [{"info.json": info_json(7)[:40]}, {"info.json": b""}, {"info.txt": info_txt(7) + b"\xff"}],
)
def test_a_downloader_s_damaged_file_still_holds_the_book_back(files):
    with pytest.raises(GalleryError):
        read(files)
