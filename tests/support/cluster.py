"""A real Dask scheduler and real workers, on 127.0.0.1."""

import subprocess
import sys

from support import REPOSITORY, free_port, is_listening, wait_until
from support.processes import Process


def make_certificates(folder):
    subprocess.run(
        [REPOSITORY / "scripts" / "certificates.sh", folder], check=True, capture_output=True
    )
    return folder


def files_in(folder):
    return {f"{name}_file": folder / f"{name}.pem" for name in ("ca", "cert", "key")}


class Cluster:
    def __init__(self, home, certificates=None):
        self.home, self.port, self.processes = home, free_port(), []
        self.address = f"{'tls' if certificates else 'tcp'}://127.0.0.1:{self.port}"
        self.settings, self._flags = {"address": self.address}, ["--no-dashboard"]
        if certificates:
            self.settings |= files_in(certificates / "ingest")
            files = files_in(certificates / "helper").values()
            for flag, file in zip(("--tls-ca-file", "--tls-cert", "--tls-key"), files, strict=True):
                self._flags += [flag, file]

    def start(self):
        self.scheduler = self._dask(
            "scheduler", "--host", self.address, "--dashboard-address", "127.0.0.1:0"
        )
        wait_until(lambda: is_listening(self.port))
        return self

    def add_worker(self, name, *flags, first=""):
        """Start a worker, which runs the code in `first` before anything else."""
        flags = [
            "--name",
            name,
            "--nthreads",
            "1",
            "--host",
            "127.0.0.1",
            *(flags or ["--no-nanny"]),
        ]
        if first:
            (preload := self.home / f"preload_{name}.py").write_text(first)
            flags += ["--preload", preload]
        worker = self._dask("worker", self.address, "--local-directory", self.home, *flags)
        wait_until(lambda: "Registered to" in worker.log.read_text() or worker.poll())
        assert worker.poll() is None, worker.log.read_text()
        return worker

    def close(self):
        for process in self.processes:
            process.destroy()

    def _dask(self, program, *arguments):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.dask_{program}",
            *arguments,
            *self._flags,
        ]
        self.processes.append(Process(command, self.home / f"dask-{len(self.processes)}.log"))
        return self.processes[-1]
