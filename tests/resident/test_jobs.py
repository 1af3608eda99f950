"""The jobs of the `schedule` section, run by the real service."""

import json
import shutil
import signal
from datetime import UTC, datetime, timedelta

import pytest

from h2hdb_ingest.resident.jobs import JobRecord
from h2hdb_ingest.resident.process import request_pass
from support import wait_until
from support.checker import rot
from support.galleries import encoded, page
from support.pages import art
from support.web import Web, text_of

SECOND = 1 / 86_400
NOW = datetime(2026, 1, 1, tzinfo=UTC)
# Makes the function wait for as long as the file "hold" exists, and note each call in "calls".
HOLD = """
import functools, pathlib, time, {module} as module
home, original = pathlib.Path({home!r}), module.{function}
@functools.wraps(original)
def held(*arguments):
    with (home / "calls").open("a") as calls:
        print(arguments[0], file=calls)
    if len((home / "calls").read_text().splitlines()) > {after}:
        while (home / "hold").exists():
            time.sleep(0.05)
    return original(*arguments)
module.{function} = held
"""


@pytest.fixture
def hold(library, in_every_process):
    """Hold up a function after its first calls. Returns a function that lists its calls."""

    def install(module, function, after=0):
        for name in ("hold", "calls"):
            (library.home / name).touch()
        names = {"module": f"h2hdb_ingest.{module}", "function": function}
        in_every_process(HOLD.format(**names, home=str(library.home), after=after))
        return lambda: (library.home / "calls").read_text().splitlines()

    return install


def release(library):
    (library.home / "hold").unlink()


def serve(library, fault=None, **schedule):
    library.configure("resident", poll_seconds=0.2, settle_seconds=0)
    library.configure("schedule", **schedule)
    return library.start(fault=fault)


def jobs(library):
    return {job["name"]: job for job in library.answer("status")["jobs"]}


def conditions(library):
    return {found["name"]: found for found in library.answer("status")["health"]["conditions"]}


def add_history(library):
    """Publish revisions until compacting is worth it."""
    folders = library.add_many(20)
    for revision in range(8):
        (folders[0] / "1.jpg").write_bytes(page(f"revision {revision}"))
        library.run()


def add_lookalikes(library, name, *gids):
    for gid in gids:
        pages = {f"{n}.jpg": encoded(art(f"{name} {n}"), quality=90 - gid) for n in range(3)}
        library.add(f"Book [{gid}]", pages)


def test_the_next_run_follows_the_interval_the_failures_and_the_clock():
    def seconds(interval=86_400, **record):
        return (JobRecord(**record).next_run(interval, NOW) - NOW).total_seconds()

    assert (seconds(), seconds(finished=NOW), seconds(60, finished=NOW)) == (0, 86_400, 60)
    assert [seconds(finished=NOW, failures=n) for n in (1, 2, 3, 5000)] == [30, 60, 120, 3600]
    assert seconds(finished=NOW + timedelta(days=900)) == 0


@pytest.mark.slow
def test_every_job_runs_and_is_shown_and_a_restart_repeats_none(library):
    library.add_many(1)
    (backups := library.home / "backups").mkdir()
    every = {f"{name}_days": 30 for name in ("compact", "verify", "similar", "backup")}
    library.configure("schedule", **every, backup_path=backups)
    assert library.call("--once").returncode == 0
    assert [job["last_run"] for job in jobs(library).values()] == [None] * 4

    service = serve(library)
    service.wait_for("Job done", 4)
    assert service.stop() == 0
    before = jobs(library)
    assert before["verify"]["last_result"] == "Checked 1 of 1 book: no damage"
    assert before["compact"]["last_result"].startswith("Not needed")
    assert before["similar"]["last_result"] == "Found 0 pairs"
    [backup] = backups.iterdir()
    assert f"Wrote {backup}" in library.call("status").stdout
    web = Web(library)
    overview, metrics = text_of(web.page("/")), web.client.get("/metrics").text
    for name, job in before.items():
        assert job["last_result"] in overview
        assert f'job_consecutive_failures{{name="{name}"}} 0' in metrics
        assert f'job_next_run_timestamp_seconds{{name="{name}"}}' in metrics

    service = library.start()
    service.wait_for("Pass done")
    library.add("New [2]")
    service.wait_for("Pass done", 2)
    assert service.stop() == 0
    assert jobs(library) == before


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["mariadb"], indirect=True)
def test_the_jobs_run_on_mariadb(library):
    add_lookalikes(library, "a", 1, 2)
    (backups := library.home / "backups").mkdir()
    service = serve(
        library, verify_days=SECOND, similar_days=30, backup_days=30, backup_path=backups
    )
    wait_until(lambda: len({entry["job"] for entry in service.logged("Job done")}) == 3)
    rot(library.artifact(1))
    service.wait_for("Repaired a damaged file")
    assert (service.stop(), service.logged("Job failed")) == (0, [])
    assert jobs(library)["similar"]["last_result"] == "Found 1 pair"
    assert library.call("restore", max(backups.iterdir())).returncode == 0
    library.check()


@pytest.mark.slow
def test_a_missing_backup_folder_fails_that_job_alone_and_only_our_backups_are_deleted(library):
    library.add_many(1)
    backups = library.home / "backups"
    service = serve(library, backup_days=SECOND, backup_path=backups, verify_days=30)
    service.wait_for("Job failed", 2)
    assert service.wait_for("Job done")["job"] == "verify"
    assert "Create or mount it" in conditions(library)["backup_job"]["remedy"]

    backups.mkdir()
    theirs = backups / "h2hdb-ingest-20200101T000000Z.json.gz"
    assert library.call("backup", theirs).returncode == 0
    newest = service.wait_for("Job done", 10)["result"].removeprefix("Wrote ")
    assert "backup_job" not in conditions(library)
    assert library.call("restore", newest).returncode == 0
    # There is one more for a moment, while the next is written.
    wait_until(lambda: len(list(backups.iterdir())) == 8)
    assert (service.stop(), theirs.exists()) == (0, True)

    backups.rename(library.home / "unmounted")
    backups.mkdir()
    assert "is now empty" in library.start().wait_for("Job failed")["cause"]


@pytest.mark.slow
def test_verify_repairs_books_and_copies(library):
    library.add_many(2)
    library.sync()
    service = serve(library, verify_days=SECOND)
    service.wait_for("Job done")
    rot(library.artifact(1))
    rot(library.komga / "Book [2].cbz")
    service.wait_for("Repaired a damaged file", 2)
    assert service.stop() == 0
    assert "damage" not in conditions(library)
    library.check()


@pytest.mark.slow
def test_verify_spreads_its_work_over_the_interval(library):
    library.add_many(3)
    service = serve(library, verify_days=30)
    service.wait_for("Pass done")
    job = wait_until(lambda: (job := jobs(library)["verify"])["last_run"] and job)
    assert job["last_result"] == "Checked 1 of 3 books: no damage"
    last_run, next_run = (datetime.fromisoformat(job[key]) for key in ("last_run", "next_run"))
    assert next_run - last_run == timedelta(days=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("remedy", ["put back", "give up"])
def test_damage_stays_visible_until_its_remedy_is_applied(library, remedy):
    [folder] = library.add_many(1)
    library.sync()
    book, copy = library.artifact(1), library.komga / "Book [1].cbz"
    intact = book.read_bytes()
    (folder / "1.jpg").rename(library.home / "1.jpg")  # The gallery is held back.
    (folder / "galleryinfo.txt").rename(library.home / "galleryinfo.txt")
    (folder / "galleryinfo.txt").touch()
    service = serve(library, verify_days=SECOND)
    service.wait_for("Job done")
    service.send_signal(signal.SIGSTOP)
    rot(book)
    rot(copy)
    service.send_signal(signal.SIGCONT)
    service.wait_for("Cannot repair a damaged file", 4)
    assert service.stop() == 0
    assert str(book) in conditions(library)["damage"]["cause"]

    if remedy == "put back":
        book.write_bytes(intact)
        copy.write_bytes(intact)
    else:
        book.unlink()
        copy.unlink()
        shutil.rmtree(folder)
        library.add("Book [1]", {"1.jpg": page("downloaded again")})
        library.run()
        assert "damage" in conditions(library)
        assert library.call("prune", "--older-than", 0).returncode == 0
    assert "damage" not in conditions(library)


@pytest.mark.slow
@pytest.mark.parametrize("komga_first", [False, True])
def test_verify_gives_way_and_resumes_after_a_restart(library, hold, komga_first):
    library.add_many(3, first=2)
    library.sync()
    library.configure("resident", komga_first=komga_first)
    calls = hold("operations.damage", "holds_artifact", after=2)
    service = serve(library, verify_days=SECOND)

    def gives_way_to(change, has_happened):
        hashed = len(calls())
        change()
        wait_until(lambda: has_happened() and len(calls()) > hashed)

    wait_until(lambda: len(calls()) == 3)
    gives_way_to(lambda: library.add("New [9]"), (library.komga / "New [9].cbz").exists)
    gives_way_to(
        lambda: library.call("override", "hide", 9),
        lambda: "New [9].cbz" not in library.komga_names(),
    )
    assert service.stop() == 0
    release(library)
    assert library.start().wait_for("Job done")["result"] == "Checked 4 of 4 books: no damage"
    first, _, *later = calls()
    assert first == str(library.artifact(2)) and later[-1] != first
    assert first not in later[: later.index(str(library.artifact(4)))]


@pytest.mark.slow
def test_a_job_gives_way_to_a_downloader(library, hold):
    library.add_many(1)
    calls = hold("operations.damage", "holds_artifact")
    service = serve(library, verify_days=30)
    wait_until(calls)
    turn = wait_until(lambda: library.core.claim_download_turn(lease_seconds=60))
    assert library.core.request_gallery_ingest(turn)
    service.wait_for("Pass done", 2)
    assert library.core.get_gallery_ingest_state().completed_generation == turn.generation


@pytest.mark.slow
def test_a_job_that_keeps_losing_its_work_makes_the_pass_wait(library, hold):
    library.add_many(1)
    calls = hold("operations.damage", "holds_artifact")
    service = serve(library, verify_days=30)
    for attempt in range(1, 5):
        wait_until(lambda: len(calls()) == attempt)  # noqa: B023
        request_pass(library.config)
    with pytest.raises(AssertionError, match="gave up"):
        wait_until(lambda: len(service.logged("Job paused for a pass")) > 3, 4)
    release(library)
    service.wait_for("Job done")
    service.wait_for("Pass done", 5)


@pytest.mark.slow
def test_similar_gives_way_and_keeps_its_fingerprints(library, hold):
    add_lookalikes(library, "a", 1, 2)
    library.configure("paths", cbz_workers=1)
    library.sync()
    calls = hold("lookalikes.books", "fingerprint_of", after=1)
    service = serve(library, similar_days=30)
    wait_until(lambda: len(calls()) == 2)
    request_pass(library.config)
    wait_until(lambda: len(calls()) == 3)
    assert service.stop() == 0
    release(library)
    assert library.start().wait_for("Job done")["result"] == "Found 1 pair"
    assert calls() == [str(library.artifact(gid)) for gid in (1, 2, 2, 2)]


@pytest.mark.slow
def test_similar_compares_only_new_books(library, hold):
    def found():
        file = library.config.beside_index("lookalikes.json")
        return json.loads(file.read_text())["pairs"] if file.exists() else []

    add_lookalikes(library, "a", 1, 2)
    calls = hold("lookalikes.books", "compare_books", after=99)
    service = serve(library, similar_days=SECOND)
    wait_until(found)
    add_lookalikes(library, "b", 3, 4)
    wait_until(lambda: len(found()) == 2)
    assert service.stop() == 0
    assert (
        sum(
            library.artifact(1).name in call or library.artifact(2).name in call for call in calls()
        )
        == 1
    )
    assert found() == library.answer("similar")


@pytest.mark.slow
def test_compacting_deletes_only_its_own_old_copy_and_only_after_a_good_pass(library):
    add_history(library)
    catalog = library.config.sqlite_path
    theirs, ours = (catalog.with_name(catalog.name + end) for end in (".old", ".scheduled.old"))
    theirs.write_text("the user's")
    size, publications = catalog.stat().st_size, library.publications()
    second_pass = ["h2hdb_ingest.resident.turn.synchronize", "before", 2, "SIGKILL"]
    service = serve(library, second_pass, compact_days=6.5)
    assert service.wait(60) == -signal.SIGKILL
    assert service.logged("schedule.compact_days is below 7")
    assert (library.revision, ours.stat().st_size) == (1, size)

    library.configure("retention", history_days=0)
    service = serve(library, compact_days=7)
    assert service.wait_for("Pass done")["books_built"] == 0
    assert service.stop() == 0
    assert not service.logged("schedule.compact_days is below 7")
    assert jobs(library)["compact"]["last_result"].startswith("Went from")
    assert (ours.exists(), theirs.read_text()) == (False, "the user's")
    assert catalog.stat().st_size < size and library.publications() == publications
    assert len(list(library.store.glob("*.cbz"))) == len(publications)


@pytest.mark.slow
def test_compacting_gives_way_and_starts_again(library, hold):
    add_history(library)
    calls = hold("catalog.compaction", "create_temporary_catalog")
    service = serve(library, compact_days=30)
    wait_until(calls)
    library.add("New [99]")
    service.wait_for("Job paused for a pass")
    release(library)
    service.wait_for("Deleted the old catalog")
    assert service.stop() == 0
    assert (library.revision, len(library.publications())) == (1, 21)
    assert service.logged("Job failed") == service.logged("Pass failed") == []
    assert [path.name for path in library.config.sqlite_path.parent.iterdir()] == [
        "catalog.sqlite3"
    ]
