"""A year with a messy collection, through the real service and the forms of its web page.

Each week changes the downloads. Every other week makes a decision, and waits until Komga's folder
and the web page agree with what the test itself knows. The end is compared with a fresh import.
"""

import io
import itertools
import json
import random
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from lxml import etree

from support import wait_until
from support.checker import rot
from support.collection import ADVERT, DOWNLOADS, SCANS, SERIES, SHELVES, Collection
from support.galleries import page
from support.library import Library
from support.web import Web, parsed, text_of

pytestmark = pytest.mark.slow

SEED = 1
SECOND = 1 / 86_400


def eventually(condition):
    """Poll slowly, since each look costs the service time too."""
    return wait_until(condition, seconds=120, interval=0.25)


def books_in(folder):
    books = {}
    for path in folder.rglob("*.cbz"):
        with suppress(FileNotFoundError):  # A pass has just moved it.
            books[str(path.relative_to(folder))] = path.read_bytes()
    return books


@cache
def members(book):
    with zipfile.ZipFile(io.BytesIO(book)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pages_of(book):
    return frozenset(data for name, data in members(book).items() if name.endswith(".jpg"))


def parameter(address, name):
    return parse_qs(urlsplit(address).query)[name][0]


class Year:
    def __init__(self, library):
        self.library, self.rng, self.week = library, random.Random(SEED), 0
        self.collection = Collection(library.downloads, self.rng)
        self.items, self.removed, self.rewritten = self.collection.items, [], set()
        # The user's decisions, and for each override's number a function that forgets it.
        self.hidden, self.preferred, self.dropped, self.edited = set(), set(), {ADVERT}, {}
        self.undoable = {}

    # What the library should be.

    def wanted_pages(self):
        originals = {item.gid for item in self.items if not item.is_resample}
        originals -= {item.gid for item in self.preferred & {*self.items} if item.is_resample}
        shown = [item for item in self.items if item.is_resample != (item.gid in originals)]
        return {data for item in {*shown} - self.hidden for data in item.pages} - self.dropped

    def wanted_states(self, item):
        if item in self.hidden:
            return ["hidden"]
        may_lose = item.is_related and item not in self.preferred
        return ["published", "duplicate", "superseded"] if may_lose else ["published"]

    def faults_in_komga(self):
        books = books_in(self.library.komga).values()
        wanted, found = self.wanted_pages(), {data for book in books for data in pages_of(book)}
        yield from (f"{i.locator} lacks pages" for i in self.items if {*i.pages} & wanted - found)
        yield from (f"An unwanted page: {data[:60]}" for data in found - wanted)
        if len({*map(pages_of, books)}) < len(books):
            yield "A book is there twice"
        for ((item, element), text), book in itertools.product(self.edited.items(), books):
            if item.pages[0] in pages_of(book):
                info = etree.fromstring(members(book)["ComicInfo.xml"])
                yield from [f"{item.locator} lost its {element}"] * (info.findtext(element) != text)

    def faults_on_the_page(self):
        wanted = {item.locator: self.wanted_states(item) for item in self.items}
        wanted |= dict.fromkeys(self.collection.flawed, ("held back", "not imported"))
        states = self.states()
        for locator in wanted | states:
            if states.get(locator) not in wanted.get(locator, ()):
                yield f"{locator} is {states.get(locator, 'not listed')}"

    def settle(self):
        def faults():
            return [*self.faults_in_komga()] or [*self.faults_on_the_page()]

        try:
            eventually(lambda: not faults())
        except AssertionError:
            pytest.fail(f"In week {self.week}: {faults()}")

    # The service and its page.

    def start(self):
        self.web = Web(self.library, command=("--web",))
        self.web.process.wait_for("Pass done")

    def logged(self, event):
        return [entry for process in self.library.processes for entry in process.logged(event)]

    def results(self, job):
        return [entry["result"] for entry in self.logged("Job done") if entry["job"] == job]

    def states(self):
        """Read each gallery's badges from the library's screens."""
        states, addresses = {}, ["/library"]
        while addresses:
            screen = self.web.page(addresses[0])
            for cover in screen.xpath("//a[@class='cover']"):
                badges = cover.xpath("../span[contains(@class, 'badge ')]/text()")
                states[parameter(cover.get("href"), "path")] = ", ".join(badges) or "published"
            addresses = screen.xpath("//a[@rel='next']/@href")
        return states

    def screen_of(self, item, **params):
        return self.web.page("/gallery", path=item.locator, **params)

    def submit(self, screen, name, **fields):
        """Fill in a form and send it, and say yes if it asks."""
        [form] = screen.xpath("//form[input[@name='action'][@value=$name]]", name=name)
        screen = parsed(self.web.client.post(form.action, data=dict(form.form_values()) | fields))
        for answer in screen.xpath("//button[@name='confirmed']/@value"):
            return self.submit(screen, name, confirmed=answer)
        return screen

    def decided(self, screen, forget):
        self.undoable[parameter(screen.base_url, "done")] = forget

    def scan_now(self):
        for _ in range(2):  # The first pass to end may have begun before the last change.
            [form] = eventually(lambda: self.web.page("/").xpath("//form[button='Scan now']"))
            passes = len(self.web.process.logged("Pass done"))
            self.web.click(form, "Scan now")
            self.web.process.wait_for("Pass done", passes + 1)

    # Choosing an item.

    def pick(self, condition):
        return self.rng.choice([i for i in self.items if not i.is_resample and condition(i)])

    def is_plain(self, item):
        decided = self.hidden | {edited for edited, _ in self.edited}
        return not (item.is_related or item in decided or item.pages[1] in self.dropped)

    def target(self, condition=bool):
        """Favour the items that have a relative or a decision, where more can go wrong."""
        return min((self.pick(condition) for _ in range(4)), key=self.is_plain)

    # What happens to the downloads.

    def download(self):
        self.collection.add(self.collection.new())

    def download_next_part(self):
        series, shelf = self.rng.choice([*((name, "") for name in SERIES), ("Chapter", "Saga")])
        form = self.rng.choice(["scan" if shelf else "H@H", "scan.cbz"])
        self.collection.add(self.collection.new(form, f"{series} {self.week + 4}", shelf=shelf))

    def download_again(self):
        item = self.target(lambda item: item.form.startswith("H@H"))
        self.collection.rewrite(item, downloaded=f"2025-01-01 00:{self.week:02}")
        self.rewritten.add(item)

    def download_duplicate(self):
        self.collection.add_relative(self.pick(self.is_plain))

    def download_longer_version(self):
        item = self.pick(self.is_plain)
        self.collection.add_relative(item, pages=[*item.pages, page(f"week {self.week}")])

    def rename(self):
        item = self.target()
        self.collection.move(item, name=f"{item.name} (new)")

    def move(self):
        item = self.target(lambda item: item.shelf in SHELVES)
        self.collection.move(item, shelf=self.rng.choice([s for s in SHELVES if s != item.shelf]))

    def repack(self):
        self.rewritten.add(item := self.target())
        self.collection.rewrite(item, form=self.rng.choice([*(DOWNLOADS if item.gid else SCANS)]))

    def remove(self):
        self.removed.append(item := self.target())
        self.collection.remove(item)

    def put_back(self):
        if self.removed:
            self.collection.add(self.removed.pop(0))

    def follow_a_remedy(self):
        for locator, (flaw, _) in [*self.collection.flawed.items()][:1]:
            assert flaw.remedy in text_of(self.web.page("/gallery", path=locator))
            self.collection.repair(locator)

    # The user's decisions.

    def edit(self):
        item, title = self.pick(self.is_plain), f"Edited <in> week {self.week} & 週"
        screen = self.submit(self.screen_of(item, edit=1), "gallery", title=title)
        self.edited[item, "Title"] = title
        self.decided(screen, lambda: self.edited.pop((item, "Title")))

    def make_series(self):
        items, name = {self.pick(self.is_plain): None for _ in range(3)}, f"Set {self.week}"
        gids = [self.screen_of(item, edit=1).find(".//input[@name='gid']").value for item in items]
        screen = self.submit(self.web.page("/edit", gid=gids), "series", series=name, numbered="on")
        self.edited |= {(item, "Series"): name for item in items}
        self.decided(screen, lambda: [self.edited.pop((item, "Series")) for item in items])

    def hide(self):
        self.hidden.add(item := self.pick(self.is_plain))
        self.decided(self.web.click(self.screen_of(item), "Hide"), lambda: self.hidden.remove(item))

    def prefer(self, item=None):
        def has_twin(item):
            twins = {other for other in self.items if other.pages[0] == item.pages[0]}
            return len(twins) > 1 and not twins & self.preferred

        self.preferred.add(item := item or self.pick(has_twin))
        screen = self.web.click(self.screen_of(item), "Prefer")
        self.decided(screen, lambda: self.preferred.remove(item))

    def drop_page(self):
        item = self.pick(self.is_plain)
        screen = self.web.click(self.screen_of(item).get_element_by_id("file-2"), "Drop")
        self.dropped.add(item.pages[1])
        self.decided(screen, lambda: self.dropped.remove(item.pages[1]))

    def undo(self):
        number = self.rng.choice([*self.undoable])
        path = f"//li[.//small[starts-with(., 'Override {number},')]]"
        self.web.click(self.web.page("/review/decisions").xpath(path)[0], "Undo")
        self.undoable.pop(number)()

    # What happens once or twice a year.

    def hide_lookalikes(self):
        path = "//section[p='The other'][contains(h4, 'at 200px')]"
        eventually(lambda: len(self.web.page("/review/lookalikes").xpath(path)) == 2)
        for side in self.web.page("/review/lookalikes").xpath(path):
            self.web.click(side, "Hide this one")
        self.hidden |= {item for item in self.items if "at 200px" in item.title}

    def prefer_resample(self):
        self.prefer(next(item for item in self.items if item.is_resample))

    def keep_advert(self):
        [card] = self.web.page("/review/pages").xpath("//article[contains(.//h3, 'artists')]")
        self.dropped.remove(ADVERT)
        self.decided(self.web.click(card, "Keep"), lambda: self.dropped.add(ADVERT))

    def restart(self):
        assert self.web.process.stop() == 0
        self.rename()
        self.start()

    def kill(self):
        built = len(self.web.process.logged("Book built"))
        for _ in range(5):
            self.download()
        self.web.process.wait_for("Book built", built + 1)
        self.web.process.stop(signal.SIGKILL)
        self.start()

    def lose_index(self):
        assert self.web.process.stop() == 0
        self.library.config.index_path.unlink()
        self.start()

    def damage_books(self):
        """One book can be repaired from its copy, and the other has to be built again."""
        self.scan_now()
        items = self.rng.sample([*filter(self.is_plain, self.items)], 2)
        one, other = (self.library.answer("explain", i.locator)["galleries"][0] for i in items)
        paths = map(Path, (one["book"], other["book"], other["komga"]))
        sound = {path: path.read_bytes() for path in paths}
        for path in sound:
            rot(path)
        eventually(lambda: all(path.read_bytes() == sound[path] for path in sound))

    def lose_share(self):
        """Leave its folder empty for a while, as an unmounted share does."""
        share, books = self.library.downloads / "Share", books_in(self.library.komga)
        share.rename(away := self.library.home / "away")
        share.mkdir()
        eventually(lambda: "Check its mount" in text_of(self.web.page("/review/problems")))
        self.scan_now()
        assert books_in(self.library.komga) == books
        away.rename(share)

    def live(self):
        changes = [self.download, self.download_next_part, self.download_again]
        changes += [self.download_duplicate, self.download_longer_version]
        changes += [self.rename, self.move, self.repack, self.remove, self.put_back]
        decisions = itertools.cycle(
            [self.edit, self.hide, self.make_series, self.prefer, self.drop_page, self.undo]
        )
        calendar = {
            1: self.hide_lookalikes,
            5: self.prefer_resample,
            9: self.restart,
            15: self.damage_books,
            19: self.kill,
            23: self.keep_advert,
            29: self.lose_index,
            35: self.lose_share,
            41: self.scan_now,
            47: self.restart,
        }
        for self.week in range(1, 53):
            if self.week % 2:
                self.settle()
                if event := calendar.get(self.week):
                    event()
                    self.settle()
                next(decisions)()
                self.follow_a_remedy()
            for change in self.rng.sample(changes, 3):
                change()
        self.settle()


@pytest.fixture
def library(tmp_path):
    catalog = {"sql_type": "sqlite", "database": str(tmp_path / "home" / "catalog.sqlite3")}
    library = Library(tmp_path / "home", catalog)
    library.config_file.unlink()
    yield library
    for process in library.processes:
        process.destroy()


def quickstart(library):
    """Set the library up as the manual says, and then shorten its intervals."""
    command = [sys.executable, "-m", "h2hdb_ingest", "quickstart", library.downloads]
    command += ["--into", library.home, "--layout", "series"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    library.settings = json.loads(library.config_file.read_text())
    library.configure("resident", settle_seconds=0.2, poll_seconds=0.5, catalog_mb_per_day=20)
    library.configure("retention", history_days=20 * SECOND)
    library.configure("schedule", compact_days=40 * SECOND, similar_days=40 * SECOND)
    library.configure("schedule", verify_days=5 * SECOND, backup_days=5 * SECOND)


def import_afresh(library, fresh, backup):
    for section in ("paths", "books", "deduplication", "resident"):
        fresh.configure(section, **library.settings[section])
    fresh.configure("paths", cbz_path=fresh.komga, artifact_store_path=fresh.store)
    assert fresh.call("restore", backup).returncode == 0
    assert fresh.call("--once").returncode == 0
    return books_in(fresh.komga)


def test_a_year_ends_like_a_fresh_import_with_the_same_decisions(library, new_library):
    year = Year(library)
    year.collection.fill()
    quickstart(library)
    year.start()
    year.live()

    year.scan_now()
    backups = len(year.results("backup"))
    eventually(lambda: len(year.results("backup")) > backups)
    status = year.web.client.get("/api/status").json()
    assert year.web.process.stop() == 0
    conditions = {c["name"] for c in status["health"]["conditions"] if c["level"] != "waiting"}
    assert conditions <= {"changed_copies"}  # A pass may have seen the damaged copy first.
    assert year.collection.flawed == {}
    assert {*status["queued_downloads"]} <= {item.gid for item in year.removed}
    assert year.logged("Pass failed") == year.logged("Job failed") == []
    assert year.logged("Deleted the old catalog") and year.logged("Pruned history")
    assert library.call("verify").returncode == 0

    lived = books_in(library.komga)
    imported = import_afresh(library, new_library(), max((library.home / "backups").iterdir()))
    assert lived.keys() == imported.keys()
    for path in (path for path in lived if lived[path] != imported[path]):
        # A book that is kept through a repeat download or a repack still has the older
        # galleryinfo.txt, and the older source's digest in its ZIP comment.
        assert any(item.pages[0] in pages_of(lived[path]) for item in year.rewritten), path
        ignored = {"galleryinfo.txt": None}
        assert members(lived[path]) | ignored == members(imported[path]) | ignored, path
