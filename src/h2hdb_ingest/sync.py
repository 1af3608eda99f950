"""One pass: from the download folder to a catalog revision, the store and Komga."""

from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.decide import decide_winners
from h2hdb_ingest.steps.instalments import size_instalment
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
    instalment = outdated = 0
    scan = None
    while True:
        if scan is None:
            results.append(scan := await scan_library(run, await size_instalment(run, instalment)))
        findings = scan.findings
        plan = await decide_winners(run, findings)
        results.append(built := await prepare_books(run, builder, findings, plan))
        if built.failures:
            continue
        await name_books(run, plan)
        if publication := await publisher.publish(findings, plan, insist=outdated >= _PATIENCE):
            results += [publication, await publisher.clean_up(findings, publication)]
            if not findings.postponed.galleries:
                return Summary.of(results)
            instalment, outdated, scan = instalment + 1, 0, None
        elif (outdated := outdated + 1) == 1 or findings.postponed.galleries:
            scan = None  # What changed under the plan is now held back, and gets another chance.
