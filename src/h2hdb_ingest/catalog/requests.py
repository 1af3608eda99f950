"""The catalog's two queues: requests to download a gallery, and to delete one."""

import itertools
from collections.abc import Container

import anyio
import h2hdb

from h2hdb_ingest.catalog.core import PAGE, Catalog
from h2hdb_ingest.policy.names import LOCAL_IDS
from h2hdb_ingest.store.local_ids import local_ids_path


async def deletion_requests(catalog: Catalog) -> list[int]:
    return await catalog.call(catalog.core.get_gallery_deletion_requests)


async def has_requests(catalog: Catalog) -> bool:
    return bool(await deletion_requests(catalog) or await download_urls(catalog))


async def request_deletion(catalog: Catalog, gid: int) -> None:
    await catalog.call(catalog.core.request_gallery_deletion, gid)


async def request_download(catalog: Catalog, gid: int, url: str) -> None:
    await catalog.call(catalog.core.request_download, gid, url)


async def download_urls(catalog: Catalog) -> dict[int, str]:
    return {r.gid: r.url for r in await catalog.call(catalog.core.get_download_requests)}


async def download_tokens(catalog: Catalog) -> dict[int, str]:
    return {r.gid: r.token for r in await catalog.call(catalog.core.get_download_requests)}


async def withdraw_download(catalog: Catalog, gid: int, token: str) -> None:
    """Withdraw a download request, unless it has been requested again since `token`."""
    await catalog.call(
        catalog.core.complete_download_request, h2hdb.DownloadRequest(gid, "", token)
    )


async def withdraw_local_downloads(catalog: Catalog) -> None:
    """Withdraw the downloads that the core has queued for local books, which no site has.

    A downloader gets no turn until ours is complete, even if we are killed, so it sees none.
    """
    config = catalog.config
    if config.paths.local_books or await anyio.Path(local_ids_path(config)).exists():
        await withdraw_downloads(catalog, LOCAL_IDS)


async def withdraw_downloads(catalog: Catalog, gids: Container[int]) -> None:
    for gid, token in (await download_tokens(catalog)).items():
        if gid in gids:
            await withdraw_download(catalog, gid, token)


async def has_stale_deletion_request(catalog: Catalog) -> bool:
    """True if a deletion is requested for a gid that is already gone. Only a build clears it."""
    for gids in itertools.batched(await deletion_requests(catalog), PAGE, strict=False):
        states = await catalog.call(catalog.core.get_candidate_states, gids)
        if not all(state.cataloged for state in states.values()):
            return True
    return False
