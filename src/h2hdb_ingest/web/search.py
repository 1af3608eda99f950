"""The search for look-alikes, run as the command, whose memory is then not this process's."""

import json
import subprocess
import sys
from pathlib import Path

import anyio
from anyio.abc import TaskGroup


class Search:
    def __init__(self, config_file: Path, tasks: TaskGroup) -> None:
        self.is_running = False
        self.failure: str | None = None
        self._command = [sys.executable, "-m", "h2hdb_ingest", "--log-json", "similar"]
        self._command += ["--config", str(config_file)]
        self._tasks = tasks

    def start(self) -> None:
        if not self.is_running:
            self.is_running, self.failure = True, None
            self._tasks.start_soon(self._run)

    async def _run(self) -> None:
        try:
            await anyio.run_process(self._command, stdout=subprocess.DEVNULL)
        except OSError as error:
            self.failure = f"It could not be started: {error.strerror}."
        except subprocess.CalledProcessError as error:
            self.failure = _last_words(error)
        finally:
            self.is_running = False


def _last_words(error: subprocess.CalledProcessError) -> str:
    try:
        return "{cause}. {remedy}".format_map(json.loads(error.stderr.splitlines()[-1]))
    except ValueError, LookupError:
        return f"It ended with code {error.returncode}. Run `h2hdb-ingest similar` to see why."
