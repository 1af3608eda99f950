"""Listing and hashing RAR, 7z, tar and PDF files in workers, since their parsers can crash."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import replace
from itertools import batched

import anyio
from anyio import to_thread

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.machine import usable_cpus
from h2hdb_ingest.policy.names import as_text, leaf
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.scan.metadata.readers import METADATA_READERS
from h2hdb_ingest.scan.options import ScanOptions
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.sources.archive import REPACK, detect_container
from h2hdb_ingest.workers.containers import list_container
from h2hdb_ingest.workers.memory import PageBudget
from h2hdb_ingest.workers.pool import WorkerDiedError, WorkerPool

# The listings of one group are in memory together.
_GROUP_PER_WORKER = 4
# Workers limit the CPU time of each member. This limit also ends one that hangs.
_BASE_SECONDS, _SLOWEST_BYTES_PER_SECOND = 1800, 100_000
_METADATA_SUFFIXES = (*METADATA_READERS, ".json")


async def with_containers_listed(
    tree: Tree, folders: list[Folder], options: ScanOptions
) -> AsyncGenerator[list[Folder]]:
    """Yield the folders in groups. Each that needs a worker has its `unpacked` or a `problem`."""
    paths = await to_thread.run_sync(_paths_to_unpack, tree, folders)
    yield [folder for folder in folders if folder.locator not in paths]
    if not paths:
        return

    async def list_one(folder: Folder) -> None:
        path = paths[folder.locator]
        seconds = _BASE_SECONDS + folder.bytes // _SLOWEST_BYTES_PER_SECOND
        try:
            folder.unpacked = await pool.run(
                list_container, path, _METADATA_SUFFIXES, budget, time_limit=seconds
            )
        except GalleryError as error:
            folder.problem = error
        except WorkerDiedError:
            cause = f"Unpacking {as_text(leaf(path))} took too much time or memory, or crashed"
            folder.problem = GalleryError(cause, REPACK)

    workers = min(options.hash_workers, usable_cpus(), len(paths))
    with PageBudget.open(options.page_memory_mb, workers) as budget, WorkerPool(workers) as pool:
        # Copies, so that the caller's list does not keep the listings alive.
        packed = (replace(folder) for folder in folders if folder.locator in paths)
        for group in batched(packed, workers * _GROUP_PER_WORKER, strict=False):
            async with anyio.create_task_group() as tasks:
                for folder in sorted(group, key=lambda folder: -folder.bytes):
                    tasks.start_soon(list_one, folder)
            yield list(group)


def _paths_to_unpack(tree: Tree, folders: list[Folder]) -> dict[str, str]:
    paths = {}
    for folder in folders:
        if (folder.is_archive or folder.packed_in) and not (folder.problem or folder.bad_entry):
            path = tree.archive_path(folder)
            with suppress(GalleryError):  # Opening it as a ZIP then reports the same.
                if detect_container(path).unpacker:
                    paths[folder.locator] = path
    return paths
