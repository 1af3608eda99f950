"""The jobs of the `schedule` section, run by the real service."""

from support import wait_until

SECOND = 1 / 86_400


def serve(library, fault=None, **schedule):
    library.configure("resident", poll_seconds=0.2, settle_seconds=0)
    library.configure("schedule", **schedule)
    return library.start(fault=fault)


def jobs(library):
    return {job["name"]: job for job in library.answer("status")["jobs"]}


def results(service, name):
    return [entry["result"] for entry in service.logged("Job done") if entry["job"] == name]


def test_every_job_runs_and_is_shown_and_a_restart_repeats_none(library):
    library.add_many(1)
    every = {f"{name}_days": 30 for name in ("compact", "verify", "similar", "backup")}
    service = serve(library, **every, backup_path=library.home / "backups")
    service.wait_for("Job done", 4)
    assert service.stop() == 0
    before = jobs(library)
    assert before["verify"]["last_result"] == "Checked 1 of 1 book: no damage"
    assert before["compact"]["last_result"].startswith("Not needed")
    assert before["similar"]["last_result"] == "Found 0 pairs"
    [backup] = (library.home / "backups").iterdir()
    assert f"Wrote {backup}" in library.call("status").stdout

    service = library.start()
    service.wait_for("Pass done")
    library.add("New [2]")
    wait_until(lambda: "New [2].cbz" in library.komga_names())
    assert service.stop() == 0
    assert jobs(library) == before
