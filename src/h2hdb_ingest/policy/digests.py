"""The digests that catalogs and books record. Existing libraries depend on their formats."""

import hashlib
import json
from collections.abc import Iterable

from h2hdb_ingest.model import Header

MANIFEST_VERSION = 1
OBSERVATION_VERSION = 2
# The digest of the metadata of a local book that has no such file.
NO_METADATA = hashlib.sha256().hexdigest()
_RECORDED = ("gid", "title", "comment", "uploader", "uploaded", "downloaded", "modified", "tags")

compact_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


def digest_of(value: object) -> str:
    return hashlib.sha256(compact_json(value).encode()).hexdigest()


def gallery_key(name: str) -> str:
    """Return the key by which the core orders and addresses a gallery."""
    return hashlib.sha256(name.encode()).hexdigest()


def source_identity(header: Header, manifest_sha256: str) -> str:
    """Return a digest of everything that the catalog records about a gallery."""
    return digest_of([[getattr(header, field) for field in _RECORDED], manifest_sha256])


def _file_json(name: str, sha256: str, size: int) -> bytes:
    # Formatted directly, since encoding a dict for each file would slow a first scan.
    return f'{{"name":{json.dumps(name)},"sha256":"{sha256}","size":{size}}}'.encode()


class ManifestDigest:
    """The canonical digest of a gallery's files. Add them by case-folded name, then name."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256(b'{"files":[')
        self._separator = b""

    def add(self, name: str, sha256: str, size: int) -> None:
        self._hash.update(self._separator + _file_json(name, sha256, size))
        self._separator = b","

    def finish(self, metadata_sha256: str) -> str:
        self._hash.update(
            f'],"metadata":"{metadata_sha256}","version":{MANIFEST_VERSION}}}'.encode()
        )
        return self._hash.hexdigest()


class ObservationDigest:
    """A digest of a gallery's files that does not depend on the order of adding them."""

    def __init__(self) -> None:
        self.count = self._sum = self._xor = 0

    def add(self, name: str, sha256: str, size: int) -> None:
        leaf = hashlib.sha256(b"h2h-source-file-v2\0" + _file_json(name, sha256, size))
        number = int.from_bytes(leaf.digest())
        self.count += 1
        self._sum = (self._sum + number) % 2**256
        self._xor ^= number

    def finish(self, metadata_sha256: str) -> str:
        totals = self.count.to_bytes(16) + self._sum.to_bytes(32) + self._xor.to_bytes(32)
        return hashlib.sha256(
            b"h2h-source-manifest-v2\0" + bytes.fromhex(metadata_sha256) + totals
        ).hexdigest()


class ContentDigest:
    """A digest of a gallery's content that ignores file names. Add the hashes in sorted order."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._last: bytes | None = None

    def add(self, sha256: bytes) -> None:
        self._hash.update(sha256)
        self._last = sha256

    def finish(self) -> str | None:
        return None if self._last is None else self._hash.hexdigest()


def content_digest(hashes: Iterable[str]) -> str | None:
    """Return the `ContentDigest` of hex hashes in any order, sorting them in memory."""
    digest = ContentDigest()
    for sha256 in sorted(hashes):
        digest.add(bytes.fromhex(sha256))
    return digest.finish()
