"""Digests of the settings and versions that affect results. Tuning settings are left out."""

from h2hdb_ingest.config import Config, Paths
from h2hdb_ingest.policy.digests import MANIFEST_VERSION, OBSERVATION_VERSION, digest_of
from h2hdb_ingest.policy.manifests import book_manifest
from h2hdb_ingest.policy.overrides import Overrides

# Raise one of these when the same folder would be read or judged differently.
PARSER_VERSION = 1
SCANNER_VERSION = 1
DEDUPLICATION_VERSION = 1
# Raise this one instead to plan and compare every book again, without refusing unfinished builds.
PLANNING_VERSION = 4
# Raise this one to read every gallery's metadata again, without refusing unfinished builds.
METADATA_VERSION = 1
# Raise this one to read galleries again only where `paths.other_formats` is on.
OTHER_FORMATS_VERSION = 2


def scan_scope(config: Config) -> str:
    scope = f"{_reading_scope(config.paths)} metadata {METADATA_VERSION}"
    if config.paths.local_books:
        scope += " local books"
    if config.paths.other_formats:
        scope += f" other formats {OTHER_FORMATS_VERSION}"
    return scope


def build_scope(config: Config) -> str:
    paths = config.paths
    book_settings = paths.artifact_store_path and [
        paths.artifact_store_path,
        paths.cbz_path,
        paths.cbz_grouping,
        paths.rebuild_legacy_cbz,
        book_manifest(config.profile, None, None),
    ]
    versions = [MANIFEST_VERSION, OBSERVATION_VERSION, DEDUPLICATION_VERSION]
    return f"h2hdb-ingest-v1:{digest_of([_reading_scope(paths), versions, book_settings])}"


def book_rules(config: Config) -> str:
    """Return a digest of everything but its gallery that decides whether a book matches."""
    return f"{build_scope(config)} {PLANNING_VERSION}"


def planning_rules(config: Config, overrides: Overrides) -> str:
    """Return a digest of everything but the galleries that affects a plan."""
    choices = [config.paths.cbz_folders, dict(config.deduplication), overrides.digest]
    return f"{build_scope(config)} {digest_of(choices)} {PLANNING_VERSION}"


def urgent_rules(config: Config, overrides: Overrides) -> str:
    """Return a digest of the rules whose change does not wait for the rate limit."""
    if config.is_komga_first:
        return f"{planning_rules(config, Overrides.none())} Komga first"
    return planning_rules(config, overrides)


def _reading_scope(paths: Paths) -> str:
    # Default values are left out, so that scopes from earlier releases stay the same.
    extra = ["other formats"] if paths.other_formats else []
    return digest_of([paths.download_path, paths.ignore, PARSER_VERSION, SCANNER_VERSION, *extra])
