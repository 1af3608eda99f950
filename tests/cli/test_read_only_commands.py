"""The read-only commands: status, explain, report, the dry run and health."""

import base64
import io
import json
import signal
import time

import pytest
from lxml import html
from PIL import Image

from h2hdb_ingest.runtime.locks import lock_file, try_lock
from h2hdb_ingest.runtime.progress import Heartbeat, Progress
from support.checker import signatures
from support.galleries import galleryinfo, page

MARKUP = "<script>x & y"


@pytest.fixture
def mixed(library):
    """Three books that share spam, two kinds of duplicate, a bad page and a broken gallery."""
    for gid in (1, 2, 3):
        library.add(f"Book [{gid}]", [gid, "advert"], tags=f"artist:{gid}")
    (library.downloads / "Book [3]" / "3.jpg").touch()
    library.add(f"{MARKUP} [4]", [1], title="A")
    library.add("Resampled [2-780x]", ["small"], downloaded="2020-01-01 00:00")
    (library.add(f"Broken {MARKUP} [5]") / "galleryinfo.txt").write_text("")
    library.sync()
    return library


def test_status_before_the_first_pass(library):
    assert "none yet" in library.call("status").stdout
    assert not library.store.exists()


def test_status_counts_and_names_what_needs_attention(mixed):
    old = mixed.artifact(2)
    (mixed.downloads / "Book [2]" / "9.jpg").write_bytes(page(9))
    (mixed.add("Half done [8]") / "galleryinfo.txt").unlink()
    mixed.sync()
    status = json.loads(mixed.call("status", "--json").stdout)
    counts = [status[key] for key in ("revision", "galleries", "publications", "duplicates")]
    assert counts == [mixed.revision, 5, 3, 2]
    assert status["store"] == {
        "current": {"books": 3, "bytes": sum(p.stat().st_size for p in mixed.komga.iterdir())},
        "historical": {"books": 1, "bytes": old.stat().st_size},
    }
    assert (status["last_pass"]["changed"], status["running"]) == (1, {})
    assert status["held_back"]["items"][0]["locator"] == f"Broken {MARKUP} [5]"
    words = mixed.call("status").stdout
    assert "Not imported: 1" in words and words.count("Half done [8]") == 1
    assert status["last_pass"]["incomplete_examples"] == ["Half done [8]"]
    assert "the file is empty" in words and "Book [3]: 3.jpg: is empty" in words


@pytest.mark.slow
def test_they_work_beside_a_pass_that_holds_the_lease_and_the_lock(mixed):
    mixed.add("New [9]")
    fault = ["h2hdb:H2HDB.publish_catalog_build_with_projection", "before", 1, "SIGSTOP"]
    running = mixed.start("--once", fault=fault)
    running.wait_until_paused()
    assert list(json.loads(mixed.call("status", "--json").stdout)["running"]) == ["once"]
    for command in (["explain", "9"], ["verify"], ["report", "--output", mixed.home / "r.html"]):
        assert mixed.call(*command).returncode == 0
    assert "New [9]" in mixed.call("--once", "--dry-run").stdout
    assert running.stop(signal.SIGCONT) == 3


def test_explain_says_why_and_where(mixed):
    answers = {
        "1": [
            "In the library",
            "Dropped as spam: 2.jpg",
            "3 galleries by 3 artists",
            str(mixed.artifact(1)),
            str(mixed.komga / "Book [1].cbz"),
        ],
        "4": ["same pages as Book [1]", "its title is longer"],
        "RESAMPLED": ["same gid as Book [2]", "downloaded later"],
        "downloads/Book [2]/": ["In the library as gid 2"],
        "3": ["Warning: 3.jpg: is empty"],
        str(mixed.downloads / f"Broken {MARKUP} [5]"): [
            "Held back",
            "line 1",
            "Not in the library",
        ],
    }
    for question, phrases in answers.items():
        answer = mixed.call("explain", question).stdout
        assert [phrase for phrase in phrases if phrase not in answer] == []
    unknown = mixed.call("explain", "%")
    assert (unknown.returncode, "No gallery" in unknown.stderr) == (1, True)


@pytest.mark.slow
def test_explain_prefers_the_gallery_at_exactly_that_path(library):
    library.configure("paths", local_books=True)
    paths = ["Chapter 2", "A/Chapter 2", "A/Chapter 20", "B/Chapter 2", "B/A/Chapter 2", "C/2"]
    for path in paths:
        pages = [f"{path} {number}" for number in range(2)]
        (library.add(path, pages) / "galleryinfo.txt").unlink()
    library.sync()

    def explained(text):
        return [each["locator"] for each in library.answer("explain", text)["galleries"]]

    for path in paths[1:]:
        assert explained(path) == explained(f"{library.downloads / path}/") == [path]
    assert len(explained("Chapter 2")) == 5
    library.remove("A/Chapter 2")
    library.run()
    assert explained("A/Chapter 2") == ["A/Chapter 2"]
    assert explained("B/Chapter 2") == ["B/Chapter 2"]


def test_the_report_is_self_contained_and_escaped(mixed):
    assert mixed.call("report", "--output", mixed.home / "report.html").returncode == 0
    document = html.parse(mixed.home / "report.html").getroot()
    assert document.xpath("//script") == []
    for text in (f"{MARKUP} [4]", f"Broken {MARKUP} [5]", "In 3 galleries by 3 artists"):
        assert text in document.text_content()
    assert all(link.startswith(("#", "data:")) for link in document.xpath("//@src | //@href"))
    [source] = document.xpath("//figure/img/@src")
    shown, advert = (
        Image.open(io.BytesIO(jpeg))
        for jpeg in (base64.b64decode(source.partition(",")[2]), page("advert"))
    )
    assert shown.getpixel((0, 0)) == pytest.approx(advert.getpixel((0, 0)), abs=4)
    assert mixed.call("report", "--output", mixed.downloads / "report.html").returncode == 2


@pytest.mark.slow
def test_a_dry_run_lists_what_a_pass_then_does(mixed):
    mixed.add("New [6]")
    (mixed.downloads / "Book [1]" / "galleryinfo.txt").write_text(
        galleryinfo(tags="artist:1", title="Edited")
    )
    mixed.remove("Book [2]")

    def everything():
        return (
            signatures(mixed.komga),
            signatures(mixed.store),
            mixed.config.sqlite_path.read_bytes(),
        )

    before = everything()
    done = mixed.call("--once", "--dry-run")
    assert (done.returncode, everything()) == (3, before)
    assert [line.split()[:2] for line in done.stdout.splitlines()[:-1]] == [
        ["add", "<script>x"],  # In only two galleries, the page is no longer spam.
        ["add", "New"],
        ["add", "Resampled"],
        ["hold", "back"],
        ["rebuild", "Book"],
        ["rebuild", "Book"],
        ["remove", "Book"],
    ]
    assert mixed.sync().books_built == 5


def test_a_dry_run_on_a_new_catalog_creates_nothing(library):
    library.add_many(2)
    assert "add 2" in library.call("--once", "--dry-run").stdout
    assert not library.store.exists() and not library.komga.exists()


@pytest.mark.quick_cases(0, 2, 3)
@pytest.mark.parametrize(
    ("silent", "stalled", "phase", "verdict"),
    [
        (1, 60, "building books", "healthy: building books"),
        (1, 86_400, "idle", "healthy: idle"),
        (600, 600, "idle", "unhealthy: the service has not answered"),
        (1, 3600, "scanning", "unhealthy: scanning has not advanced"),
    ],
)
async def test_health_asks_whether_loop_and_work_advance(library, silent, stalled, phase, verdict):
    library.add_many(1)
    library.store.mkdir()
    progress = Progress(phase, advanced_at=time.time() - stalled)
    heartbeat = Heartbeat(written_at=time.time() - silent, progress=progress)
    await heartbeat.write(library.config.beside_index("service.json"))
    with lock_file(library.config.beside_index("service.lock")) as alive:
        assert try_lock(alive, shared=True)
        probe = library.cli("health")
    assert probe.stdout.startswith(verdict) and probe.stdout.count("\n") == 1
    assert probe.returncode == verdict.startswith("un")


def test_explain_and_verify_answer_in_json(mixed):
    answer = mixed.answer
    [book] = answer("explain", "1")["galleries"]
    assert (book["in_library"], book["book"]) == (True, str(mixed.artifact(1)))
    assert [(p["name"], p["galleries"]) for p in book["spam"]["items"]] == [("2.jpg", 3)]
    [loser] = answer("explain", "4")["galleries"]
    assert (loser["in_library"], loser["lost_to"]["winner"]) == (False, "Book [1]")
    assert "is empty" in answer("explain", "5")["galleries"][0]["held_back"]["cause"]
    (mixed.komga / "Book [2].cbz").unlink()
    missing = {"path": str(mixed.komga / "Book [2].cbz"), "fault": "missing", "repaired": None}
    missing["needs_pass"] = False
    expected = {"checked": 6, "damaged": 1, "repaired": 0, "findings": [missing]}
    assert expected.items() <= answer("verify").items()
    assert answer("verify", "--repair")["findings"] == [missing | {"repaired": True}]


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("setting", ["cbz_grouping", "cbz_path"])
def test_a_dry_run_lists_the_copies_that_a_new_layout_moves(library, setting):
    library.add_many(1)
    library.sync()
    new = {"cbz_grouping": "date-yyyy", "cbz_path": library.home / "other"}[setting]
    library.configure("paths", **{setting: new})
    folder = library.komga / "2020" if setting == "cbz_grouping" else new
    result = json.loads(library.call("--once", "--dry-run", "--json").stdout)
    move = {"effect": "move", "locator": "Book [1]", "reason": f"to {folder}/Book [1].cbz"}
    assert (result["changes"], result["totals"]["move"], folder.exists()) == ([move], 1, False)
