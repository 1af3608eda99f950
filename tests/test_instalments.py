"""A large import is published in growing instalments, with the same result as one pass."""

import random
import shutil
import signal
from dataclasses import replace

import h2hdb
import pytest

from h2hdb_ingest.runtime.progress import Progress
from support.checker import sha256

CORE = "h2hdb:H2HDB"
COMMIT = f"{CORE}.publish_catalog_build_with_projection"
# Two galleries in the first instalment, and eight more in the second.
SMALL = "import h2hdb_ingest.steps.instalments as i; i.FIRST_BYTES = 8 << 20"


@pytest.fixture(autouse=True)
def small_instalments(monkeypatch):
    monkeypatch.setattr("h2hdb_ingest.steps.instalments.FIRST_BYTES", 8 << 20)


@pytest.fixture
def commits(library, strike):
    """The number of publications after each commit."""
    sizes = []
    strike(COMMIT, "after", lambda: sizes.append(len(library.publications())), None)
    return sizes


def outcome(library):
    sources = {n: replace(s, modified_time=s.upload_time) for n, s in library.sources().items()}
    return sources, {name: sha256(library.komga / name) for name in library.komga_names()}


def test_the_progress_counts_the_galleries_of_every_round(library, monkeypatch):
    amounts, advance = [], Progress.advance

    def record(progress, count=1, work=None):
        advance(progress, count, work)
        if count and progress.phase == "building books":
            amounts.append((progress.done, progress.amount.split(",")[0].partition(" of ")[2]))

    monkeypatch.setattr(Progress, "advance", record)
    library.add_many(7)
    library.sync(instalments=True)
    done, totals = zip(*amounts, strict=True)
    assert (list(done), done[-1]) == (sorted(set(done)), 7)
    assert {*totals} == {"7 books"}


def test_they_grow_within_one_turn_and_the_first_reads_little(
    library, commits, strike, monkeypatch
):
    monkeypatch.setattr("h2hdb_ingest.steps.scan.FOLDERS_PER_BATCH", 4)
    library.add_many(14, first=10)
    walked, read, at_commit = [], [], []
    strike("h2hdb_ingest.scan.walk:Tree._descend", "before", lambda: walked.append(1), None)
    strike("h2hdb_ingest.scan.hashing:ListedFile.read", "before", lambda: read.append(1), None)
    state = library.core.get_gallery_ingest_state
    strike(
        COMMIT,
        "before",
        lambda: at_commit.append((len(walked), len(read), state().owner_token)),
        None,
    )
    summary = library.sync(instalments=True)
    assert (commits, summary.added, summary.books_built) == ([2, 10, 14], 14, 14)
    assert at_commit[0][0] < 7 and at_commit[0][1] == 4
    assert len({token for *_, token in at_commit}) == 1
    assert (library.sync(instalments=True).added, len(commits)) == (0, 3)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("command", "setting", "revisions"),
    [(["--once"], False, 1), (["--once"], True, 2), ([], True, 1)],
)
def test_once_obeys_the_setting_and_bootstrap_does_not(
    library, commits, command, setting, revisions
):
    from h2hdb_ingest import bootstrap

    library.add_many(3)
    library.configure("resident", instalments=setting)
    if command:
        assert library.call(*command, "--dry-run", "--json").stdout.count('"effect"') == 3
        assert library.call(*command).returncode == 0
    else:
        assert bootstrap.main(["--config", str(library.config_file)]) == 0
    assert len(commits) == revisions


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("seed", range(2))
def test_the_end_is_that_of_one_big_pass(library, new_library, seed):
    rng, whole = random.Random(seed), new_library()
    for number in range(24):
        place = f"{rng.choice(['', 'a/', 'a b/', 'b/'])}Book [{rng.randint(1, 12)}]"
        pages = [rng.randint(1, 9), f"advert {rng.randint(1, 3)}"]
        library.add(place, pages, title="t" * (number + 1), tags=f"artist:{rng.randint(1, 6)}")
    shutil.copytree(library.downloads, whole.downloads, dirs_exist_ok=True)
    library.sync(instalments=True)
    whole.sync()
    assert library.revision > whole.revision
    assert outcome(library) == outcome(whole)


def test_a_library_that_exists_loses_and_queues_nothing(library, commits):
    moved, *_ = library.add_many(3, first=90)
    library.sync()
    moved.rename(library.downloads / "Zz moved [90]")
    library.remove("Book [91]", queues=91)
    library.add_many(6)
    summary = library.sync(instalments=True)
    assert (commits, summary.books_built, summary.removed) == ([3, 4, 8], 6, 2)


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    "moment", [None, "seal_catalog_build", "publish_catalog_build_with_projection"]
)
def test_a_deletion_request_for_a_gallery_of_a_later_instalment_is_kept(library, strike, moment):
    def request():
        library.core.request_gallery_deletion(6)

    library.add_many(6)
    strike(f"{CORE}.{moment}", "before", request) if moment else request()
    library.sync(instalments=True)
    assert (library.core.get_gallery_deletion_requests(), len(library.sources())) == ([6], 6)


@pytest.mark.slow
def test_a_kill_resumes_and_keeps_the_downloader_out_meanwhile(library, in_every_process):
    in_every_process(SMALL)
    library.add_many(12, first=10)
    library.configure("resident", instalments=True)
    fault = [f"{CORE}.seal_catalog_build", "after", 2, "SIGKILL"]
    assert library.start("--once", fault=fault).wait(60) == -signal.SIGKILL
    assert len(library.komga_names()) == 2
    assert library.core.claim_download_turn(lease_seconds=5) is None
    summary = library.sync(instalments=True)
    assert (summary.books_built, summary.publications) == (2, 12)
    assert library.core.get_gallery_ingest_state().phase is h2hdb.GalleryIngestPhase.ready


def test_a_huge_gallery_does_not_delay_the_first_books(library, commits):
    library.add("A huge one [1]", {"film.bin": bytes(9 << 20)})
    library.add("Small [2]")
    library.sync(instalments=True)
    assert commits == [1, 2]


def test_no_instalment_is_empty_when_every_gallery_is_huge(library, commits):
    for gid in (1, 2, 3, 4):
        library.add(f"Huge [{gid}]", {"film.bin": bytes([gid]) * (9 << 20)})
    library.sync(instalments=True)
    assert commits == [3, 4]
