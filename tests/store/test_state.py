"""The store's state: migrated from JSON, and refused when it cannot be trusted."""

import json
import signal

import pytest

from h2hdb_ingest.errors import RefusedError
from support.checker import signatures
from support.library import STATE

JSON_STATE, MARKER = ".h2hdb-cbz-state.json", f"{STATE}.ready"
HELD, LOOSE = (f"{gid}-{'0' * 64}.cbz" for gid in (8, 9))


def go_back_to_json(library, **changes):
    """Publish one book, and swap the store's state for its equal in JSON."""
    library.add_many(1)
    library.sync()
    [(path, artifact, *signature)] = library.state("SELECT * FROM current_projection")
    fields = ("device", "inode", "sizeBytes", "modifiedNs", "changedNs")
    state = {
        "version": 2,
        "owned": [artifact, HELD, LOOSE],
        "published": [artifact],
        "protected": [HELD],
        "current": {
            path: {"artifact": artifact, "signature": dict(zip(fields, signature, strict=True))}
        },
        "pending": {},
        "currentRevision": library.revision,
        "pendingRevision": None,
    }
    for name in (STATE, MARKER):
        (library.store / name).unlink()
    for name in (HELD, LOOSE):
        (library.store / name).touch()
    (library.store / JSON_STATE).write_text(json.dumps(state | changes))


def assert_fails_closed(library, cause):
    library.add("New [2]")
    before = signatures(library.komga), set(library.store.glob("*.cbz")), library.revision
    for _ in range(2):
        with pytest.raises(RefusedError, match=cause):
            library.run()
    assert (signatures(library.komga), set(library.store.glob("*.cbz")), library.revision) == before


@pytest.mark.parametrize(
    ("changes", "holder"),
    [
        ({"version": 1}, "__legacy__"),
        ({"protections": None}, "__legacy__"),
        ({"protections": {"a build": [HELD]}, "protected": [LOOSE]}, "a build"),
    ],
)
def test_json_state_migrates_and_its_file_stays(library, changes, holder):
    go_back_to_json(library, **changes)
    backup = (library.store / JSON_STATE).read_bytes()
    summary = library.sync()
    assert (summary.books_built, summary.komga_changes) == (0, 0)
    assert library.state("SELECT * FROM protections") == [(holder, HELD)]
    assert [(library.store / name).exists() for name in (HELD, LOOSE)] == [True, False]
    assert (library.store / JSON_STATE).read_bytes() == backup
    assert (library.store / MARKER).read_bytes() == b"1\n"


@pytest.mark.slow
@pytest.mark.parametrize(("when", "call"), [("before", 1), ("after", 1), ("before", 2)])
def test_a_kill_during_the_migration_is_harmless(library, when, call):
    go_back_to_json(library)
    victim = library.start(
        "--once", fault=["h2hdb_ingest.runtime.durable.rename", when, call, "SIGKILL"]
    )
    assert victim.wait(60) == -signal.SIGKILL
    assert not (library.store / MARKER).exists()
    assert library.sync().komga_changes == 0
    assert library.state("SELECT * FROM protections") == [("__legacy__", HELD)]


@pytest.mark.quick_cases(0, 4, 6)
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 3}, "version"),
        ({"version": True}, "version"),
        ({"currentRevision": -1}, "currentRevision"),
        ({"protections": {"": [HELD]}}, "protections"),
        ({"published": ["unlisted.cbz"]}, "does not list"),
        ({"pending": {"a.cbz": "unlisted.cbz"}}, "does not list"),
        ({"pending": {"../a.cbz": HELD}}, "unsafe path"),
        ({"pending": {"/a.cbz": HELD}}, "unsafe path"),
    ],
)
def test_invalid_json_state_is_refused(library, changes, cause):
    go_back_to_json(library, **changes)
    assert_fails_closed(library, cause)
    assert not (library.store / STATE).exists()


def test_a_marker_without_its_database_never_replays_the_backup(library):
    go_back_to_json(library)
    library.sync()
    (library.store / STATE).unlink()
    assert_fails_closed(library, "is missing")


@pytest.mark.quick_cases(0, 2, 6)
@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("UPDATE state_meta SET value = '2'", "schema version"),
        ("ALTER TABLE artifacts ADD COLUMN more", "its tables"),
        ("DROP TABLE state_meta", "damaged"),
        ("DELETE FROM projection_revision", "no revision"),
        ("DELETE FROM artifacts", "does not list"),
        ("INSERT INTO artifacts VALUES ('../komga/Book [1].cbz', 1, 0)", "unsafe path"),
        ("UPDATE current_projection SET path_name = '../downloads/a.cbz'", "unsafe path"),
        ("UPDATE current_projection SET path_name = 'link/a.cbz'", "symbolic link"),
    ],
)
def test_an_invalid_database_is_refused(library, sql, cause):
    library.add_many(1)
    library.sync()
    (library.komga / "link").symlink_to(library.downloads)
    library.state(sql)
    assert_fails_closed(library, cause)


@pytest.mark.quick_cases(0, 3)
@pytest.mark.parametrize("name", [STATE, MARKER])
@pytest.mark.parametrize("damage", ["overwritten", "linked"])
def test_a_state_file_that_is_something_else_is_refused(library, name, damage):
    library.add_many(1)
    library.sync()
    path = library.store / name
    if damage == "linked":
        path.symlink_to(path.rename(library.home / "moved"))
    else:
        path.write_bytes(b"garbage" * 1000)
    assert_fails_closed(library, name)
