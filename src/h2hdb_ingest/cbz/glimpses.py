"""What a worker does to show a source page. None stands for one that cannot be shown."""

from contextlib import closing, suppress
from pathlib import Path

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.pages import MAX_PAGE_BYTES
from h2hdb_ingest.sources.source import Source


def thumbnail_of(gallery: Path, file: SourceFile, side: int) -> bytes | None:
    from h2hdb_ingest.imaging.thumbnails import thumbnail  # Late, to spare the worker's parent.

    return (data := _read(gallery, file)) and thumbnail(data, side)


def dimensions_of(gallery: Path, file: SourceFile) -> tuple[int, int] | None:
    from h2hdb_ingest.imaging.thumbnails import dimensions

    return dimensions(data) if (data := _read(gallery, file)) else None


def _read(gallery: Path, file: SourceFile) -> bytes | None:
    if 0 < file.signature.size <= MAX_PAGE_BYTES:
        # It may have gone or changed since the last pass.
        with suppress(GalleryError), closing(Source(gallery)) as source, source.open(file) as page:
            return page.read()
    return None
