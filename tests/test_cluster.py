"""Encoding on a real Dask cluster, which is never needed and never changes a book."""

import os
import random
import signal
import time
from pathlib import Path

import pytest
from PIL import Image

from h2hdb_ingest.errors import RefusedError
from support import wait_until
from support.cluster import Cluster, files_in, make_certificates
from support.containers import seven_zipped
from support.downloaders import zipped
from support.galleries import encoded, galleryinfo, page

OUTAGE, UNUSED = "Cannot use the cluster", "A worker is not used"
OTHER_ROUNDING = """
import pic_scale
pic_scale.resize = lambda *given, real=pic_scale.resize: real(*given).point(lambda v: v ^ 3)
"""
SHORT_SILENCE_LIMIT = """
import sys
if "--once" in sys.orig_argv:
    import h2hdb_ingest.cluster.client as client
    client._SILENT_SECONDS = 10
"""
PAUSE_IN_TRANSFER = """
import asyncio, distributed
def dask_setup(worker):
    async def update_data(data):
        if not any(b"scan" in bytes(block) for block in data.values()):
            return worker.update_data(data)
        worker.status = distributed.Status.paused
        await asyncio.sleep(999)
    worker.handlers["update_data"] = update_data
"""
# Inserts code after a worker converts a page. `real` is the true result.
TAMPER = """
import os, time, pathlib, zlib
from h2hdb_ingest.imaging import pages
def convert(data, *more, original=pages.convert_page, **named):
    real = original(data, *more, **named)
    if b"scan" in data[:400]:
        {}
    return real
pages.convert_page = convert
"""


@pytest.fixture
def new_cluster(tmp_path):
    clusters = []

    def make(certificates=None):
        clusters.append(Cluster(tmp_path, certificates))
        return clusters[-1]

    yield make
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def cluster(new_cluster, library):
    cluster = new_cluster().start()
    library.configure("cluster", **cluster.settings, encode_locally=False)
    return cluster


def scans(library, count=3, pages=10, first=1, mark=""):
    library.configure("paths", max_image_short_side=32)
    for gid in range(first, first + count):
        library.add(
            f"Book [{gid}]",
            {f"{n}.jpg": page(f"scan{mark} {gid} {n}", (64, 96)) for n in range(pages)},
        )
    return library


def books(library):
    return {gid: found.artifacts[0].sha256 for gid, found in library.publications().items()}


def built_alone(library, new_library):
    twin = new_library()
    twin.configure(
        "paths",
        **{
            k: v
            for k, v in library.settings["paths"].items()
            if k not in ("cbz_path", "artifact_store_path")
        },
    )
    twin.configure("books", **library.settings.get("books", {}))
    twin.run()
    return books(twin)


def finished(process, library, code=0):
    """Wait for the pass, check that it logged only JSON and left no temporary file, and return
    the cluster's status.
    """
    assert process.wait(120) == code, process.log.read_text()
    assert all(line.startswith('{"time"') for line in process.log.read_text().splitlines()), (
        process.log.read_text()
    )
    assert list(library.store.glob("*.tmp")) == []
    library.check()
    return library.answer("status")["cluster"]


@pytest.mark.slow
def test_the_pages_of_a_solid_archive_are_encoded_locally(library, new_library, cluster):
    cluster.add_worker("one")
    scans(library).configure("paths", other_formats=True)
    library.add("Solid [4]", {"a.7z": seven_zipped({"1.jpg": page("scan", (64, 96))})})
    finished(library.start("--once"), library)
    assert "0001.jpg" in library.members(4)
    assert books(library) == built_alone(library, new_library)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["jpeg", "webp"])
def test_books_are_the_same_and_copied_pages_are_not_sent(
    library, new_library, new_cluster, format
):
    certificates = make_certificates(library.home / "certificates") if format == "jpeg" else None
    cluster, seen = new_cluster(certificates).start(), library.home / "seen"
    which = "'small' if b'small' in data else zlib.crc32(data)"
    note = TAMPER.format(f"print({which}, file=open({str(seen)!r}, 'a'))")
    for name in ("one", "two"):
        cluster.add_worker(name, first=note)
    scans(library, pages=20).configure("paths", other_formats=True)
    library.configure("books", format=format)
    library.configure("cluster", **cluster.settings, encode_locally=False)
    odd = {
        "1.jpg": page("cut", (300, 400))[:-9],
        "2.png": page(2, (90, 70), "PNG"),
        "3.png": page(3, (90, 70), "PNG")[:-40],
        "4.jpg": b"no image",
        "5.jpg": page("small scan", format=format.upper()),
    }
    library.add("Odd [4]", odd)
    packed = {"1.jpg": page("packed", (64, 96)), "galleryinfo.txt": galleryinfo().encode()}
    (library.downloads / "Packed [5].zip").write_bytes(zipped(packed))

    usage = finished(process := library.start("--once"), library)
    assert books(library) == built_alone(library, new_library)
    assert (sum(usage["workers"].values()), usage["here"]) == (64, 2)
    sent = seen.read_text().split()
    assert (len(set(sent)), "small" in sent) == (60, False)
    assert all(usage["workers"].values())
    assert len(process.logged("Page warning")) == 3
    assert process.logged(OUTAGE) == []
    assert f"two: {usage['workers']['two']} pages" in library.call("status").stdout

    library.add("Book [1]", {}, tags="other:retagged")
    assert finished(library.start("--once"), library) == usage  # The cluster was not contacted.
    assert library.members(1)["ComicInfo.xml"].count(b"retagged") == 1


@pytest.mark.slow
def test_a_worker_that_would_make_other_pages_is_not_used(library, new_library, cluster):
    cluster.add_worker("newer", first="import h2hdb_ingest; h2hdb_ingest.__version__ = '9.9'")
    cluster.add_worker(
        "rounding",
        first=OTHER_ROUNDING,
    )
    cluster.add_worker("cutting", first=TAMPER.format("return real._replace(data=real.data[:-9])"))
    cluster.add_worker("bare", first="import sys; sys.modules['h2hdb_ingest'] = None")
    usage = finished(process := scans(library).start("--once"), library)
    assert books(library) == built_alone(library, new_library)
    assert {entry["worker"]: entry["cause"] for entry in process.logged(UNUSED)} == usage["unused"]
    assert "its h2hdb-ingest is 9.9, and ours" in usage["unused"]["newer"]
    assert "other bytes" in usage["unused"]["rounding"]
    assert "cut short" in usage["unused"]["cutting"]
    assert "h2hdb_ingest" in usage["unused"]["bare"]
    assert usage["here"] == 30


@pytest.mark.parametrize("trouble", ["absent", "empty", "silent", "their certificate", "ours"])
@pytest.mark.slow
def test_without_a_cluster_the_pass_goes_on_with_one_warning(library, new_cluster, trouble):
    ours, strangers = (make_certificates(library.home / name) for name in ("ours", "strangers"))
    cluster = new_cluster(ours)
    if trouble != "absent":
        cluster.start()
    if trouble == "silent":
        cluster.scheduler.send_signal(signal.SIGSTOP)
    wrong = {
        "their certificate": {"ca_file": strangers / "ingest" / "ca.pem"},
        "ours": files_in(strangers / "ingest") | {"ca_file": ours / "ingest" / "ca.pem"},
    }
    library.configure("cluster", **cluster.settings | wrong.get(trouble, {}), encode_locally=False)
    usage = finished(process := scans(library).start("--once"), library)
    [warning] = process.logged(OUTAGE)
    assert (usage["here"], usage["trouble"], len(books(library))) == (30, warning["cause"], 3)
    assert (warning["cause"] == "it has no workers") == (trouble == "empty")
    assert ("certificate" in warning["cause"]) == (trouble in wrong), warning


def stuck_worker(cluster, name):
    """Return a worker that hangs on its first page, and a file that appears once it does."""
    marker = cluster.home / f"{name} is stuck"
    return cluster.add_worker(
        name, first=TAMPER.format(f"pathlib.Path({str(marker)!r}).touch(); time.sleep(999)")
    ), marker


@pytest.mark.parametrize("loss", ["worker killed", "worker frozen", "scheduler killed"])
@pytest.mark.slow
def test_a_loss_in_mid_pass_costs_no_book(library, new_library, cluster, in_every_process, loss):
    worker, is_stuck = stuck_worker(cluster, "one")
    in_every_process(SHORT_SILENCE_LIMIT)
    process = scans(library).start("--once")
    wait_until(is_stuck.exists)
    victim = cluster.scheduler if loss == "scheduler killed" else worker
    victim.send_signal(signal.SIGSTOP if loss == "worker frozen" else signal.SIGKILL)
    assert finished(process, library)["here"] == 30
    assert (len(process.logged(OUTAGE)), process.logged(UNUSED)) == (1, [])
    assert books(library) == built_alone(library, new_library)


def block_local_workers(in_every_process, until):
    wait = TAMPER.format(f"while not os.path.exists({str(until)!r}): time.sleep(0.1)")
    in_every_process(f"import sys\nif '--multiprocessing-fork' in sys.orig_argv: exec({wait!r})")


@pytest.mark.slow
def test_a_killed_worker_leaves_no_traceback_in_the_log(library, cluster, in_every_process):
    """Dask goes on with a transfer that we have cancelled, and the kill makes it fail."""
    worker = cluster.add_worker("one", "--no-nanny", "--memory-limit", "0", first=PAUSE_IN_TRANSFER)
    block_local_workers(in_every_process, until=(go := library.home / "go"))
    process = scans(library).start("--once")
    process.wait_for(OUTAGE)
    worker.kill()
    worker.wait()
    go.touch()
    assert finished(process, library)["here"] == 30
    assert "Traceback" not in process.log.read_text()


@pytest.mark.slow
def test_the_cluster_is_used_again_once_it_is_back_and_local_cores_work_too(
    library, new_cluster, in_every_process
):
    cluster, go = new_cluster(), library.home / "go"
    library.configure("cluster", **cluster.settings)
    library.configure("paths", cbz_workers=1)
    scans(library, count=4)
    block_local_workers(in_every_process, until=go)
    process = library.start("--once")
    process.wait_for(OUTAGE)
    cluster.start().add_worker("late")
    process.wait_for("Using the cluster")
    wait_until(lambda: len(list(library.store.glob("*.tmp"))) == 4)
    assert listening_ports(process) == []
    go.touch()
    usage = finished(process, library)
    assert (usage["workers"], usage["here"], usage["trouble"]) == ({"late": 30}, 10, None)
    assert len(process.logged(OUTAGE)) == 1


def listening_ports(process):
    own = {
        os.readlink(fd)
        for pid in (process.pid, *process.family())
        for fd in Path(f"/proc/{pid}/fd").iterdir()
        if fd.exists()
    }
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = [
        line.split()
        for table in tables
        if table.exists()
        for line in table.read_text().splitlines()
    ]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


@pytest.mark.parametrize("harm", ["os._exit(9)", "while True: pass"])
@pytest.mark.slow
def test_a_page_that_kills_workers_costs_only_its_gallery(library, cluster, in_every_process, harm):
    poison = TAMPER.format(f"if b'poison' in data[:400]:\n            {harm}")
    cluster.add_worker("one", "--nanny", first=poison)
    scans(scans(library), count=1, pages=12, first=4, mark=" poison")
    limit = "from h2hdb_ingest.cbz import book; book.PAGE_CPU_SECONDS = 3"
    in_every_process(
        f"import sys\n{limit}\nif '--multiprocessing-fork' in sys.orig_argv: exec({poison!r})"
    )
    finished(library.start("--once"), library, code=3)
    assert (set(books(library)), set(library.held_back())) == ({1, 2, 3}, {"Book [4]"})
    assert "Restarting worker" in wait_until(
        lambda: "Restarting" in (log := cluster.processes[1].log.read_text()) and log
    )


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "left_here"), [("400MB", 2), ("4GB", 1)])
def test_each_side_keeps_to_its_own_memory(library, new_library, cluster, limit, left_here):
    cluster.add_worker("one", "--no-nanny", "--memory-limit", limit)
    scans(library).configure("paths", page_memory_mb=400)
    large = {f"{side}.webp": page(side, (side, side), "WEBP") for side in (3200, 3600)}
    library.add("Large [4]", large)
    usage = finished(process := library.start("--once"), library)
    assert (usage["workers"], usage["here"]) == ({"one": 32 - left_here}, left_here)
    [warning] = process.logged("Page warning")
    assert warning["warning"].startswith("3600.webp: needs")
    assert books(library) == built_alone(library, new_library)


@pytest.mark.slow
def test_a_cpu_that_numpy_kills_can_still_offload(library, cluster, in_every_process):
    cluster.add_worker("one")
    in_every_process(
        "import os, sys\n"
        "sys.addaudithook(lambda e, a: e == 'import' and a[0] == 'numpy.version' and os._exit(4))"
    )
    assert finished(scans(library).start("--once"), library)["workers"] == {"one": 30}


@pytest.mark.slow
def test_a_service_that_offloads_can_also_look_for_lookalikes(library, cluster):
    cluster.add_worker("one")
    library.configure("schedule", similar_days=30)
    library.configure("resident", settle_seconds=0)
    service = scans(library).start()
    wait_until(lambda: service.logged("Job done") or service.logged("Job failed"), 120)
    assert service.logged("Job failed") == []
    scans(library, count=1, pages=20, first=4)
    wait_until(lambda: "Book [4].cbz" in library.komga_names(), 120)
    assert (service.stop(), service.logged(OUTAGE)) == (0, [])
    assert library.answer("status")["cluster"]["workers"] == {"one": 20}


@pytest.mark.slow
def test_workers_that_send_heartbeats_but_never_answer_are_not_waited_for(library, cluster):
    for name in ("one", "two"):
        cluster.add_worker(name, first=TAMPER.replace('b"scan"', 'b""').format("time.sleep(999)"))
    assert finished(process := scans(library).start("--once"), library)["here"] == 30
    assert process.log.read_text().count('"level": "warning"') == 1


@pytest.mark.slow
def test_a_book_that_fits_only_without_its_spool_is_built(library, cluster, small_disk):
    cluster.add_worker("one")
    small_disk(library.store, "6m")
    noise = (
        Image.frombytes("L", (420, 420), random.Random(n).randbytes(420**2)) for n in range(20)
    )
    library.add("Noise [1]", {f"{n}.png": encoded(image, "PNG") for n, image in enumerate(noise)})
    finished(library.start("--once"), library)
    assert 2.4e6 < library.artifact(1).stat().st_size < 4e6


@pytest.mark.slow
def test_a_stop_does_not_wait_for_the_cluster(library, cluster):
    _, is_stuck = stuck_worker(cluster, "one")
    service = scans(library).start()
    wait_until(is_stuck.exists)
    cluster.scheduler.send_signal(signal.SIGSTOP)
    assert service.stop() == 0
    wait_until(lambda: not service.family())
    # Had the stop been forced after its nine seconds, the lease would not have been shortened.
    assert library.core.get_gallery_ingest_state().lease_expires_at < time.time() + 5
    assert list(library.store.glob("*.tmp")) == []


@pytest.mark.slow
def test_dask_is_loaded_only_when_it_is_needed(library, in_every_process):
    library.configure("cluster", address="tcp://127.0.0.1:1")
    report = "import atexit, sys; atexit.register(lambda: 'dask' in sys.modules and print(1))"
    in_every_process(report)
    assert (done := scans(library, count=2, pages=8).cli("--once")).returncode == 0
    assert done.stdout == ""
    in_every_process("import sys; sys.modules['distributed'] = None")
    done = scans(library, first=3).cli("--once")
    assert (done.returncode, 'pip install ".[cluster]"' in done.stderr) == (2, True)
    library.configure("cluster", address="")
    assert library.cli("--once").returncode == 0


FILES = files_in(Path("certificates"))


@pytest.mark.parametrize(
    ("settings", "is_accepted"),
    [
        *(({"address": a}, True) for a in ("127.0.0.1:1", "tcp://localhost:1", "tcp://[::1]:1")),
        ({"address": "tls://desktop:8786", **FILES}, True),
        *(
            ({"address": address}, False)
            for address in (
                *("desktop:8786", "tcp://192.0.2.1:1", "tcp://0.0.0.0:1", "tls://127.0.0.1:1"),
                *("tcp://127.0.0.1.example.org:1", "tcp://127.0.0.1@example.org:1"),
                *("ws://127.0.0.1:1", "tcp://127.0.0.1", "tcp://:1"),
            )
        ),
        ({"address": "tcp://desktop:8786", **FILES}, False),
        ({"address": "tls://desktop:8786", **FILES, "key_file": None}, False),
    ],
)
def test_any_address_but_loopback_needs_certificates(library, settings, is_accepted):
    library.configure("cluster", **settings)
    if is_accepted:
        assert library.config.cluster.address == settings["address"]
    else:
        with pytest.raises(RefusedError, match="cluster: "):
            _ = library.config
