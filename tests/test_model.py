"""Random histories, interruptions included, against a plain in-memory model of the library."""

import contextlib
import zipfile
from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from support import faults
from support.galleries import page

INTERRUPTIONS = [
    "h2hdb_ingest.store.artifacts:Store.add",
    "h2hdb:H2HDB.stage_catalog_file_chunks",
    "h2hdb:H2HDB.seal_catalog_build",
    "h2hdb_ingest.index.plan:Plan.promote",
    "h2hdb_ingest.komga.projection.place_copy",
    "h2hdb:H2HDB.acknowledge_catalog_projection_finalized",
]


@dataclass(frozen=True)
class Gallery:
    gid: int
    pages: tuple[str, ...]
    title_length: int
    artist: str


galleries = st.builds(
    Gallery,
    gid=st.integers(1, 4),
    pages=st.tuples(st.sampled_from("abc")) | st.tuples(st.sampled_from("abc"), st.just("advert")),
    title_length=st.integers(1, 2),
    artist=st.sampled_from("xyz"),
)
names = st.sampled_from("PQRSTU")


def unrelated_artists(galleries, label):
    """With so few pages, only equal galleries are uploads of one work."""
    works = {}
    for gallery in sorted(galleries, key=lambda gallery: (gallery.artist, gallery.pages)):
        if label in gallery.pages:
            works.setdefault(gallery.pages, gallery.artist)
    return set(works.values())


def decide(folders, incumbents):
    """The pages of each winner, by the rules as the documentation gives them."""
    counts = Counter(label for gallery in folders.values() for label in gallery.pages)
    artists = {label: unrelated_artists(folders.values(), label) for label in counts}
    spam = {label for label in counts if counts[label] >= 3 and len(artists[label]) > 2}
    kept = {name: tuple(p for p in g.pages if p not in spam) for name, g in folders.items()}
    kept = {name: pages or folders[name].pages for name, pages in kept.items()}

    def best(candidates, is_incumbent):
        return max(
            candidates, key=lambda n: (folders[n].title_length, is_incumbent(n), folders[n].gid, n)
        )

    owners = {
        best([n for n in kept if kept[n] == pages], lambda n: incumbents.get(n) == kept[n])
        for pages in kept.values()
    }
    winners = {
        best([n for n in owners if folders[n].gid == folders[name].gid], incumbents.__contains__)
        for name in owners
    }
    return {name: kept[name] for name in winners}


class Interrupted(BaseException):
    pass


class History(RuleBasedStateMachine):
    def __init__(self, library):
        super().__init__()
        self.library = library
        self.folders, self.winners = {}, {}
        self.published_gids, self.deletion_requests = set(), set()

    @initialize(first=st.lists(galleries, min_size=3, max_size=5))
    def begin(self, first):
        for title, gallery in zip("PQRST", first, strict=False):
            self.add_or_edit(title, gallery)

    @rule(title=names, gallery=galleries)
    def add_or_edit(self, title, gallery):
        name = f"{title} [{gallery.gid}]"
        if name in self.folders:
            self.library.remove(name)
        self.folders[name] = gallery
        info = {"title": "t" * gallery.title_length, "tags": f"artist:{gallery.artist}"}
        self.library.add(name, gallery.pages, **info)

    @rule(
        choice=st.runner().flatmap(lambda self: st.sampled_from(sorted(self.folders))), title=names
    )
    def rename(self, choice, title):
        if (name := f"{title} [{self.folders[choice].gid}]") not in self.folders:
            (self.library.downloads / choice).rename(self.library.downloads / name)
            self.folders[name] = self.folders.pop(choice)

    @rule(
        choice=st.runner().flatmap(lambda self: st.sampled_from(sorted(self.folders))),
        ask=st.booleans(),
    )
    def remove(self, choice, ask):
        if len(self.folders) > 1:
            gid = self.folders.pop(choice).gid
            self.library.remove(choice)
            if ask:
                self.library.core.request_gallery_deletion(gid)
                self.deletion_requests.add(gid)

    @rule(point=st.sampled_from(INTERRUPTIONS))
    def interrupted_pass(self, point):
        def interrupt():
            raise Interrupted

        before = self.library.core.get_catalog_source_revision().revision
        with pytest.MonkeyPatch.context() as patch:
            faults.wrap(point, "after", interrupt, setattr=patch.setattr)
            with contextlib.suppress(Interrupted):
                self.library.run()
        if self.library.core.get_catalog_source_revision().revision != before:
            self._publish()

    @rule()
    def whole_pass(self):
        self._publish()
        self.library.sync()
        assert set(self.library.sources()) == set(self.folders)
        assert self.library.komga_names() == {f"{name}.cbz" for name in self.winners}
        for name, labels in self.winners.items():
            with zipfile.ZipFile(self.library.komga / f"{name}.cbz") as book:
                pages = [book.read(member) for member in book.namelist() if member.endswith(".jpg")]
            assert pages == [page(label) for label in labels]

    def _publish(self):
        gids = {gallery.gid for gallery in self.folders.values()}
        self.library.expected_downloads |= self.published_gids - gids - self.deletion_requests
        self.library.expected_downloads -= gids
        self.published_gids, self.deletion_requests = gids, self.deletion_requests & gids
        self.winners = decide(self.folders, self.winners)

    def teardown(self):
        if self.folders:
            self.whole_pass()


def test_any_history_ends_as_the_model_says(new_library):
    brief = settings(max_examples=8, stateful_step_count=14, phases=[Phase.generate])
    run_state_machine_as_test(lambda: History(new_library()), settings=brief)
