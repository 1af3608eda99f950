"""The configuration: defaults, caps, refusals and secrets, and the page that describes them."""

import json
import re

import pytest

from h2hdb_ingest.config import Books, Deduplication, Komga, Paths, Resident, Retention, load_config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.machine import usable_cpus
from support import REPOSITORY

DATABASE = {"sql_type": "sqlite", "database": "/data/catalog.sqlite3"}
ROOTS = {"download_path": "/download", "cbz_path": "/komga", "artifact_store_path": "/store"}
KOMGA = {"url": "http://komga.invalid", "library_id": "A", "api_key": "key"}


@pytest.fixture
def load(tmp_path):
    def write_and_load(text=None, paths=None, **sections):
        document = {"core": {"database": DATABASE}, "paths": ROOTS | (paths or {}), **sections}
        (tmp_path / "ingest.json").write_bytes(text or json.dumps(document).encode())
        return load_config(tmp_path / "ingest.json")

    return write_and_load


def test_defaults(load):
    config, workers = load(), min(4, usable_cpus())
    assert config.paths.model_dump(exclude=set(ROOTS)) == {
        "index_path": None,
        "max_image_short_side": 768,
        "cbz_grouping": "flat",
        "cbz_folders": None,
        "cbz_mode": None,
        "cbz_sort": "no",
        "cbz_workers": workers,
        "hash_workers": workers,
        "page_memory_mb": None,
        "stale_temp_age_seconds": 60,
        "scan_batch_galleries": 128,
        "scan_batch_files": 2048,
        "ignore": (),
        "trust_inodes": True,
        "rebuild_legacy_cbz": False,
        "local_books": False,
        "other_formats": False,
    }
    assert list(config.resident.model_dump().values()) == [1800, 5, 300, 60, 5, 1000, False, False]
    assert config.retention.history_days is None
    assert str(config.index_path.parent) == "/store"


def test_nothing_is_scheduled_unless_it_has_an_interval(load):
    assert load().schedule.intervals == {}
    schedule = {"verify_days": 0.5, "similar_days": None, "backup_path": "/backups"}
    assert load(schedule=schedule).schedule.intervals == {"verify": 43_200}


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"verify_days": 0}, "verify_days"),
        ({"similar_days": 1e9}, "similar_days"),
        ({"backup_days": 1}, "needs backup_path"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(load, schedule, message):
    with pytest.raises(RefusedError, match=message):
        load(schedule=schedule)


def test_scheduled_compacting_is_refused_on_mariadb(load):
    core = {"database": {"sql_type": "mariadb", "host": "database.invalid"}}
    assert load(core=core, schedule={"verify_days": 1}).schedule.intervals
    with pytest.raises(RefusedError, match="compact --into"):
        load(core=core, schedule={"compact_days": 30})


def test_without_books_the_index_lives_in_the_users_cache(load, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    no_books = {"cbz_path": None, "artifact_store_path": None}
    index = load(paths=no_books).index_path
    assert index.parent == tmp_path / "h2hdb-ingest"
    assert load(paths=no_books | {"download_path": "/other"}).index_path != index


@pytest.mark.parametrize(
    ("setting", "last_good", "first_bad"),
    [
        ("scan_batch_galleries", 200, 201),
        ("scan_batch_galleries", 1, 0),
        ("scan_batch_files", 2048, 2049),
        ("scan_batch_files", 1, 0),
        ("cbz_workers", 32, 33),
        ("cbz_workers", 1, 0),
        ("hash_workers", 32, 33),
        ("hash_workers", 1, 0),
        ("stale_temp_age_seconds", 60, 59),
        ("max_image_short_side", 1, 0),
        ("cbz_grouping", "date-yyyy-mm-dd", "date"),
        *[("cbz_sort", "no", mode) for mode in ("upload_time", "gid", "title", "pages+20")],
    ],
)
def test_caps(load, setting, last_good, first_bad):
    assert getattr(load(paths={setting: last_good}).paths, setting) == last_good
    with pytest.raises(RefusedError, match=f"paths.{setting}"):
        load(paths={setting: first_bad})


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"paths": {"cbz_path": None}}, "set both"),
        ({"paths": {"artifact_store_path": None}}, "set both"),
        ({"paths": {"cbz_path": "/store"}}, "must not be, or lie inside"),
        ({"paths": {"cbz_path": "/store/x/../komga"}}, "cbz_path must not be, or lie inside"),
        ({"paths": {"artifact_store_path": "/komga/store"}}, "artifact_store_path must not"),
        ({"paths": {"cbz_path": "/download/komga"}}, "inside, download_path"),
        ({"paths": {"index_path": "/download/index"}}, "index_path must not lie inside"),
        ({"paths": {"download_path": "/data"}}, "database must not lie inside"),
        ({"paths": {"download_path": ""}}, "download_path: must not be empty"),
        ({"paths": {"cbz_wrokers": 1}}, "paths.cbz_wrokers: unknown setting"),
        ({"paths": {"ignore": ["backup/"]}}, "leave out any /"),
        ({"paths": {"cbz_folders": "{artst}/{name}"}}, r"cbz_folders: \{artst\} is not"),
        ({"paths": {"cbz_folders": "{title.__class__}"}}, "title.__class__"),
        ({"paths": {"cbz_folders": "{gid:>999}"}}, "gid"),
        ({"paths": {"cbz_folders": "{name"}}, "cbz_folders: expected '}'"),
        ({"paths": {"cbz_folders": "/{name}"}}, "relative folders"),
        ({"paths": {"cbz_folders": "../{name}"}}, "relative folders"),
        ({"paths": {"cbz_folders": "a:{name}"}}, "over SMB"),
        ({"books": {"age_rating": "18"}}, "books.age_rating: .*Adults Only 18"),
        ({"books": {"format": "png"}}, "books.format"),
        ({"books": {"quality": 101}}, "books.quality"),
        ({"extra": 1}, "extra: unknown setting"),
        ({"core": {"database": DATABASE | {"pasword": "x"}}}, "pasword: unknown setting"),
        ({"core": {"database": {"database": "h2h.sqlite3"}}}, 'set sql_type to "sqlite"'),
        ({"paths": {"cbz_workers": float("nan")}}, "cbz_workers: .* finite"),
        ({"core": {}}, "database section is required"),
        ({"resident": {"lease_seconds": 1, "heartbeat_seconds": 0.5}}, "lease_seconds"),
        ({"resident": {"lease_seconds": 60}}, "less than lease_seconds"),
        ({"komga": {"url": KOMGA["url"]}}, "komga.api_key"),
        ({"text": b'{\n"core": {},}'}, "invalid JSON at line 2"),
        ({"text": b'{"paths": 1, "paths": 2}'}, "paths is set twice"),
        ({"text": b"[]"}, "dictionary"),
    ],
)
def test_refusals_name_their_cause(load, sections, message):
    with pytest.raises(RefusedError, match=message):
        load(**sections)


def test_roots_that_nest_through_a_link_are_refused(load, tmp_path):
    (tmp_path / "link").symlink_to("/store")
    with pytest.raises(RefusedError, match="lie inside"):
        load(paths={"cbz_path": str(tmp_path / "link" / "komga")})


def test_only_whole_placeholders_are_resolved(load, monkeypatch):
    monkeypatch.setenv("PLACE", "/elsewhere")
    monkeypatch.setenv("GLOB", "*.url")
    paths = load(paths={"download_path": "${PLACE}", "ignore": ["${GLOB}", "x${GLOB}"]}).paths
    assert (str(paths.download_path), paths.ignore) == ("/elsewhere", ("*.url", "x${GLOB}"))
    with pytest.raises(RefusedError, match="NOT_SET"):
        load(paths={"download_path": "${NOT_SET}"})


@pytest.mark.parametrize(
    "sections",
    [
        {"paths": {"cbz_workers": "${SECRET}"}},
        {"paths": {"cbz_sort": "${SECRET}"}},
        {"paths": {"unknown": "${SECRET}"}},
        {"core": {"database": {"sql_type": "${SECRET}"}}},
        {"core": {"database": {"port": "${SECRET}", "password": "${SECRET}"}}},
        {"core": {"database": DATABASE, "logger": {"level": "${SECRET}"}}},
        {"komga": KOMGA | {"api_key": "${SECRET}"}},
    ],
)
def test_no_message_repeats_a_value(load, monkeypatch, sections):
    monkeypatch.setenv("SECRET", "hunter\n2")
    with pytest.raises(RefusedError) as refusal:
        load(**sections)
    assert "hunter" not in str(refusal.value).lower()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    document = {"core": {"database": DATABASE}, "paths": ROOTS}
    assert load(json.dumps(document, indent=1).replace("\n", "\r\n").encode(encoding)) == load()


def test_the_manual_lists_each_setting_with_its_default():
    page = (REPOSITORY / "docs" / "configuration.md").read_text()
    for model in (Paths, Books, Deduplication, Resident, Retention, Komga):
        section = model.__name__.lower()
        table = page.partition(f"## `{section}`")[2].partition("|\n\n")[0]
        documented = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", table, re.MULTILINE))
        assert list(documented) == list(model.model_fields)
        for name, field in model.model_fields.items():
            if field.is_required():
                assert documented[name] == "required"
            elif not field.default_factory:
                assert documented[name] == f"`{json.dumps(field.default)}`"


@pytest.mark.parametrize("is_new", [False, True])
def test_compose_gives_only_a_new_installation_the_new_layout(monkeypatch, is_new):
    docker = REPOSITORY / "docker"
    chosen = dict(re.findall(r"(?m)^(\w+)='?([^'\n]*)", (docker / "example.env").read_text()))
    for name, value in re.findall(r"(?m)^ +([A-Z_]+): (.*)", (docker / "compose.yaml").read_text()):
        if default := re.fullmatch(r"\$\{\w+:-(.*)\}", value):
            value = chosen[name] if is_new else default[1]
        monkeypatch.setenv(name, value)
    config = load_config(docker / "config" / "ingest.json")
    paths = config.paths
    assert (str(paths.cbz_path), str(paths.artifact_store_path)) == (
        "/komga-library",
        "/opds-artifacts",
    )
    layout = ("{series}", "grouped") if is_new else (None, False)
    assert (paths.cbz_folders, config.books.series) == layout
    features = [
        *(paths.other_formats, paths.local_books, config.deduplication.prefer_complete),
        *(config.resident.instalments, config.resident.komga_first, config.retention.history_days),
        *(days for name, days in config.schedule if name.endswith("_days")),
    ]
    assert set(map(bool, features)) == {is_new}
