"""One pass: from the download folder to a catalog revision, the store and Komga."""

import itertools

from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.steps.cleanup import clean_up
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.decide import decide_winners
from h2hdb_ingest.steps.name import name_books
from h2hdb_ingest.steps.prepare import prepare_books
from h2hdb_ingest.steps.publish import publish, require_room_in_komga, tell_komga
from h2hdb_ingest.steps.recover import recover
from h2hdb_ingest.steps.scan import scan_library
from h2hdb_ingest.steps.stage import stage_plan

# After this many outdated plans, one goes out as it was read: galleries that never stop
# changing must not keep the others unpublished.
_PATIENCE = 3


async def synchronize(run: Pass, turn: Turn) -> None:
    await recover(run, turn)
    await scan_library(run)
    for attempt in itertools.count(1):
        await decide_winners(run)
        while not await prepare_books(run):
            await decide_winners(run)
        await name_books(run)
        build = await stage_plan(run, turn)
        if await publish(run, build, insist=attempt > _PATIENCE):
            break
        # What changed under the plan is now held back. It gets one more chance in this pass.
        if attempt == 1:
            await scan_library(run)
    await tell_komga(run)
    await clean_up(run, turn)
    require_room_in_komga(run)
