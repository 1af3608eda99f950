"""Finding, parsing and hashing the galleries in a download folder."""

from h2hdb_ingest.model import GalleryChunk, Header, Seal, Signature, SourceFile, Tag
from h2hdb_ingest.scan.batches import HeldBack, ScanBatch, scan, scan_batches
from h2hdb_ingest.scan.hashing import HashCache, MemoryHashCache
from h2hdb_ingest.scan.options import ScanOptions

__all__ = [
    "GalleryChunk",
    "HashCache",
    "Header",
    "HeldBack",
    "MemoryHashCache",
    "ScanBatch",
    "ScanOptions",
    "Seal",
    "Signature",
    "SourceFile",
    "Tag",
    "scan",
    "scan_batches",
]
