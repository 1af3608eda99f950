"""Random histories, kills included, against a plain in-memory model of the library."""

import contextlib
import itertools
import shutil
import signal
import zipfile
from collections import Counter
from dataclasses import dataclass, replace

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from h2hdb_ingest.operations import compact
from h2hdb_ingest.steps import instalments
from support import faults, wait_until
from support.checker import sha256, signatures
from support.downloaders import zipped
from support.galleries import galleryinfo, page

pytestmark = pytest.mark.slow

INTERRUPTIONS = [
    "h2hdb_ingest.store.artifacts:Store.add",
    "h2hdb:H2HDB.stage_catalog_file_chunks",
    "h2hdb:H2HDB.seal_catalog_build",
    "h2hdb_ingest.index.plan:Plan.mark_published",
    "h2hdb_ingest.komga.projection.place_copy",
    "h2hdb:H2HDB.acknowledge_catalog_projection_finalized",
]
LAYOUTS = {None: "", "{artist}": "{0.artist}/", "{gid}/{artist}": "{0.gid}/{0.artist}/"}


@dataclass(frozen=True)
class Gallery:
    gid: int
    pages: tuple[str, ...]
    title_length: int
    artist: str
    is_packed: bool


galleries = st.builds(
    Gallery,
    gid=st.integers(1, 4),
    pages=st.tuples(st.sampled_from("abc")) | st.tuples(st.sampled_from("abc"), st.just("advert")),
    title_length=st.integers(1, 2),
    artist=st.sampled_from("xyz"),
    is_packed=st.booleans(),
)
titles = st.sampled_from("PQRSTU")
present = st.runner().flatmap(lambda self: st.sampled_from(sorted(self.folders)))


def unrelated_artists(galleries, label):
    """With so few pages, only equal galleries are uploads of one work."""
    works = {}
    for gallery in sorted(galleries, key=lambda gallery: (gallery.artist, gallery.pages)):
        if label in gallery.pages:
            works.setdefault(gallery.pages, gallery.artist)
    return set(works.values())


def kept_pages(folders, advert):
    """`advert` is the verb of the override about that page, if there is one."""
    counts = Counter(label for gallery in folders.values() for label in gallery.pages)
    artists = {label: unrelated_artists(folders.values(), label) for label in counts}
    spam = {label for label in counts if counts[label] >= 3 and len(artists[label]) > 2}
    keeps_spam = {name for name, gallery in folders.items() if spam.issuperset(gallery.pages)}
    spam -= {"advert"} if advert else set()
    own = {name: g.pages[:1] if advert == "drop-page" else g.pages for name, g in folders.items()}
    return {
        name: pages if name in keeps_spam else tuple(p for p in pages if p not in spam)
        for name, pages in own.items()
    }


def visible(folders, kept, hidden):
    """`hidden` has the name and the contents that each gid's hidden folder had at the time."""
    contents = {content for _, *pages in hidden.values() for content in pages}
    for gid, (named, *pages) in hidden.items():
        scores = {
            name: (gallery.pages in pages, name == named)
            for name, gallery in folders.items()
            if gallery.gid == gid
        }
        contents |= {
            kept[n] for n in scores if scores[n] == max(scores.values()) and any(scores[n])
        }
    return {
        name: kept[name]
        for name, gallery in folders.items()
        if gallery.gid not in hidden and contents.isdisjoint([kept[name], gallery.pages])
    }


def decide(folders, kept, incumbents, preferred):
    """The pages of each winner, by the rules as the documentation gives them."""

    def best(candidates, is_incumbent):
        return max(
            candidates,
            key=lambda n: (
                n == preferred,
                folders[n].title_length,
                is_incumbent(n),
                folders[n].gid,
                n,
            ),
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
    def __init__(self, library, steps_taken, komga_first):
        super().__init__()
        self.library, self.steps_taken, self.komga_first = library, steps_taken, komga_first
        self.folders, self.winners = {}, {}
        self.advert, self.hidden, self.preferred = None, {}, None
        self.published_gids, self.deletion_requests = set(), set()
        # The gids that were ever removed, and ever hidden.
        self.removed_gids, self.hidden_gids = set(), set()
        self.book_hashes, self.serial = set(), itertools.count()
        # The folders that a watcher would name, or None if the service would make a full pass.
        self.changed = None

    @initialize(first=st.lists(galleries, min_size=3, max_size=5), in_instalments=st.booleans())
    def begin(self, first, in_instalments):
        self.library.configure("resident", komga_first=self.komga_first)
        self.in_instalments = in_instalments
        self.steps_taken["instalments"] += in_instalments
        self.library.configure("paths", other_formats=True)
        self.library.configure("resident", instalments=in_instalments)
        self.library.put_operator_file("notes.txt")
        for title, gallery in zip("PQRST", first, strict=False):
            self.add_or_edit(title, gallery)

    @rule(title=titles, gallery=galleries)
    def add_or_edit(self, title, gallery):
        if self.in_instalments or self.komga_first:  # These may break an exact tie differently.
            gallery = replace(gallery, title_length=gallery.title_length * 100 + next(self.serial))
        self._write(title, gallery)

    @rule(name=present, artist=st.sampled_from("xyz"))
    def retag(self, name, artist):
        self.steps_taken["retag"] += 1
        self._write(name[0], replace(self.folders[name], artist=artist))

    @rule(name=present)
    def pack_or_unpack(self, name):
        self.steps_taken["repack"] += 1
        self._write(
            name[0], replace(self.folders[name], is_packed=not self.folders[name].is_packed)
        )

    @rule(name=present, title=titles)
    def rename(self, name, title):
        if not any(other.startswith(title + name[1:5]) for other in self.folders):
            (self.library.downloads / name).rename(self.library.downloads / (title + name[1:]))
            self.folders[title + name[1:]] = self.folders.pop(name)
            self._note_change(name, title + name[1:])

    @rule(name=present, ask=st.booleans())
    def remove(self, name, ask):
        if len(self.folders) > 1:
            self.removed_gids.add(gid := self._delete(name).gid)
            if ask:
                self.library.core.request_gallery_deletion(gid)
                self.deletion_requests.add(gid)

    @rule(verb=st.sampled_from(["keep-page", "drop-page"]))
    def override_the_advert(self, verb):
        (advert := self.library.home / "advert.jpg").write_bytes(page("advert"))
        if self._command("override", verb, advert):
            self.advert = verb

    @rule(name=present)
    def hide(self, name):
        self.whole_pass()
        if (gallery := self.folders[name]).gid not in self.hidden and name in self._visible():
            assert self._command("override", "hide", name)
            self.hidden[gallery.gid] = [name, self._visible()[name], gallery.pages]

    @rule(name=present)
    def prefer_for_one_pass(self, name):
        self.whole_pass()
        if name in self._visible() and self._command("override", "prefer", name):
            self.preferred, before = name, self.winners
            self.whole_pass()
            assert self._command(
                "override", "undo", self.library.answer("override", "list")[-1]["id"]
            )
            self.preferred, self.winners = None, before
            self.whole_pass()

    @rule()
    def undo_all(self):
        if self.advert or self.hidden:
            assert self._command("override", "undo", "--all")
            self.advert, self.hidden = None, {}
            # Ties go back to earlier winners, which test_decisions.py checks.
            self.library.run()
            self.winners = {name: self._visible()[name] for name in self.library.winners()}
            self.whole_pass()

    @rule(layout=st.sampled_from(list(LAYOUTS)))
    def change_layout(self, layout):
        self.steps_taken["layout"] += 1
        self.library.configure("paths", cbz_folders=layout)
        self.changed = None

    @precondition(lambda self: self.komga_first)
    @rule()
    def switch_komga_first(self):
        self.library.configure("resident", komga_first=not self.library.config.is_komga_first)
        self.changed = None

    @precondition(lambda self: self.library.config.is_komga_first)
    @rule(title=titles, gallery=galleries)
    def change_and_make_a_partial_pass(self, title, gallery):
        if self.changed is None:
            self.whole_pass()
        self.add_or_edit(title, gallery)
        revision = self.library.revision
        with self._downloads_untouched():
            assert self.library.run_partial(*self.changed).revision == revision
        self.steps_taken["partial"] += 1
        self.changed = set()
        self.winners = decide(self.folders, self._visible(), self.winners, self.preferred)
        self._check_komga()

    @rule()
    def prune(self):
        if self._command("prune", "--older-than", 0):
            self.library.ever_published.clear()

    @rule()
    def compact(self):
        self.whole_pass()
        assert self._command("compact")

    @rule(point=st.sampled_from(INTERRUPTIONS), kill=st.booleans())
    def interrupted_pass(self, point, kill):
        def interrupt():
            raise Interrupted

        before, self.changed = self.library.core.get_catalog_source_revision().revision, None
        with self._downloads_untouched(), pytest.MonkeyPatch.context() as patch:
            if kill:
                victim = self.library.start("--once", fault=[point, "after", 1, "SIGKILL"])
                assert victim.wait(60) in (0, -signal.SIGKILL), victim.log.read_text()
                self.steps_taken["kill"] += bool(victim.returncode)
                wait_until(lambda: not victim.family())
            else:
                faults.wrap(point, "after", interrupt, setattr=patch.setattr)
                with contextlib.suppress(Interrupted):
                    self.library.run(instalments=self.in_instalments)
        if self.library.core.get_catalog_source_revision().revision != before:
            self._note_publication()

    @rule()
    def whole_pass(self):
        library = self.library
        with self._downloads_untouched():
            library.run(instalments=self.in_instalments)
        self._note_publication()
        assert set(library.sources()) == set(self._visible())
        # A hidden gid is never queued. Whether it is after it has also gone is left open.
        unsure = self.hidden_gids - {gallery.gid for gallery in self.folders.values()}
        library.expected_downloads -= self.hidden_gids
        library.expected_downloads |= self._queued() & unsure
        library.check()
        self.changed = set()
        self._check_komga()

    @invariant()
    def nothing_is_lost_or_shown_too_early(self):
        library = self.library
        for publication in library.publications().values():
            [book] = publication.artifacts
            library.ever_published[book.location] = book.sha256, book.size_bytes
            self.book_hashes.add(book.sha256)
        assert all(sha256(book) == kept for book, (kept, _) in library.ever_published.items())
        for copy in library.komga.rglob("*.cbz"):
            if self.komga_first:
                assert any(library.store.glob(f"*-{sha256(copy)}.cbz"))
            else:
                assert self.in_instalments or sha256(copy) in self.book_hashes
            assert copy.stat().st_nlink == 1
        assert (library.komga / "notes.txt").read_bytes() == library.operator_files["notes.txt"]
        assert self._queued() <= self.removed_gids | self.hidden_gids

    def teardown(self):
        if self.folders:
            self.whole_pass()

    def _check_komga(self):
        layout = LAYOUTS[self.library.config.paths.cbz_folders]
        books = {f"{layout.format(self.folders[n])}{n[:5]}.cbz": p for n, p in self.winners.items()}
        assert self.library.komga_names() == set(books)
        for path, labels in books.items():
            with zipfile.ZipFile(self.library.komga / path) as book:
                pages = [book.read(member) for member in book.namelist() if member.endswith(".jpg")]
            assert pages == [page(label) for label in labels]

    def _note_change(self, *names):
        if self.changed is not None:
            self.changed.update(names)

    def _write(self, title, gallery):
        stem = f"{title} [{gallery.gid}]"
        for name in {stem, f"{stem}.zip"} & {*self.folders}:
            self._delete(name)
        info = {"title": "t" * gallery.title_length, "tags": f"artist:{gallery.artist}"}
        if gallery.is_packed:
            files = {f"{n}.jpg": page(label) for n, label in enumerate(gallery.pages)}
            files["galleryinfo.txt"] = galleryinfo(**info).encode()
            (self.library.downloads / f"{stem}.zip").write_bytes(zipped(files))
        else:
            self.library.add(stem, gallery.pages, **info)
        self.folders[stem + ".zip" * gallery.is_packed] = gallery
        self._note_change(stem + ".zip" * gallery.is_packed)

    def _delete(self, name):
        path = self.library.downloads / name
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        self._note_change(name)
        return self.folders.pop(name)

    def _command(self, *arguments):
        """Return True if the command succeeded. It may be refused, as before the first pass."""
        with self._downloads_untouched():
            done = self.library.call(*arguments)
        assert done.returncode in (0, 2) or "no index" in done.stderr, done.stderr
        self.steps_taken[arguments[arguments[0] == "override"]] += done.returncode == 0
        return done.returncode == 0

    @contextlib.contextmanager
    def _downloads_untouched(self):
        before = signatures(self.library.downloads)
        yield
        assert signatures(self.library.downloads) == before

    def _queued(self):
        return {request.gid for request in self.library.core.get_download_requests()}

    def _visible(self):
        return visible(self.folders, kept_pages(self.folders, self.advert), self.hidden)

    def _note_publication(self):
        shown = self._visible()
        self.hidden_gids |= {g.gid for name, g in self.folders.items() if name not in shown}
        self.hidden_gids |= {*self.hidden}
        gids = {source.gid for source in self.library.sources().values()}
        self.library.expected_downloads |= self.published_gids - gids - self.deletion_requests
        self.library.expected_downloads -= gids
        self.published_gids, self.deletion_requests = gids, self.deletion_requests & gids
        self.winners = decide(self.folders, shown, self.winners, self.preferred)


@pytest.mark.parametrize("komga_first", [False, True])
def test_any_history_ends_as_the_model_says(new_library, monkeypatch, komga_first):
    monkeypatch.setattr(instalments, "FIRST_BYTES", 9 << 20)  # Two galleries.
    monkeypatch.setattr(compact, "_DOWNLOADER_POLL_SECONDS", 0)
    monkeypatch.setattr(instalments, "_RESTAGING_BYTES", 0)
    brief, taken = (
        settings(max_examples=6, stateful_step_count=14, phases=[Phase.generate]),
        Counter(),
    )
    run_state_machine_as_test(lambda: History(new_library(), taken, komga_first), settings=brief)
    kinds = {"partial"} if komga_first else {"instalments", "retag", "repack", "layout", "hide"}
    assert {*+taken} >= kinds | {"prune", "compact", "kill"}
