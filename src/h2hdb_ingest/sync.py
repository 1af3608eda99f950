"""One pass: from the download folder to a catalog revision, the store and Komga."""

from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.decide import decide_winners
from h2hdb_ingest.steps.name import name_books
from h2hdb_ingest.steps.prepare import Builder, prepare_books
from h2hdb_ingest.steps.publisher import Publisher
from h2hdb_ingest.steps.recover import recover
from h2hdb_ingest.steps.results import Result, Summary
from h2hdb_ingest.steps.scan import scan_library

# After this many outdated plans, one goes out as it was read: galleries that never stop
# changing must not keep the others unpublished.
_PATIENCE = 3


async def synchronize(run: Pass, builder: Builder, publisher: Publisher) -> Summary:
    await recover(run)
    results: list[Result | None] = [await publisher.finish_interrupted()]
    results.append(scan := await scan_library(run))
    outdated = 0
    while True:
        plan = await decide_winners(run, scan.findings)
        results.append(built := await prepare_books(run, builder, scan.findings, plan))
        if built.failures:
            continue
        await name_books(run, plan)
        if publication := await publisher.publish(
            scan.findings, plan, insist=outdated >= _PATIENCE
        ):
            leftovers = await publisher.clean_up(scan.findings, publication)
            return Summary.of([*results, publication, leftovers])
        # What changed under the plan is now held back. It gets one more chance in this pass.
        if (outdated := outdated + 1) == 1:
            results.append(scan := await scan_library(run))
