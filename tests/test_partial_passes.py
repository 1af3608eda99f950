"""Any series of partial passes gives the same plan as a full pass over the final state."""

import itertools
import random
import shutil
from collections import Counter

import pytest

from support.checker import sha256
from support.downloaders import info_json, zipped
from support.galleries import page

SHELVES = ("", "a/", "a/b/", "c/")
PLAN = """SELECT locator, accepted.gid, content, selected, keeps_spam, artifact, state, winner,
    shared, overrides, problem
FROM galleries LEFT JOIN accepted USING (locator) WHERE NOT is_gone ORDER BY locator"""
# These depend on which gallery came first, so only a library with the same history shares them.
NAMES = "SELECT locator, name, duplicate_of, friendly_name FROM accepted ORDER BY locator"


def plan_of(library, *queries):
    path = library.config.index_path
    return [library.query(path, query) for query in (PLAN, "SELECT * FROM spam", *queries)]


def copies_of(library):
    return {name: sha256(library.komga / name) for name in library.komga_names()}


class Changes:
    """Seeded changes to a small library, in which gids, pages and names often coincide."""

    def __init__(self, library, seed):
        self.library, self.random = library, random.Random(seed)
        self.locators, self.lengths = [], itertools.count(1)
        self.gids = {}

    def add(self):
        return self._write(self._new_locator())

    def edit(self):
        return self._write(self.random.choice(self.locators))

    def move(self):
        old = self.random.choice(self.locators)
        new = self.random.choice(SHELVES) + old.rpartition("/")[2].swapcase()
        if new in self.locators:
            return []
        (target := self.library.downloads / new).parent.mkdir(parents=True, exist_ok=True)
        (self.library.downloads / old).rename(target)
        self.locators[self.locators.index(old)] = new
        return self.random.choice([[old, new], [new]])

    def remove(self):
        if len(self.locators) < 6:
            return []
        self._delete(locator := self.random.choice(self.locators))
        return [locator]

    def override_a_gallery(self):
        verb = self.random.choice(["hide", "prefer"])
        self.library.call("override", verb, self.random.choice(self.locators))
        return []

    def override_a_page(self):
        (file := self.library.home / "page.jpg").write_bytes(page(self.random.choice("ABC")))
        self.library.call("override", self.random.choice(["keep-page", "drop-page"]), file)
        return []

    def undo(self):
        if entries := self.library.answer("override", "list"):
            self.library.call("override", "undo", self.random.choice(entries)["id"])
        return []

    def _new_locator(self):
        # An archive has its gid inside, so galleries that are unrelated can have one name.
        name = self.random.choice([*[f"Book [{self.random.randint(1, 12)}]"] * 2, "Book.zip"])
        return self.random.choice(SHELVES) + name

    def _write(self, locator):
        if locator in self.locators:
            self._delete(locator)
        self.locators.append(locator)
        choose = self.random
        own = choose.choice("abcdefghijkl")
        labels = [own, own * 2, own * 3, *choose.sample("ABCDE", choose.randint(1, 2))]
        # No two titles are as long, since a tie goes to whichever gallery came first.
        length = choose.randint(0, 2) * 70 + next(self.lengths)
        info = {"title": "t" * length, "tags": f"artist:{choose.choice('stuvwxyz')}"}
        if locator.lower().endswith(".zip"):
            gid = self.gids.setdefault(locator, choose.randint(1, 40))
            files = {f"{n}.jpg": page(label) for n, label in enumerate(labels)}
            (path := self.library.downloads / locator).parent.mkdir(parents=True, exist_ok=True)
            files["info.json"] = info_json(gid, title=info["title"], tags=[info["tags"]])
            path.write_bytes(zipped(files))
        else:
            self.library.add(locator, labels, **info)
        return [choose.choice([locator, locator, locator.partition("/")[0]])]

    def _delete(self, locator):
        path = self.library.downloads / locator
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.locators.remove(locator)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.quick_cases(0)
def test_partial_passes_give_the_plan_of_a_full_pass(new_library, aged_files, seed):
    library, seen = new_library(), Counter()
    library.configure("paths", other_formats=True, cbz_folders="{artist}" if seed % 2 else None)
    library.configure("resident", komga_first=True, catalog_mb_per_day=0.001)
    changes = Changes(library, seed)
    for _ in range(8):
        changes.add()
    library.run()
    kinds = [changes.add, changes.edit, changes.edit, changes.override_a_page, changes.undo] * 2
    kinds += [changes.move, changes.remove, changes.override_a_gallery]
    for length in (1, 2, 1, 6, 1, 2, 1, 2, 1, 3):
        for _ in range(length):
            named = [name for kind in changes.random.sample(kinds, 2) for name in kind()]
            seen["copies"] += library.run_partial(*named).komga_changes
            seen["scanned"] += library.logged("Scan done")[0]["galleries"] < len(changes.locators)
        partial = plan_of(library, NAMES), copies_of(library)
        assert library.run(rate_limited=length != 6).books_built == 0
        assert (plan_of(library, NAMES), copies_of(library)) == partial
    assert seen["copies"] > 10 and seen["scanned"] > 6

    fresh = new_library()
    fresh.configure("paths", download_path=library.downloads, other_formats=True)
    fresh.store.mkdir()
    if library.config.overrides_path.exists():
        shutil.copy(library.config.overrides_path, fresh.store)
    fresh.run()
    assert plan_of(fresh) == plan_of(library)
