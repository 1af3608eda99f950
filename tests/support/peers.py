"""Other programs, each installed on its own and run as a black box.

They are our own releases, from this repository's history, PyPI's h2hdb-ingest, downloaders and a
comic server.
"""

import fcntl
import importlib.metadata
import subprocess
import sys
import tempfile

import pytest
from uv import find_uv_bin

from support import REPOSITORY, unavailable
from support.checker import signatures

RELEASES = {"1.0.0": "b5e0f8b", "1.1.0": "5ac60f4"}
# A release gets the versions that this checkout runs with, since they shape a book's bytes.
_SHARED_LIBRARIES = ("h2hdb", "imagecodecs", "pic-scale", "pillow")


def peer_python(version):
    return _installed(f"peer-{version}", [f"h2hdb-ingest=={version}"])


def downloader_python():
    return _installed("downloader", ["h2hdb-downloader==0.9.5"])


def gallery_dl_python():
    return _installed("gallery-dl", ["gallery-dl==1.32.18"])


def codex_command():
    return _installed("codex", ["codex==2.5.6"]).with_name("codex")


def released_python(version):
    commit = RELEASES[version]
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in _SHARED_LIBRARIES]
    with tempfile.NamedTemporaryFile(suffix=".tar.gz") as source:
        export = ["git", "-C", REPOSITORY, "archive", "--prefix=source/", "-o", source.name, commit]
        try:
            subprocess.run(export, check=True, capture_output=True)
        except FileNotFoundError, subprocess.CalledProcessError:
            pytest.skip(f"release {version} ({commit}) needs git and a clone with its history")
        return _installed(
            f"release-{version}", [f"h2hdb-ingest @ file://{source.name}", *pins], pins
        )


def books(library):
    return {path: stat for path, stat in signatures(library.store).items() if path.suffix == ".cbz"}


def assert_within(old, new, where=""):
    """Assert that all of `old` is in `new`, whose dictionaries may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            assert key in new, where
            if key != "remedy":  # Advice may name a newer setting.
                assert_within(value, new[key], f"{where}/{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            assert_within(*pair, f"{where}/{position}")
    else:
        assert old == new, where


def _installed(name, requirements, stamp=()):
    home = REPOSITORY / ".cache" / name
    home.parent.mkdir(exist_ok=True)
    done = home / "installed"
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and done.read_text() == repr(stamp)):
            for arguments in (
                ["venv", "--clear", "--python", sys.executable, home],
                ["pip", "install", "--compile-bytecode", "-p", home, *requirements],
            ):
                uv = subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True)
                if uv.returncode:
                    unavailable(f"cannot install {name}: {uv.stderr}")
            done.write_text(repr(stamp))
    return home / "bin" / "python"
