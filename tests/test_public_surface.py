"""What a release promises to keep. A name may join these lists, but never leave them."""

import importlib
import pkgutil

import h2hdb_ingest

PROMISED = {
    "h2hdb_ingest": {"__version__"},
    "h2hdb_ingest.bootstrap": {"main"},
    "h2hdb_ingest.errors": {"IngestError", "RefusedError"},
    "h2hdb_ingest.scan": {
        *("scan", "scan_batches", "ScanOptions", "ScanBatch", "GalleryChunk", "HeldBack"),
        *("Header", "Tag", "Seal", "SourceFile", "Signature", "HashCache", "MemoryHashCache"),
    },
}


def test_exactly_the_promised_names_are_exported():
    found = pkgutil.walk_packages(h2hdb_ingest.__path__, "h2hdb_ingest.")
    modules = [h2hdb_ingest, *(importlib.import_module(module.name) for module in found)]
    exported = {
        module.__name__: {name for name in module.__all__ if hasattr(module, name)}
        for module in modules
        if hasattr(module, "__all__")
    }
    assert exported == PROMISED
