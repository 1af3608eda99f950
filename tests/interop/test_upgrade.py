"""A library on which a release used all of its features is taken over as it is.

The release runs as a black box. 1.0.0 lacks these features; `test_releases.py` covers it.
"""

import functools
import glob
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import let_files_age
from support.checker import rot, sha256, signatures
from support.downloaders import ehviewer, info_json, info_txt, pages, write, zipped
from support.galleries import page
from support.peers import RELEASES, assert_within, books, released_python
from support.showcase import landscape
from support.web import TOKEN, Web

pytestmark = pytest.mark.slow

DEADLY_SIZE = (801, 900)
REPORTS = [
    ("status",),
    *(("explain", name) for name in ("[", "3", "9", "Archive", "From a", "Wrapped")),
    *(("explain", name) for name in ("Unfinished", "Half done", "Holiday")),
    ("--once", "--dry-run"),
    ("verify",),
    ("prune", "--older-than", "0", "--dry-run"),
    ("similar",),
    ("override", "list"),
]
WEB_PAGES = [
    "/",
    "/library",
    "/library?q=atlas&state=duplicate",
    "/gallery?path=Atlas+[4]",
    "/pictures/4/{picture}",
    "/review/pages",
    "/review/pages/{spam}",
    "/review/duplicates",
    "/review/lookalikes",
    "/review/problems",
    "/review/decisions",
    "/metrics",
    "/api/status",
    *(f"/static/{name}" for name in ("icon.svg", "no-preview.svg", "page.js", "style.css")),
]
WEB_ACTIONS = [
    "/decide/page?verb=drop-page&sha256={spam}",
    "/decide/gallery?verb=hide&path=Edited+[6]&gid=6",
    "/decide/pair?path=Dunes+[13]&gid=13&other=Dunes+[14]&other_gid=14",
    "/undo?id=1",
    "/pass",
    "/search",
    "/sign-out",
]


@pytest.fixture
def resized_pages(library, in_every_process):
    """Return a function that counts the pages resized so far. One size of page kills its worker."""
    (tally := library.home / "tally").touch()
    in_every_process(
        "import os, sys\n"
        "if '--multiprocessing-fork' in sys.argv:\n"
        "    import pic_scale; resize = pic_scale.resize\n"
        "    def counted(image, *rest, **options):\n"
        f"        if image.size[0] >= 800: open('{tally}', 'a').write('x')\n"
        f"        if image.size == {DEADLY_SIZE}: os._exit(1)\n"
        "        return resize(image, *rest, **options)\n"
        "    pic_scale.resize = counted"
    )
    return lambda: len(tally.read_text())


def large_pages(*labels):
    return {f"{n}.png": page(label, (800, 900), "PNG") for n, label in enumerate(labels, start=1)}


def add_galleries_of_every_kind(library):
    for gid in (1, 2, 3):
        library.add(f"Shares spam [{gid}]", [gid, "advert", "credits"], tags=f"artist:{gid}")
    library.add("Atlas [4]", ["atlas"], title="Short")
    library.add("Atlas again [5]", ["atlas"], title="A much longer title")
    library.add("Edited [6]", ["first", "unwanted"])
    library.add("Fetched twice [7]", large_pages("7a", "7b"))
    library.add("Warnings [8]", large_pages(8) | {"2.jpg": b"no image", "3.jpg": page(8)[:-2]})
    library.add("Removed [9]")
    library.add("Deadly [10]", {"1.jpg": page(10, DEADLY_SIZE)})
    library.add("Broken [11]")
    library.add("Requested [12]")
    for gid, title, width in ((13, "Dunes", 500), (14, "Dunes", 300), (15, "Dunes", 400)):
        scenes = {f"{n}.jpg": landscape(f"{title}/{n}", "", width) for n in (1, 2, 3)}
        library.add(f"{title} [{gid}]", scenes, title=title)
    archive = {"info.json": info_json(21)} | large_pages("21a", "21b")
    write(library.downloads, {"Archive.zip": zipped(archive, "inner/")})
    for name, files in {
        "From a script": {"info.txt": info_txt(22)} | pages("22a", "22b"),
        "23-From a tablet": {".ehviewer": ehviewer(23)} | pages("23a", "23b"),
        "24-From a phone": {".ehviewer": ehviewer(24)} | pages("24a", "24b"),
        "Wrapped": {"info.json": info_json(25), "pages.cbz": zipped(pages("25a", "25b"))},
        "Unfinished": {"info.json": info_json(26, count=5)} | pages("26a"),
        "Holiday scans": pages("holiday"),
        "Half done [27]": pages("27a"),
    }.items():
        write(library.downloads / name, files)


@pytest.fixture(params=[version for version in RELEASES if version != "1.0.0"])
def old(request, library, resized_pages):
    """Have a release use all of its features on `library`, and return a function that runs it.

    The function's `python` is the release's interpreter, and `compacted` what its `compact` said.
    """
    python = released_python(request.param)

    def run(*command, exits=0):
        done = library.cli(*command, python=python)
        assert exits in (None, done.returncode), done.stdout + done.stderr
        return done

    run.python = python
    library.configure("paths", other_formats=True, cbz_folders="{artist}/{name}")
    library.configure("books", series=True, age_rating="Teen")
    add_galleries_of_every_kind(library)
    run("--once", exits=3)

    run("override", "hide", 3)
    run("override", "keep-page", "Shares spam [1]/3.jpg")
    run("override", "drop-page", "Edited [6]/2.jpg")
    run("override", "prefer", 4)
    run("override", "distinct", 13, 15)
    library.add("Fetched twice [7]", 0, downloaded="2025-01-01 00:00")
    run("--once", exits=3)
    run("prune", "--older-than", 0)
    run.compacted = json.loads(run("compact", "--json").stdout)

    library.remove("Removed [9]", queues=9)
    run("remove", 12, "--yes")
    (library.downloads / "Edited [6]" / "3.jpg").write_bytes(page("later"))
    (library.downloads / "Broken [11]" / "galleryinfo.txt").write_text("")
    let_files_age()
    run("--once", exits=3)
    library.check()
    assert resized_pages() > 5
    return run


def reports(run):
    """Return the exit code and the JSON of each command that changes nothing."""
    answers = {command: run(*command, "--json") for command in REPORTS}
    return {" ".join(key): [a.returncode, json.loads(a.stdout)] for key, a in answers.items()}


def published(library):
    """Return a value that changes if a book is built, moved or published again."""
    build = library.core.get_active_catalog_build().build_id
    return books(library), signatures(library.komga), library.publications(), build


def assert_pass_redoes_nothing(library, resized_pages):
    before = published(library), resized_pages()
    summary = library.sync()
    assert (summary.files_hashed, summary.books_built, summary.komga_changes) == (0, 0, 0)
    assert (published(library), resized_pages()) == before


def test_its_reports_keep_their_keys_and_values(library, old, resized_pages):
    expected = reports(functools.partial(old, exits=None))
    _, status = expected["status"]
    assert not expected["explain ["][1]["more_match"]
    totals = [status[key]["total"] for key in ("held_back", "not_imported", "warnings", "removed")]
    assert (totals, status["hidden"], status["queued_downloads"]) == ([2, 3, 2, 1], 1, [9])
    assert len(expected["override list"][1]) == 5 and len(expected["similar"][1]) == 2
    before = published(library)
    assert_within(expected, reports(library.call))
    assert published(library) == before

    assert_pass_redoes_nothing(library, resized_pages)
    found = reports(library.call)
    old_pass, new_pass = status.pop("last_pass"), found["status"][1]["last_pass"]
    assert_within(expected, found)
    assert old_pass.keys() <= new_pass.keys()
    for key in ("revision", "galleries", "publications", "held_back", "not_imported", "waiting"):
        assert (key, new_pass[key]) == (key, old_pass[key])


def test_its_books_and_queued_downloads_are_known_to_the_first_pass(library, old, resized_pages):
    warnings, resized = json.loads(old("status", "--json").stdout)["warnings"], resized_pages()
    for name in ("Fetched twice [7]", "Warnings [8]"):
        library.add(name, 0, tags="language:english, artist:someone, other:new")
    library.add("Removed [9]")
    library.expected_downloads.remove(9)
    summary = library.sync()
    assert (summary.changed, summary.added, resized_pages()) == (2, 1, resized)
    assert b"other:new" in library.members(7)["galleryinfo.txt"]
    status = library.answer("status")
    assert_within(warnings, status["warnings"])
    assert (status["queued_downloads"], status["removed"]["total"]) == ([], 0)


def test_its_history_can_be_pruned_and_compacted_before_any_pass(library, old, resized_pages):
    status = json.loads(old("status", "--json").stdout)
    history = json.loads(old("prune", "--older-than", 0, "--dry-run", "--json").stdout)
    assert_within(history, library.answer("prune", "--older-than", 0))
    compacted = library.answer("compact")
    expected = old.compacted | {
        "galleries": status["galleries"],
        "publications": status["publications"],
        "bytes_before": status["catalog"]["bytes"],
        "bytes_after": library.config.sqlite_path.stat().st_size,
    }
    assert_within(expected, compacted)
    assert_pass_redoes_nothing(library, resized_pages)
    kept = {key: status[key] for key in ("warnings", "removed", "queued_downloads", "hidden")}
    assert_within(kept, library.answer("status"))


def test_a_damaged_book_of_its_own_stops_neither_repair_nor_the_first_pass(library, old):
    [artifact] = library.publications()[13].artifacts
    for path in (artifact.location, *library.komga.rglob(glob.escape(artifact.name))):
        rot(path)
    assert library.answer("verify", "--repair")["repaired"] == 2
    book = bytearray(artifact.location.read_bytes())
    book[book.index(b"PK\1\2") + 8] ^= 1  # Its first member now looks encrypted.
    artifact.location.write_bytes(book)
    library.add("New [30]")
    assert library.run().added == 1


def test_a_catalog_that_it_has_just_compacted_needs_no_work(library, old, resized_pages):
    old("compact")
    assert_pass_redoes_nothing(library, resized_pages)
    library.add("Removed [9]")
    library.expected_downloads.remove(9)
    library.sync()


def test_its_web_routes_and_metrics_are_all_there(library, old):
    picture = sha256(library.downloads / "Atlas [4]" / "1.jpg")
    spam = sha256(library.downloads / "Shares spam [1]" / "2.jpg")

    def look(web):
        for address in WEB_PAGES:
            answer = web.client.get(address.format(picture=picture, spam=spam))
            assert (address, answer.status_code, answer.history) == (address, 200, [])
        families = text_string_to_metric_families(web.client.get("/metrics").text)
        return {
            (family.type, sample.name, *sorted(sample.labels.items())): (
                None if sample.name.endswith(("_seconds", "free_bytes")) else sample.value
            )
            for family in families
            for sample in family.samples
        }, web.client.get("/api/status").json()

    metrics, status = look(web := Web(library, python=old.python))
    assert (len(metrics) > 12, web.process.stop()) == (True, 0)
    assert_within([metrics, status], list(look(web := Web(library))))
    assert web.process.stop() == 0
    library.sync()
    del status["last_pass"]
    assert_within([metrics, status], list(look(web := Web(library))))

    assert web.client.get("/sign-in").status_code == 200
    for address in WEB_ACTIONS:
        answer = web.stranger().post(
            address.format(spam=spam), headers={"Authorization": f"Bearer {TOKEN}"}
        )
        assert (address, answer.status_code) == (address, 303)
    verbs = [entry["verb"] for entry in library.answer("override", "list")]
    assert verbs == [
        "keep-page",
        "drop-page",
        "prefer",
        "distinct",
        "drop-page",
        "hide",
        "distinct",
    ]


@pytest.mark.parametrize(("other_formats", "loses_index"), [(False, False), (True, True)])
def test_a_source_s_comicinfo_reaches_its_book_with_no_page_encoded(
    library, resized_pages, other_formats, loses_index
):
    library.configure("paths", other_formats=other_formats)
    library.configure("books", series=True, right_to_left=["french"])
    stated = {"ComicInfo.xml": b"<ComicInfo><Publisher>Quay</Publisher></ComicInfo>"}
    library.add("Stated [1]", large_pages("a") | stated)
    library.add("Plain [2]", title="[Oda] Plain 2 (1999) [French]", tags="")
    library.add("Malformed [3]", {"1.jpg": page(3), "ComicInfo.xml": b"<ComicInfo>"})
    let_files_age()
    assert library.cli("--once", python=released_python("1.1.0")).returncode == 0
    artifacts = {gid: library.artifact(gid) for gid in (1, 2, 3)}
    assert resized_pages() == 1
    if loses_index:
        library.config.index_path.unlink()

    assert (library.sync().books_built, resized_pages()) == (1, 1)
    assert [gid for gid in artifacts if library.artifact(gid) != artifacts[gid]] == [1]
    assert b"<Publisher>Quay<" in library.members(1)["ComicInfo.xml"]
