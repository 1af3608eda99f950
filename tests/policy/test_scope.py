import pytest

from h2hdb_ingest.config import Paths
from h2hdb_ingest.policy.scope import build_scope

ROOTS = {"download_path": "/download", "cbz_path": "/komga", "artifact_store_path": "/store"}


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
        ("cbz_workers", 9, False),
        ("hash_workers", 9, False),
        ("scan_batch_galleries", 9, False),
        ("scan_batch_files", 9, False),
    ],
)
def test_meaning_is_part_of_the_scope_and_tuning_is_not(setting, value, matters):
    changed = Paths(**ROOTS | {setting: value})
    assert (build_scope(changed) != build_scope(Paths(**ROOTS))) == matters


@pytest.mark.parametrize("policy", ["PARSER", "SCANNER", "MANIFEST", "DEDUPLICATION"])
def test_a_new_policy_version_is_a_new_scope(monkeypatch, policy):
    before = build_scope(Paths(**ROOTS))
    monkeypatch.setattr(f"h2hdb_ingest.policy.scope.{policy}_VERSION", 99)
    assert build_scope(Paths(**ROOTS)) != before
