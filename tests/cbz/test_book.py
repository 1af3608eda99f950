"""One book's members and metadata, and the pool that builds many."""

import os
import zipfile
from dataclasses import replace

import pytest
from lxml import etree

from h2hdb_ingest.cbz.book import BookJob, BuiltBook, build_book
from h2hdb_ingest.cbz.pool import build_books
from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Member, Profile
from h2hdb_ingest.policy.metadata import book_metadata
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.scan import scan
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.workers.memory import PageBudget
from support import SAMPLES, needs_samples
from support.galleries import page, write_gallery

TAGS = "language:translated, language:japanese, artist:a, artist:b, group:g, character:c, bare"


@pytest.fixture
def new_job(tmp_path):
    async def make(name="Book [7]", pages=2, **info):
        folder = write_gallery(tmp_path / name / name, pages, **info)
        [gallery] = (await scan(folder.parent)).galleries
        members = [Member(file, False) for file in gallery.files]
        return BookJob(
            GalleryFiles(folder, members),
            book_metadata(gallery.header, name, Profile(768)),
            Profile(768),
            "manifest",
            tmp_path / f"{name}.tmp",
            PageBudget(tmp_path, 1 << 30, workers=2),
        )

    return make


def comicinfo_of(job):
    build_book(job)
    with zipfile.ZipFile(job.temporary) as book:
        return etree.fromstring(book.read("ComicInfo.xml"))


@pytest.mark.slow
def test_members_come_in_reading_order_under_plain_names(library):
    pages = {"10.jpg": page(10), "2.JPG": page(2), "頁 1": page("bare"), "1.png": page(1)}
    library.add("Book [1]", pages | {"ComicInfo.xml": b"theirs", "読む.txt": b"text"})
    library.sync()
    members = library.members(1)
    assert list(members) == [
        *("ComicInfo.xml", "0001.jpg", "0002.jpg", "0003.jpg", "0004.jpg", "galleryinfo.txt"),
        *("extra-0001-ComicInfo.xml", "extra-0002-_.txt"),
    ]
    assert list(members.values())[1:5] == [page(label) for label in (1, 2, 10, "bare")]


def test_a_worker_pages_through_more_rows_than_one_page_holds(library):
    library.add("Long [1]", list(range(600)))
    library.sync()
    assert list(library.members(1).values())[1:-1] == [page(label) for label in range(600)]


async def test_comicinfo_says_what_readers_look_for(new_job):
    info = comicinfo_of(await new_job(title="A <b> & \x07c", tags=TAGS, comment=""))
    assert {element.tag: element.text for element in info} == {
        "Title": "A <b> & c",
        "Notes": "gid:7",
        "Year": "2020",
        "Month": "1",
        "Day": "2",
        "Writer": "g",
        "Penciller": "a, b",
        "Tags": TAGS,
        "PageCount": "2",
        "LanguageISO": "ja",
        "Characters": "c",
    }


@needs_samples
@pytest.mark.parametrize("info", [{"tags": TAGS}, {"title": "", "tags": "", "comment": ""}])
async def test_comicinfo_is_valid_against_the_schema(new_job, info):
    schema = etree.XMLSchema(etree.parse(SAMPLES / "comicinfo" / "ComicInfo.xsd"))
    assert schema.validate(comicinfo_of(await new_job(**info))), schema.error_log


async def test_the_bytes_depend_on_neither_folder_name_nor_threads(new_job):
    pages = {f"{number}.png": page(number, (800, 900), "PNG") for number in range(6)}
    one, other = await new_job("One [7]", pages), await new_job("Other [7]", pages)
    assert build_book(one).sha256 == build_book(replace(other, threads=3)).sha256


async def test_the_temporary_file_is_flushed_before_the_build_returns(new_job, monkeypatch):
    job, flushed = await new_job(), []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_size)
    )
    build_book(job)
    assert flushed == [job.temporary.stat().st_size]


@pytest.mark.parametrize("target", ["comicinfo", "render_page"], ids=["before", "during"])
async def test_a_source_that_changes_around_its_read_leaves_no_book(new_job, strike, target):
    job = await new_job(pages=1)

    def edit():
        (job.source.path / "1.jpg").write_bytes(page("an edit"))

    strike(f"h2hdb_ingest.cbz.book.{target}", "after", edit)
    with pytest.raises(GalleryError, match=r"1\.jpg changed"):
        build_book(job)
    assert not job.temporary.exists()


async def run_pool(jobs, outcomes):
    async def queue():
        for job in jobs:
            yield job

    async def record(batch):
        outcomes.update({job.source.path.name: outcome for job, outcome in batch})

    await build_books(queue(), record, Progress(), workers=2)


async def test_a_gallery_error_is_returned_and_the_others_are_built(new_job):
    jobs, outcomes = [await new_job(f"Book [{gid}]") for gid in (1, 2, 3)], {}
    (jobs[0].source.path / "1.jpg").unlink()
    await run_pool(jobs, outcomes)
    assert "Cannot read 1.jpg" in outcomes.pop("Book [1]").cause
    assert [book.record.page_count for book in outcomes.values()] == [2, 2]


@pytest.mark.slow
async def test_a_store_error_is_raised_once_running_books_are_recorded(new_job, tmp_path):
    large = {f"{number}.png": page(number, (2000, 2000), "PNG") for number in range(12)}
    slow, outcomes = await new_job("Slow [1]", large), {}
    doomed = replace(await new_job("Doomed [2]"), temporary=tmp_path / "absent" / "book.tmp")
    with pytest.raises(FileNotFoundError):
        await run_pool([slow, doomed], outcomes)
    assert isinstance(outcomes["Slow [1]"], BuiltBook)


async def test_a_job_is_taken_only_when_a_worker_is_free(new_job):
    jobs, outcomes, unbuilt = [await new_job(f"Book [{gid}]") for gid in range(1, 13)], {}, []

    def watched():
        for number, job in enumerate(jobs):
            unbuilt.append(sum(not earlier.temporary.exists() for earlier in jobs[:number]))
            yield job

    await run_pool(watched(), outcomes)
    assert [book.record.page_count for book in outcomes.values()] == [2] * 12
    assert max(unbuilt) <= 1
