"""`probe.py FINDINGS ARGUMENTS` runs the real command, and notes where time and memory go."""

import json
import multiprocessing
import os
import re
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

findings = dict.fromkeys(
    ["core_seconds", "core_cpu_seconds", "renewal_seconds", "main_mb", "worker_mb"], 0
)


def peak_mb(process):
    with suppress(OSError, TypeError):  # It has just ended.
        status = Path(f"/proc/{process}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    return 0


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def note_peak(name, value):
    findings[name] = max(findings[name], value)


def watch_workers():
    while True:
        for worker in multiprocessing.active_children():
            note_peak("worker_mb", peak_mb(worker.pid))
        time.sleep(0.2)


def run():
    launched, komga = time.perf_counter(), Path(sys.argv[1]).with_name("komga")
    from h2hdb_ingest.catalog.core import Catalog
    from h2hdb_ingest.catalog.lease import Turn
    from h2hdb_ingest.cli.main import main

    call_once, renew = Catalog.call_once, Turn.renew

    async def timed_call_once(catalog, call, **options):
        return await call_once(catalog, lambda: timed_call(call), **options)

    def timed_call(call):
        started, cpu = time.perf_counter(), time.thread_time()
        if "first_book_seconds" not in findings and next(komga.glob("*.cbz"), None):
            findings["first_book_seconds"] = started - launched
        try:
            return call()
        finally:
            findings["core_cpu_seconds"] += time.thread_time() - cpu
            findings["core_seconds"] += time.perf_counter() - started

    async def timed_renewal(turn):
        started = time.perf_counter()
        await renew(turn)
        note_peak("renewal_seconds", time.perf_counter() - started)

    Catalog.call_once, Turn.renew = timed_call_once, timed_renewal
    threading.Thread(target=watch_workers, daemon=True).start()
    report = Path(sys.argv.pop(1))
    exit_code = main()
    note_peak("main_mb", peak_mb("self"))
    findings["loop_cpu_seconds"] = time.thread_time()
    report.write_text(json.dumps(findings))
    return exit_code


if __name__ == "__main__":
    sys.exit(run())
