"""The overview: health, progress, the latest passes and disk use."""

import shlex
from typing import NamedTuple

from starlette.responses import Response

from h2hdb_ingest.catalog.compaction import backup_of
from h2hdb_ingest.resident.history import PassHistory, Usage
from h2hdb_ingest.resident.jobs import job_statuses
from h2hdb_ingest.resident.process import is_pass_requested, running_passes
from h2hdb_ingest.web.request import WAIT_SECONDS, RequestContext

_LAYERS = ("current", "historical", "catalog")


async def overview(ctx: RequestContext) -> Response:
    config = ctx.app.config
    health, statistics = await ctx.app.report(WAIT_SECONDS)
    history = await PassHistory.load_or_empty(config)
    usage = sorted(filter(None, [*history.usage, statistics.usage]), key=lambda day: day.at)
    running, catalog = await running_passes(config), config.sqlite_path
    # An import with `--once` or the quickstart does not need the service.
    expected = health.named("service") if running.keys() == {"once"} else None
    return ctx.render(
        "overview",
        statistics=statistics,
        health=health,
        conditions=[condition for condition in health.conditions if condition is not expected],
        running=running,
        delete_old_catalog=catalog and shlex.join(["rm", str(backup_of(catalog))]),
        is_pass_requested=is_pass_requested(config),
        jobs=await job_statuses(config),
        passes=history.passes[::-1],
        usage=usage,
        plot=plot(usage) if len(usage) > 1 else None,
    )


class Plot(NamedTuple):
    most_bytes: int
    # The points of each layer's polygon, by its name.
    areas: dict[str, str]


def plot(usage: list[Usage]) -> Plot:
    most = max(sum(getattr(day, layer) for layer in _LAYERS) for day in usage)
    span = (usage[-1].at - usage[0].at).total_seconds() or 1
    across = [100 * (day.at - usage[0].at).total_seconds() / span for day in usage]
    floor, areas = [100.0] * len(usage), {}
    for layer in _LAYERS:
        top = [
            y - 100 * getattr(day, layer) / (most or 1) for y, day in zip(floor, usage, strict=True)
        ]
        outline = [*zip(across, top, strict=True), *reversed([*zip(across, floor, strict=True)])]
        areas[layer], floor = " ".join(f"{x:.2f},{y:.2f}" for x, y in outline), top
    return Plot(most, areas)
