"""Withdrawing the downloads that the core queues for galleries that are not really gone."""

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.requests import download_tokens, withdraw_download
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.store.state_file import StateFile


async def our_downloads(catalog: Catalog, state: StateFile) -> dict[int, str]:
    """Return the tokens of the requests that our removals caused and that are still queued."""
    ours = state.queued_downloads
    queued = await download_tokens(catalog) if ours else {}
    # A request with another token has been made again by the user.
    return {gid: queued[gid] for gid in ours if gid in queued and ours[gid] in (None, queued[gid])}


async def forget_returned_galleries(run: Pass) -> None:
    """Withdraw the downloads that our removals queued, for galleries that have come back."""
    state, ours = run.state, await our_downloads(run.catalog, run.state)
    still_gone = await run.index.absences.still_gone({*ours, *state.removed})
    for gid in ours.keys() - still_gone:
        await withdraw_download(run.catalog, gid, ours.pop(gid))
        log.info("Withdrew a download, since its gallery is there", gid=gid)
    state.queued_downloads = dict(ours)
    state.removed = {gid: removed for gid, removed in state.removed.items() if gid in still_gone}
