"""The public scanner, which reads galleries in batches of bounded size."""

import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.errors import GalleryError, NotImportedError
from h2hdb_ingest.model import GalleryChunk, SourceFile
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.tasks import batches_from_thread
from h2hdb_ingest.scan.containers import with_containers_listed
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.scan.gallery import GalleryReader
from h2hdb_ingest.scan.hashing import HashCache, MemoryHashCache, hash_files
from h2hdb_ingest.scan.options import ScanOptions
from h2hdb_ingest.scan.walk import Tree

FOLDERS_PER_BATCH = 256
_process_cache = MemoryHashCache()


@dataclass(frozen=True, slots=True)
class HeldBack:
    """A gallery that cannot be imported. Discard any chunks of it from earlier batches."""

    locator: str
    cause: str
    remedy: str

    @classmethod
    def of(cls, locator: str, problem: GalleryError) -> HeldBack:
        return cls(as_text(locator), problem.cause, problem.remedy)


@dataclass(slots=True)
class ScanBatch:
    galleries: list[GalleryChunk] = field(default_factory=list)
    held_back: list[HeldBack] = field(default_factory=list)


async def scan_batches(
    root: str | os.PathLike[str],
    *,
    options: ScanOptions | None = None,
    cache: HashCache | None = None,
) -> AsyncIterator[ScanBatch]:
    """Read every gallery below `root`, in no particular order and in bounded memory."""
    options = options or ScanOptions()
    cache = _process_cache if cache is None else cache  # An empty cache may be falsy.
    tree = Tree(await to_thread.run_sync(Path(root).resolve), options.ignore, options.other_formats)
    await to_thread.run_sync(lambda: tree.require_mounted(allow_empty=True))
    galleries = (folder for folder in tree.walk() if folder.is_candidate)
    async for folders in batches_from_thread(galleries, FOLDERS_PER_BATCH):
        async for readers in read_folders(tree, folders, cache, options):
            batch = ScanBatch()
            for reader, chunk in readers:
                if chunk:
                    batch.galleries.append(chunk)
                elif reader.problem and not isinstance(reader.problem, NotImportedError):
                    batch.held_back.append(HeldBack.of(reader.folder.locator, reader.problem))
            yield batch


async def scan(
    root: str | os.PathLike[str],
    *,
    options: ScanOptions | None = None,
    cache: HashCache | None = None,
) -> ScanBatch:
    """Return all galleries, complete and sorted by locator. Memory grows with the library."""
    result = ScanBatch()
    files: dict[str, list[SourceFile]] = {}
    async for batch in scan_batches(root, options=options, cache=cache):
        result.held_back += batch.held_back
        for chunk in batch.galleries:
            files.setdefault(chunk.locator, []).extend(chunk.files)
            if chunk.seal:
                all_files = tuple(sorted(files.pop(chunk.locator)))
                result.galleries.append(replace(chunk, files=all_files))
    result.galleries.sort(key=lambda gallery: gallery.locator)
    result.held_back.sort(key=lambda held: held.locator)
    return result


async def read_folders(
    tree: Tree, folders: list[Folder], cache: HashCache, options: ScanOptions
) -> AsyncIterator[list[tuple[GalleryReader, GalleryChunk | None]]]:
    """Yield batches of chunks. A gallery is split only if it alone exceeds the batch size."""
    async with aclosing(with_containers_listed(tree, folders, options)) as groups:
        async for group in groups:
            async with aclosing(_read_group(tree, group, cache, options)) as batches:
                async for batch in batches:
                    yield batch


async def _read_group(
    tree: Tree, folders: list[Folder], cache: HashCache, options: ScanOptions
) -> AsyncGenerator[list[tuple[GalleryReader, GalleryChunk | None]]]:
    pending = [GalleryReader(tree, folder, options.max_gid) for folder in reversed(folders)]
    while pending:
        readers = await to_thread.run_sync(_list_batch, pending, options)
        try:
            await hash_files([file for reader in readers for file in reader.listed], cache, options)
            batch = [(reader, reader.chunk()) for reader in readers]
            pending += [reader for reader in readers if not reader.finished]
            yield batch
        except BaseException:  # Unfinished readers hold their archives open.
            for reader in (*readers, *pending):
                reader.close()
            raise


def _list_batch(pending: list[GalleryReader], options: ScanOptions) -> list[GalleryReader]:
    readers: list[GalleryReader] = []
    room = options.batch_files
    while pending and len(readers) < options.batch_galleries:
        if readers and pending[-1].folder.file_count > room:
            break
        readers.append(pending.pop())
        readers[-1].list_next(room)
        room -= len(readers[-1].listed)
    return readers
