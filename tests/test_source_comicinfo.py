"""What a source's own ComicInfo.xml states reaches the book."""

import pytest
from lxml import etree

from support import SAMPLES, let_files_age, needs_samples
from support.downloaders import ehviewer, ehviewer_pages, pages, write, zipped
from support.galleries import galleryinfo, page

STATED = {
    "Title": "The Ford & <more>",
    "Series": "River Saga",
    "Number": "2.5",
    "Volume": "3",
    "Year": "1998",
    "Writer": "A. Writer",
    "Publisher": "Quay Press",
    "Manga": "YesAndRightToLeft",
    "AgeRating": "Mature 17+",
    "CommunityRating": "4.3",
    "GTIN": "123",
}
XML = """<ComicInfo xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
<GTIN>123</GTIN><Title>The Ford &amp; &lt;more></Title><series> River Saga </series>
<Number>2.5</Number><Volume>03</Volume><Count>many</Count><Notes>Scanned at home</Notes>
<Year>1998</Year><Month>-1</Month><Day>32</Day><Writer>A. Writer</Writer><Unknown>x</Unknown>
<Publisher>Quay Press</Publisher><Manga>yes and right to left</Manga><Review xsi:nil="true"/>
<AgeRating>MATURE 17+</AgeRating><BlackAndWhite>mostly</BlackAndWhite><Tags>boats</Tags>
<CommunityRating>4,26</CommunityRating><PageCount>9</PageCount>
<Web>https://e-hentai.org/g/99/0a1b2c3d4e/</Web>
<Pages><Page Image="0" Type="frontcover" ImageSize="5" ImageWidth="16"/>
<Page Image="1" Type="Advertisement"/><Page Image="2" DoublePage="True" Bookmark="Ford" Type="x"/>
<Page Image="7"/><Page Type="Story"/></Pages></ComicInfo>"""


def root_of(library, gid):
    return etree.fromstring(library.members(gid)["ComicInfo.xml"])


def elements(library, gid):
    return {element.tag: element.text for element in root_of(library, gid)}


def add_described(library, xml=XML):
    return library.add("Ford [1]", pages("a", "advert", "b") | {"ComicInfo.xml": xml.encode()})


@pytest.mark.slow
@pytest.mark.parametrize("other_formats", [False, True])
def test_valid_elements_are_kept_beside_a_galleryinfo(library, other_formats):
    library.configure("paths", other_formats=other_formats)
    folder = add_described(library)
    for gid in (2, 3):
        library.add(f"Other [{gid}]", [gid, "advert"], tags=f"artist:number {gid}")
    let_files_age()
    library.sync()
    book = elements(library, 1)
    assert STATED.items() <= book.items()
    assert book.keys().isdisjoint({"Count", "Month", "Day", "BlackAndWhite", "Review", "Unknown"})
    assert (book["Notes"], book["PageCount"]) == ("Scanned at home\ngid:1", "2")
    assert (book["Tags"], book["Penciller"]) == (
        "boats, language:english, artist:someone",
        "someone",
    )
    assert [dict(entry.attrib) for entry in root_of(library, 1).find("Pages")] == [
        {"Image": "0", "Type": "FrontCover"},
        {"Image": "1", "DoublePage": "true", "Bookmark": "Ford"},
    ]

    revision = library.revision
    library.config.index_path.unlink()
    assert (library.sync().books_built, library.revision) == (0, revision)
    (folder / "ComicInfo.xml").write_text(XML.replace("2.5", "4"))
    assert library.sync().books_built == 1
    assert elements(library, 1)["Number"] == "4"


@needs_samples
def test_settings_replace_elements_and_the_result_is_valid(library):
    library.configure("books", series=True, age_rating="Teen", format="original")
    add_described(library)
    library.sync()
    replaced = {"Series": "A Title", "Count": "1", "AgeRating": "Teen"}
    assert (STATED | replaced).items() <= elements(library, 1).items()
    assert root_of(library, 1).find("Pages")[0].get("ImageWidth") == "16"
    schema = etree.XMLSchema(etree.parse(SAMPLES / "comicinfo" / "ComicInfo.xsd"))
    schema.assertValid(root_of(library, 1))


def test_it_is_read_in_archives_and_in_any_encoding(library):
    library.configure("paths", other_formats=True)
    xml = '<?xml version="1.0" encoding="{}"?><ComicInfo><Series>灯台①</Series></ComicInfo>'
    encodings = [
        *[("Shift_JIS", "cp932"), ("GBK", "gbk"), ("utf-16", "utf-16"), ("utf-16", "utf-16-be")],
        *[("utf-16", "utf-8"), ("utf-8", "utf-8-sig")],
    ]
    info = {"galleryinfo.txt": galleryinfo().encode()}
    for gid, (declared, actual) in enumerate(encodings, start=1):
        files = {"comicinfo.XML": xml.format(declared).encode(actual)} | pages(gid)
        if gid % 2:
            write(library.downloads, {f"Book [{gid}].cbz": zipped(files | info)})
        else:
            write(library.downloads / f"Book [{gid}]", {"pages.cbz": zipped(files)} | info)
    library.sync()
    assert [elements(library, gid)["Series"] for gid in range(1, 7)] == ["灯台①"] * 6


def test_a_malformed_file_is_a_warning_if_another_gives_the_gid(library):
    library.configure("paths", other_formats=True)
    broken = {"ComicInfo.xml": b"<ComicInfo><Series>Tea & Cake</Series></ComicInfo>"}
    library.add("Book [1]", {"1.jpg": page(1)} | broken)
    write(library.downloads / "2-Book", {".ehviewer": ehviewer(2)} | ehviewer_pages(2, 3) | broken)
    library.sync()
    assert set(library.publications()) == {1, 2}
    for gid in (1, 2):
        [warning] = library.answer("explain", gid)["galleries"][0]["warnings"]
        assert warning.startswith("ComicInfo.xml: it is not sound XML: not well-formed")
