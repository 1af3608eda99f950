import collections
import functools
import itertools
import multiprocessing
import os
import shutil
import subprocess

import h2hdb
import hypothesis
import pytest

pytest.register_assert_rewrite("support")

from support import faults  # noqa: E402
from support.library import Library  # noqa: E402
from support.mariadb import MariaDB  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

_get_context = multiprocessing.get_context


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests, as CI does")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "quick_cases(*positions): the test's other cases are slow; counted from 0"
    )
    _keep_temporary_files_in_memory(config)


def _keep_temporary_files_in_memory(config):
    """Use /dev/shm if it has room. A full run uses the real disk."""
    memory = "/dev/shm"
    if _runs_everything(config) or "TMPDIR" in os.environ or not os.access(memory, os.W_OK):
        return
    if shutil.disk_usage(memory).free > 4 << 30:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", memory)


def _runs_everything(config):
    return config.option.all or os.environ.get("CI")


def pytest_collection_modifyitems(config, items):
    """Deselect the slow tests, unless this is a full run or files were named."""
    if _runs_everything(config) or config.args_source.name == "ARGS":
        return
    slow, positions = [], collections.defaultdict(itertools.count)
    for item in items:
        if item.get_closest_marker("slow") or _is_on_mariadb(item):
            slow.append(item)
        elif quick := item.get_closest_marker("quick_cases"):
            position = next(positions[item.parent, item.originalname])
            if position not in quick.args:
                slow.append(item)
    config.hook.pytest_deselected(items=slow)
    items[:] = [item for item in items if item not in slow]


def _is_on_mariadb(item):
    return "mariadb" in item.fixturenames or "mariadb" in item.name


@pytest.fixture(scope="session", autouse=True)
def forked_workers():
    """Fork the workers of in-process passes from a server that has the imaging modules loaded.

    Spawning them is most of the cost of a small pass. Commands that a test starts still spawn.
    """
    multiprocessing.set_forkserver_preload(["support.preload"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            multiprocessing,
            "get_context",
            lambda method=None: _get_context("forkserver" if method == "spawn" else method),
        )
        yield


@pytest.fixture(scope="session", autouse=True)
def cached_schema_checks(pytestconfig):
    """Run the core's full schema check once for each SQLite schema, except in a full run.

    It costs as much as three small passes, and nearly every catalog is a copy of one template.
    """
    check, passed = h2hdb.H2HDB.check_compatibility, set()

    def check_once(core):
        if (database := core.config.database).sql_type != "sqlite":
            return check(core)
        result = core.check_readiness()
        schema = frozenset(Library.query(database.database, "SELECT sql FROM sqlite_master"))
        if schema not in passed:
            result = check(core)
            passed.add(schema)
        return result

    with pytest.MonkeyPatch.context() as patch:
        if not _runs_everything(pytestconfig):
            patch.setattr(h2hdb.H2HDB, "check_compatibility", check_once)
        yield


@pytest.fixture
def spawned_workers(monkeypatch):
    """Start workers as the product does, for tests of their start-up, environment or memory."""
    monkeypatch.setattr(multiprocessing, "get_context", _get_context)


@pytest.fixture(scope="session")
def mariadb():
    server = MariaDB("--innodb-flush-log-at-trx-commit=0")
    yield server
    server.close()


@pytest.fixture(scope="session")
def empty_catalog(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "catalog.sqlite3"
    database = {"sql_type": "sqlite", "database": str(path)}
    h2hdb.H2HDB(h2hdb.CoreConfig.model_validate({"database": database})).migrate()
    return path


@pytest.fixture
def backend(request):
    return getattr(request, "param", "sqlite")


@pytest.fixture
def new_library(request, backend, tmp_path, empty_catalog):
    libraries, numbers = [], itertools.count()

    def make(server=None):
        home = tmp_path / f"library-{next(numbers)}"
        if server or backend == "mariadb":
            library = Library(home, (server or request.getfixturevalue("mariadb")).new_database())
            library.core.migrate()
        else:
            catalog = home / "catalog" / "catalog.sqlite3"
            library = Library(home, {"sql_type": "sqlite", "database": str(catalog)})
            catalog.parent.mkdir()
            shutil.copy(empty_catalog, catalog)
        libraries.append(library)
        return library

    yield make
    for library in libraries:
        for process in library.processes:
            process.destroy()


@pytest.fixture
def library(new_library):
    return new_library()


@pytest.fixture
def in_every_process(monkeypatch, tmp_path, spawned_workers):
    """Return a function that makes every new Python, workers included, run some code first."""

    def install(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


@pytest.fixture
def aged_files(monkeypatch):
    """In-process passes trust the hashes of new files, as if `let_files_age` had been called."""
    monkeypatch.setattr("h2hdb_ingest.scan.hashing.RACY_NS", 0)


@pytest.fixture
def strike(monkeypatch):
    """Inject a fault with `support.faults.wrap`, and remove it when the test ends."""
    return functools.partial(faults.wrap, setattr=monkeypatch.setattr)


@pytest.fixture
def bind():
    """Return a function that bind-mounts a folder or, given one argument, unmounts it."""
    mounts = set()

    def mount(place, folder=None):
        command = ["mount", "--bind", folder, place] if folder else ["umount", "--lazy", place]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip("mounting needs privileges")
        mounts.add(place)

    yield mount
    for place in mounts:
        subprocess.run(["umount", "--lazy", place], capture_output=True)


@pytest.fixture
def small_disk():
    mounts = []

    def mount(path, size="4m"):
        path.mkdir(exist_ok=True)
        command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip("mounting a small disk needs privileges")
        mounts.append(path)

    yield mount
    for path in mounts:
        subprocess.run(["umount", "--lazy", path], capture_output=True)
