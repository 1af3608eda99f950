import pytest

from h2hdb_ingest.config import Config
from h2hdb_ingest.policy.scope import build_scope

ROOTS = {"download_path": "/download", "cbz_path": "/komga", "artifact_store_path": "/store"}


def scope(**paths):
    core = {"database": {"sql_type": "sqlite", "database": "/catalog"}}
    return build_scope(Config(core=core, paths=ROOTS | paths))


@pytest.mark.parametrize(
    ("setting", "value", "matters"),
    [
        ("download_path", "/other", True),
        ("cbz_path", "/other", True),
        ("artifact_store_path", "/other", True),
        ("max_image_short_side", 1000, True),
        ("cbz_grouping", "date-yyyy", True),
        ("ignore", ["*.url"], True),
        ("download_path", "/other/../download", False),
        ("other_formats", True, True),
        ("cbz_folders", "{name}", False),
        ("cbz_workers", 9, False),
        ("hash_workers", 9, False),
        ("scan_batch_galleries", 9, False),
        ("scan_batch_files", 9, False),
    ],
)
def test_only_settings_that_affect_results_change_the_scope(setting, value, matters):
    assert (scope(**{setting: value}) != scope()) == matters


@pytest.mark.parametrize("policy", ["PARSER", "SCANNER", "MANIFEST", "DEDUPLICATION"])
def test_a_new_policy_version_changes_the_scope(monkeypatch, policy):
    before = scope()
    monkeypatch.setattr(f"h2hdb_ingest.policy.scope.{policy}_VERSION", 99)
    assert scope() != before
