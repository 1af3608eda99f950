import anyio
from structlog.testing import capture_logs

from h2hdb_ingest.runtime import progress
from h2hdb_ingest.runtime.tasks import in_background


async def test_long_work_is_logged_at_least_once_a_minute(tmp_path, monkeypatch):
    assert progress.LOG_SECONDS + progress.BUSY_SECONDS <= 60
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.02)
    monkeypatch.setattr(progress, "BUSY_SECONDS", 0.01)
    work = progress.Progress("scanning", done=3, unit="files")
    with capture_logs() as events, anyio.fail_after(60):
        async with in_background(lambda: progress.keep_heartbeat(work, tmp_path / "heartbeat")):
            while len(events) < 2:
                await anyio.sleep(0.01)
    assert (events[1]["event"], events[1]["phase"], events[1]["done"]) == ("Working", "scanning", 3)
    assert (await progress.Heartbeat.read(tmp_path / "heartbeat")).progress == work
