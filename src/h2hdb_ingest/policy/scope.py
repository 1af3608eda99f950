"""The fingerprint of all that gives a build its meaning. Tuning knobs are left out."""

from h2hdb_ingest.config import Paths
from h2hdb_ingest.policy.digests import MANIFEST_VERSION, OBSERVATION_VERSION, digest_of
from h2hdb_ingest.policy.recipes import recipe

# Raise one of these when the same folder would be read or judged differently.
PARSER_VERSION = 1
SCANNER_VERSION = 1
DEDUPLICATION_VERSION = 1
# Raise this one instead to have every library planned anew, but no unfinished build refused.
PLANNING_VERSION = 2


def scan_scope(paths: Paths) -> str:
    # A setting at its default adds nothing, so that an earlier release's scope stays the same.
    more = ["other formats"] if paths.other_formats else []
    return digest_of([paths.download_path, paths.ignore, PARSER_VERSION, SCANNER_VERSION, *more])


def build_scope(paths: Paths) -> str:
    books = paths.artifact_store_path and [
        paths.artifact_store_path,
        paths.cbz_path,
        paths.cbz_grouping,
        paths.rebuild_legacy_cbz,
        recipe(paths.profile, None, None),
    ]
    versions = [MANIFEST_VERSION, OBSERVATION_VERSION, DEDUPLICATION_VERSION]
    return f"h2hdb-ingest-v1:{digest_of([scan_scope(paths), versions, books])}"


def planning_rules(paths: Paths) -> str:
    """While these hold, the same folders give the same plan."""
    return f"{build_scope(paths)} {PLANNING_VERSION}"
