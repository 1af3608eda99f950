"""Endpoints for monitoring: Prometheus metrics, and the status as JSON."""

from collections.abc import Mapping

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    disable_created_metrics,
    generate_latest,
)
from starlette.responses import JSONResponse, Response

from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.resident.history import PassHistory
from h2hdb_ingest.resident.jobs import job_statuses
from h2hdb_ingest.resident.process import running_passes
from h2hdb_ingest.web.request import RequestContext

# Well within Prometheus's default timeout of ten seconds.
_WAIT_SECONDS = 5
_PREFIX = "h2hdb_ingest_"


async def api_status(ctx: RequestContext) -> Response:
    health, statistics = await ctx.app.report(_WAIT_SECONDS)
    if statistics.error or not statistics.status:
        failure = {"error": as_text(str(statistics.error)), "health": health.model_dump()}
        return JSONResponse(failure, 503)
    running = await running_passes(ctx.app.config)
    fresh = {"health": health, "running": running, "jobs": await job_statuses(ctx.app.config)}
    status = statistics.status.model_copy(update=fresh)
    return Response(status.model_dump_json(ensure_ascii=True), media_type="application/json")


async def metrics(ctx: RequestContext) -> Response:
    """Return the metrics. An unknown figure is left out, so that no alert takes it for zero."""
    health, statistics = await ctx.app.report(_WAIT_SECONDS)
    history, registry = await PassHistory.load_or_empty(ctx.app.config), CollectorRegistry()

    def gauge(name: str, description: str, value: float | None) -> None:
        if value is not None:
            Gauge(_PREFIX + name, description, registry=registry).set(value)

    def gauges(name: str, description: str, label: str, values: Mapping[str, float]) -> None:
        family = Gauge(_PREFIX + name, description, [label], registry=registry)
        for key, value in values.items():
            family.labels(key.replace(" ", "_")).set(value)

    gauge("healthy", "1 if `health` would exit 0", health.healthy)
    conditions = Gauge(
        f"{_PREFIX}condition", "1 for what is wrong or waits", ["level", "name"], registry=registry
    )
    for condition in health.conditions:
        conditions.labels(condition.level, condition.name).set(1)
    gauge(
        "consecutive_failures",
        "Passes that failed since the last good one",
        history.failures_in_a_row,
    )
    disable_created_metrics()
    Counter(f"{_PREFIX}failures", "Passes that failed", registry=registry).inc(history.failures)
    gauges("free_bytes", "Free space where these are kept", "place", statistics.free_bytes)
    if jobs := await job_statuses(ctx.app.config):
        failures = {job.name: job.failures for job in jobs if job.last_run}
        last_runs = {job.name: job.last_run.timestamp() for job in jobs if job.last_run}
        next_runs = {job.name: job.next_run.timestamp() for job in jobs}
        # Prometheus keeps the label `job` for itself.
        gauges("job_consecutive_failures", "0 if the job's last run succeeded", "name", failures)
        gauges("job_last_run_timestamp_seconds", "End of the job's last run", "name", last_runs)
        gauges("job_next_run_timestamp_seconds", "When the job is next due", "name", next_runs)
    if status := statistics.status:
        gauges(
            "galleries",
            "Galleries by state",
            "state",
            {str(s): n for s, n in statistics.galleries.items()},
        )
        if (last := status.last_pass) and last.finished:
            gauge(
                "last_success_timestamp_seconds",
                "End of the last good pass",
                last.finished.timestamp(),
            )
            gauge("last_pass_duration_seconds", "Length of the last good pass", last.seconds)
        if store := status.store:
            gauge("store_bytes", "Current books in the store", store.current.bytes)
            gauge("history_bytes", "Books that `prune` could delete", store.historical.bytes)
        if catalog := status.catalog:
            gauge("catalog_bytes", "A SQLite catalog's file", catalog.bytes)
            gauge("catalog_history_bytes", "About what `compact` would free", catalog.history_bytes)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
