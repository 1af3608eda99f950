"""Withdrawing a download that a removal queued, once the gallery is back or is only hidden."""

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import download_tokens, withdraw_download
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.runtime.logs import log


async def withdraw_hidden_downloads(catalog: Catalog, hidden: set[int]) -> None:
    """The core has no way to hide a gallery but to leave it out, for which it queues a download."""
    for gid, token in (await download_tokens(catalog)).items() if hidden else ():
        if gid in hidden:
            await withdraw_download(catalog, gid, token)


async def still_ours(catalog: Catalog, noted: dict[int, str | None]) -> dict[int, str]:
    """The noted requests that are still queued. One with another token is the user's."""
    queued = await download_tokens(catalog) if noted else {}
    return {
        gid: queued[gid] for gid in noted if gid in queued and noted[gid] in (None, queued[gid])
    }


async def withdraw_needless_downloads(catalog: Catalog, index: Index) -> dict[int, str]:
    """Returns the tokens of our requests that remain."""
    noted = await index.caused_downloads.tokens()
    ours = await still_ours(catalog, noted)
    for gid in await index.caused_downloads.returned() & ours.keys():
        await withdraw_download(catalog, gid, ours.pop(gid))
        log.info("Withdrew a download, since its gallery is back", gid=gid)
    if ours != noted:
        await index.caused_downloads.replace(ours)
    return ours
