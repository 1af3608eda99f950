"""What the screens show and what their buttons do, over plain HTTP."""

import io
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.model import Signature, SourceFile
from h2hdb_ingest.operations import thumbnails as pictures
from h2hdb_ingest.operations.overrides import add_override
from h2hdb_ingest.policy.overrides import RenameTag
from h2hdb_ingest.resident.process import heartbeat_file
from h2hdb_ingest.runtime.progress import Progress, Space
from h2hdb_ingest.web.state import Cached
from support import on_both_databases, wait_until
from support.checker import signatures
from support.downloaders import info_json, pages, write
from support.galleries import page
from support.web import Web, routes, text_of

SCREENS = [path for path in routes("GET") if "{" not in path and path != "/gallery"]


def gids(web, **asked):
    return [
        int(g) for g in web.page("/library", **asked).xpath("//ul[@class='grid']/li/small/text()")
    ]


def metrics(web):
    families = text_string_to_metric_families(web.client.get("/metrics").text)
    return {
        " ".join([s.name.removeprefix("h2hdb_ingest_"), *s.labels.values()]): s.value
        for family in families
        for s in family.samples
    }


def test_before_the_first_pass_every_screen_says_so_and_nothing_is_made(library):
    web = Web(library)
    assert [web.client.get(path).status_code for path in SCREENS] == [200] * len(SCREENS)
    assert "The service is not running" in text_of(web.page("/"))
    assert "Nothing here yet" in text_of(web.page("/library"))
    assert [name for name in metrics(web) if name.startswith(("last_", "galleries"))] == []
    assert not library.store.exists()


async def test_the_overview_shows_a_running_pass_with_its_time_left(library):
    library.store.mkdir()
    web, progress = Web(library), Progress()
    progress.begin("building books", 10, "books")
    progress.done, progress.seconds_left, progress.space = 4, 600, [Space("/store", 2000, 1000)]
    async with heartbeat_file(Catalog(library.config), progress, "service"):
        [card] = web.page("/").xpath("//section[progress]")
    assert "Building books 4 of 10 books, about 10 minutes left" in text_of(card)
    assert "/store needs about 2.0 KB of the 1.0 KB free" in text_of(card)
    assert card.xpath("progress/@value | progress/@max") == ["4", "10"]


@pytest.mark.slow
def test_the_library_is_searched_and_filtered(web):
    web.library.call("override", "hide", 2003)
    web.library.sync()
    before = signatures(web.library.store), web.library.config.sqlite_path.read_bytes()
    assert gids(web, q="GARDEN") == [2001, 1003]
    assert gids(web, q="1004") == [1004]
    assert gids(web, q="artist:notes already") == [2001]
    assert gids(web, q='"artist:pine studio"') == [2004, 1005]
    assert gids(web, q='"artist:pine studio" resampled') == [2004]
    assert gids(web, q='"artist:pine"') == gids(web, q="%") == []
    assert gids(web, q="garden", state="published") == [1003]
    assert gids(web, state="duplicate") == [2001, 1010]
    assert gids(web, state="hidden") == [2003]
    assert gids(web, state="held back") == [3001]
    assert "Holiday scans" in text_of(web.page("/library", state="not imported"))
    assert "16 galleries" in text_of(web.page("/library"))
    for link in web.page("/library").xpath("//a[@class='cover']/@href"):
        shown = web.page(link)
        path = shown.xpath("//dd/code/text()")[0]
        said = web.library.call("explain", path.rpartition("/")[2]).stdout.split("\n\n")
        [lines] = [part.splitlines()[1:] for part in said if f"Folder: {path}\n" in f"{part}\n"]
        for line in (line.strip() for line in lines if "Dropped" not in line):
            assert line.split(": ", 1)[-1].strip() in text_of(shown)
    assert [web.client.get(path).status_code for path in SCREENS] == [200] * len(SCREENS)
    assert (signatures(web.library.store), web.library.config.sqlite_path.read_bytes()) == before


@pytest.mark.slow
def test_pages_are_kept_and_dropped_and_that_is_undone(web):
    library = web.library
    doubtful, advert = web.page("/review/pages").xpath("//article")
    assert text_of(doubtful).startswith("In 3 galleries by 3 artists")
    everywhere = web.page(advert.xpath(".//a[starts-with(text(), 'All galleries')]/@href")[0])
    assert len(everywhere.xpath("//article//li")) == 8
    after = web.click(doubtful, "Keep")
    assert "The service is not running, so it takes effect with the next scan" in text_of(after)
    gallery = web.page("/gallery", path="Garden Notes [1003]")
    assert gallery.xpath("//li[@class='dropped']/span[@class='name']/text()") == ["y.jpg", "z.jpg"]
    web.click(gallery.get_element_by_id("file-2"), "Drop")
    library.sync()
    gallery = web.page("/gallery", path="Garden Notes [1003]")
    assert gallery.xpath("//li[@class='dropped']/span[@class='name']/text()") == ["2.jpg", "z.jpg"]
    assert "dropped by you" in text_of(gallery.get_element_by_id("file-2"))
    stale = after.xpath("//aside")[0]
    assert "Undone: " in text_of(web.click(stale, "Undo"))
    assert "Undone: " in text_of(web.click(stale, "Undo"))
    assert "already undone" in text_of(Web(library).page("/review/pages", undone=1))
    assert [entry["id"] for entry in library.answer("override", "list")] == [2]
    web.click(web.page("/review/decisions"), "Undo")
    library.sync()
    assert "No decisions yet" in text_of(web.page("/review/decisions"))


@pytest.mark.slow
def test_decisions_have_pictures_and_links_and_are_pending_until_a_pass(web):
    library = web.library
    web.click(web.page("/review/pages").xpath("//article")[1], "Keep")
    library.call("override", "hide", 1009)
    library.call("override", "edit", 1004, "--title", "The Day Ferry")
    library.call("override", "rename-tag", "artist:rain studio", "artist:rain")
    rows = web.page("/review/decisions").xpath("//main/ul/li")
    assert [(len(row.xpath(".//img")), "Pending" in text_of(row)) for row in rows] == [
        (0, True),
        *[(1, True)] * 3,
    ]
    links = [row.xpath(".//p/a/@href") for row in rows]
    assert [len(each) for each in links] == [1, 1, 1, 3]
    assert "And 5 more galleries" in text_of(rows[3])
    assert "A Week of Rain" in text_of(web.page(links[0][0]))
    for source in rows[0].getparent().xpath(".//img/@src"):
        assert web.client.get(source).headers["content-type"] == "image/jpeg"
    for number, book in {3: "The Night Ferry [1004]", 4: "A Week of Rain [1008]"}.items():
        [message] = web.page("/review/decisions", done=number).xpath("//aside")
        assert f"Rebuilds {book} Pending" in text_of(message)
    library.sync()
    assert "Pending" not in text_of(web.page("/review/decisions", done=2))
    [message] = web.click(rows[2], "Undo").xpath("//aside")
    assert "Undone: Dunes [1009] (hidden) Adds Dunes [1009] Pending" in text_of(message)
    row = web.page("/review/decisions").get_element_by_id("decision-2")
    assert text_of(row).endswith("Pending undone")


@pytest.mark.slow
def test_next_skips_nothing_when_a_decision_has_changed_the_list(library):
    for gid in (1, 2, 3):
        files = {f"{n}.jpg": page(n) for n in (*range(25), *range(100 * gid, 100 * gid + 26))}
        library.add(f"Book [{gid}]", files, tags=f"artist:{gid}")
    for n in range(11):
        library.add(f"a{n:02} [{10 + n}]", [f"pair {n}"], title="The longer title")
        library.add(f"{'z' if n else 'b'}{n:02} [{10 + n}]", [f"pair {n}"], title="Short")
    library.add("z99 [10]", ["pair 0"], title="Short")
    library.sync()
    web = Web(library)

    def walk(address, label, item, name):
        def names(screen):
            return [found for each in screen.xpath(item) for found in each.xpath(name)]

        seen = names(screen := web.page(address))
        web.click(screen.xpath(item)[0], label)
        library.sync()
        while links := screen.xpath("//a[@rel='next']/@href"):
            seen += names(screen := web.page(links[0]))
        return seen

    seen = walk("/review/pages", "Keep", "//article", "@id")
    assert len(seen) == len(set(seen)) == 25
    seen = walk("/review/duplicates", "Prefer this one", "//article", ".//h4/a/text()")
    assert (len(seen), len(set(seen))) == (24, 23)
    edits = [RenameTag(verb="rename-tag", old=f"a:{n}", new="a:b") for n in range(50)]
    for entry in edits:
        anyio.run(add_override, library.config, entry)
    seen = walk("/review/decisions", "Undo", "//main/ul/li", "@id")
    assert seen == [f"decision-{number}" for number in range(52, 0, -1)]


@pytest.mark.slow
def test_a_translation_is_called_one_and_is_not_offered_for_hiding(web):
    web.library.call("override", "edit", 2003, "--language", "french")
    web.library.call("similar")
    pairs = web.page("/review/lookalikes").xpath("//article")
    assert {pair.findtext(".//h3"): text_of(pair).count("Hide") for pair in pairs} == {
        "A translation": 0,
        "The same pages": 2,
    }


@pytest.mark.slow
def test_duplicates_stand_side_by_side_and_the_loser_can_be_preferred(web):
    _, by_gid = web.page("/review/duplicates").xpath("//article")
    facts = [side.xpath(".//dd/text()")[:2] for side in by_gid.xpath(".//section")]
    assert facts == [["5", "500 × 700"], ["6", "250 × 350"]]
    web.click(by_gid, "Prefer this one")
    web.library.sync()
    assert "Long Valley [1010]" in web.library.winners()
    _, by_gid = web.page("/review/duplicates").xpath("//article")
    assert "because override 1 prefers it" in text_of(by_gid)
    assert len(by_gid.xpath(".//button[text() = 'Undo']")) == 1


@pytest.mark.slow
def test_a_folder_named_by_its_gid_alone_can_be_preferred(library):
    library.add("7", title="A")
    library.add("The winner [7]", title="The longer title")
    library.sync()
    web = Web(library)
    web.click(web.page("/review/duplicates"), "Prefer this one")
    library.sync()
    assert library.winners() == {"7"}


@pytest.mark.slow
def test_undoing_a_preference_brings_back_the_one_that_it_replaced(library):
    for place in "abc":
        library.add(f"{place}/Book [1]", [place])
    library.sync()
    library.call("override", "prefer", "b/Book [1]")
    (library.downloads / "b").rename(library.downloads / "moved")
    library.sync()
    web = Web(library)
    rival = web.page("/gallery", path="c/Book [1]")
    assert "Hide, with its winner" in text_of(rival)
    [toast] = web.click(rival, "Prefer").xpath("//aside")
    assert "Adds c/Book [1] Removes moved/Book [1]" in text_of(toast)
    web.click(toast, "Undo")
    library.sync()
    assert library.answer("explain", 1)["galleries"][0]["locator"] == "moved/Book [1]"
    assert [entry["about"] for entry in library.answer("override", "list")] == ["b/Book [1]"]


@pytest.mark.slow
def test_a_button_on_an_old_screen_does_not_act_on_another_gallery(library):
    def save(gid):
        write(library.downloads / "Title", {"info.json": info_json(gid)} | pages(gid, -gid))
        library.run()

    library.configure("paths", other_formats=True)
    save(1)
    web = Web(library)
    [button] = web.page("/gallery", path="Title").xpath("//button[text() = 'Hide']")
    save(2)
    answer = web.client.post(button.getparent().action, data={"key": button.get("value")})
    assert (answer.status_code, "There is no gallery 1 at Title" in answer.text) == (409, True)


@pytest.mark.slow
def test_a_long_strip_is_whole_when_it_is_large(library):
    library.add("Strip [1]", {"1.jpg": page(1, (600, 4000))})
    library.sync()
    web = Web(library)
    addresses = web.page("/gallery", path="Strip [1]").xpath(
        "//li[@id]/a//@*[name() = 'href' or name() = 'src']"
    )
    sizes = [Image.open(io.BytesIO(web.client.get(address).content)).size for address in addresses]
    assert sizes == [(600, 4000), (280, 560)]


def _retag(library, folder):
    info = folder / "galleryinfo.txt"
    info.write_text(info.read_text().replace("Tags: ", "Tags: other:new, "))


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        _retag,
        lambda library, folder: folder.rename(folder.with_name("Renamed [1]")),
        lambda library, folder: library.call("override", "hide", "1"),
        lambda library, folder: library.config.index_path.unlink(),
    ],
    ids=["retagged", "renamed", "hidden", "index lost"],
)
def test_the_pictures_of_an_open_screen_outlast_a_pass(library, change):
    library.add("Earlier [2]", 1)
    library.sync()
    folder = library.add("Book [1]", 3)
    library.sync()
    web = Web(library)
    sources = web.page("/gallery", path="Book [1]").xpath("//li[@id]//img/@src")
    change(library, folder)
    library.sync()
    assert [web.client.get(each).headers["content-type"] for each in sources] == ["image/jpeg"] * 3


@pytest.mark.slow
def test_problems_begin_with_emptied_books_and_a_lost_page_has_no_preview(web):
    web.library.add("Zero [5]", {})
    web.library.sync()
    rows = web.page("/review/problems", kind="warnings").xpath("//main/ul/li")
    assert [text_of(row) for row in rows] == [
        "Zero [5] the book has no pages",
        "Winter Orchard [1006] 6.jpg: cannot be decoded; stored unchanged",
    ]
    web.library.call("report", "--output", report := web.library.home / "report.html")
    assert "the book has no pages" in report.read_text()
    assert report.read_text().index("In 3 galleries") < report.read_text().index("In 8 galleries")
    (web.library.downloads / "Winter Orchard [1006]" / "1.jpg").write_bytes(b"changed")
    sources = web.page("/gallery", path="Winter Orchard [1006]").xpath("//main//img/@src")
    kinds = [web.client.get(source).headers["content-type"] for source in sources]
    assert [n for n, kind in enumerate(kinds, start=1) if kind != "image/jpeg"] == [1, 6]


@pytest.mark.slow
@on_both_databases
def test_metrics_and_the_api_agree_with_status(library):
    library.add_many(2)
    library.sync()
    library.add("Book [1]", 2)
    (library.add("Broken [3]") / "galleryinfo.txt").write_text("")
    library.sync()
    web, status = Web(library), library.answer("status")
    assert web.client.get("/api/status").json() == status
    found = metrics(web)
    assert found.pop("free_bytes store") > 0
    assert {name: value for name, value in found.items() if "galleries" in name and value} == {
        "galleries published": 2,
        "galleries held_back": 1,
    }
    assert (found["healthy"], found["failures_total"]) == (0, 0)
    assert found["last_pass_duration_seconds"] == status["last_pass"]["seconds"]
    assert found["store_bytes"] == status["store"]["current"]["bytes"]
    assert found["history_bytes"] == status["store"]["historical"]["bytes"] > 0
    assert found.get("catalog_bytes") == status["catalog"]["bytes"]


@pytest.mark.slow
def test_failures_are_counted_and_a_lost_catalog_leaves_the_library_open(web):
    library = web.library
    library.config.overrides_path.write_text("{")
    assert [library.call("--once").returncode for _ in range(2)] == [2, 2]
    assert "× 2" in text_of(web.page("/"))
    assert (metrics(web)["consecutive_failures"], metrics(web)["failures_total"]) == (2, 2)
    assert "Cannot use the overrides" in web.client.get("/review/pages").text
    library.config.overrides_path.unlink()
    library.sync()
    assert (metrics(web)["consecutive_failures"], metrics(web)["failures_total"]) == (0, 2)

    library.config.sqlite_path.rename(library.home / "elsewhere")
    wait_until(lambda: web.client.get("/api/status").status_code == 503)
    assert "does not exist" in text_of(web.page("/"))
    assert "In the library" in text_of(web.page("/gallery", path="Dunes [1009]"))


@pytest.mark.slow
def test_twenty_visitors_get_no_error_and_fail_no_pass(web):
    library = web.library
    library.configure("resident", settle_seconds=0)
    service = library.start()
    service.wait_for("Pass done")
    library.add_many(30)

    def visit(number):
        statuses, deadline = set(), time.monotonic() + 600  # This only ends a hang.
        while len(library.komga_names()) < 42 or not statuses:
            assert time.monotonic() < deadline, service.log.read_text()
            statuses |= {web.client.get(SCREENS[(number := number + 1) % len(SCREENS)]).status_code}
        return statuses

    with ThreadPoolExecutor(20) as threads:
        assert set.union(*threads.map(visit, range(20))) == {200}
    assert (service.logged("Pass failed"), metrics(web)["healthy"]) == ([], 1)


@pytest.mark.slow
def test_the_lists_are_read_while_the_catalog_is_locked(web):
    with closing(sqlite3.connect(web.library.config.sqlite_path)) as writer:
        web.page("/"), web.page("/gallery", path="Dunes [1009]")
        writer.execute("BEGIN EXCLUSIVE")
        for path in ("/", "/library", "/review/duplicates", "/gallery?path=Dunes+[1009]"):
            assert "locked" not in text_of(web.page(path))


@pytest.mark.slow
def test_a_pass_that_is_asked_for_does_not_wait_for_the_rate_limit(library):
    library.configure("resident", settle_seconds=0, catalog_mb_per_day=1e-6)
    library.add("Book [1]")
    service = library.start()
    service.wait_for("Pass done")
    library.add("Book [2]")
    wait_until(lambda: len(library.komga_names()) == 2)
    library.add("Book [3]")
    service.wait_for("Changes wait for resident.catalog_mb_per_day")
    web = Web(library)
    wait_until(lambda: "1 added, 0 changed and 0 removed wait" in text_of(web.page("/")))
    web.click(web.page("/"), "Scan now")
    wait_until(lambda: len(library.komga_names()) == 3)


async def test_visitors_share_one_costly_answer_and_are_not_kept_waiting_for_the_next():
    calls, stamp, go = [], [1], anyio.Event()

    async def find():
        calls.append(stamp[0])
        await go.wait()
        return calls[-1]

    async with anyio.create_task_group() as tasks:
        latest = Cached(find, lambda: stamp[0], tasks)
        async with anyio.create_task_group() as visitors:
            for _ in range(20):
                visitors.start_soon(latest.get, 0)
            await anyio.wait_all_tasks_blocked()
            go.set()
        stamp[0], go = 2, anyio.Event()
        assert await latest.get(0) == 1
        go.set()
        assert (await latest.get(60), calls) == (2, [1, 2])


async def test_two_thumbnails_are_made_at_once(monkeypatch, tmp_path):
    begun = []

    async def never_done(*arguments):
        begun.append(arguments)
        await anyio.sleep_forever()

    monkeypatch.setattr(pictures.Thumbnails, "_run", never_done)
    maker = pictures.Thumbnails(pool=None, budget=None)
    async with anyio.create_task_group() as tasks:
        for number in range(9):
            file = SourceFile("", "", str(number), Signature(0, 0, 0, 0, 0))
            tasks.start_soon(maker.thumbnail, pictures.Original(tmp_path, file), 100)
        await anyio.wait_all_tasks_blocked()
        tasks.cancel_scope.cancel()
    assert len(begun) == 2
