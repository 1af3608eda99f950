"""What a release promises to keep. A name may join these lists, but never leave them."""

import importlib
import pkgutil

import h2hdb_ingest
from h2hdb_ingest.scan import ScanOptions, scan
from support.downloaders import comicinfo, pages, write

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


async def test_what_a_scan_returns_can_be_hashed_and_unpacked(tmp_path):
    stated = comicinfo(7, more='<Pages><Page Image="0" Type="FrontCover"/></Pages>')
    write(tmp_path / "Book", {"ComicInfo.xml": stated} | pages(1, 2))
    [gallery] = (await scan(tmp_path, options=ScanOptions(other_formats=True))).galleries
    assert {gallery: gallery.header}[gallery] in {gallery.header}
    assert {disk_name for _, disk_name, _, _ in gallery.files} >= {"001.jpg", "002.jpg"}
