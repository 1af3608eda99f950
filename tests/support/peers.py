"""PyPI's h2hdb-ingest, which is another program, installed on its own and run as a black box."""

import fcntl
import subprocess
import sys

from uv import find_uv_bin

from support import REPOSITORY, unavailable


def peer_python(version):
    home = REPOSITORY / ".cache" / f"peer-{version}"
    home.parent.mkdir(exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "bin" / "h2hdb-ingest").exists():
            for arguments in (
                ["venv", "--clear", "--python", sys.executable, home],
                ["pip", "install", "--compile-bytecode", "-p", home, f"h2hdb-ingest=={version}"],
            ):
                done = subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True)
                if done.returncode:
                    unavailable(f"cannot install PyPI's h2hdb-ingest {version}: {done.stderr}")
    return home / "bin" / "python"
