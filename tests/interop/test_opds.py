"""The real h2hdb-opds, on loopback, serves what we publish."""

import json
import sys

import httpx

from support import free_port, is_listening, on_both_databases, wait_until
from support.galleries import page
from support.processes import Process


@on_both_databases
def test_a_book_is_downloaded_from_its_current_and_its_historical_revision(library):
    folder = library.add("Book [1]", title="A sample")
    library.sync()
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    settings = {
        "artifact_root": str(library.store),
        "public_base_url": address,
        "core": library.settings["core"],
        "server": {"host": "127.0.0.1", "port": port},
    }
    (library.home / "opds.json").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "h2hdb_opds", "--config", library.home / "opds.json"]
    library.processes.append(Process(command, library.home / "opds.log"))
    wait_until(lambda: is_listening(port))

    with httpx.Client(trust_env=False) as client:

        def acquisition_link():
            [entry] = client.get(f"{address}/opds/v2/publications").json()["publications"]
            assert entry["metadata"]["title"] == "A sample"
            return next(link["href"] for link in entry["links"] if "acquisition" in link["rel"])

        old_link, old_bytes = acquisition_link(), library.artifact(1).read_bytes()
        (folder / "1.jpg").write_bytes(page("replaced"))
        library.sync()
        assert (
            client.get(acquisition_link()).content == library.artifact(1).read_bytes() != old_bytes
        )
        assert client.get(old_link).content == old_bytes
        assert library.cli("prune", "--older-than", 0).returncode == 0
        assert client.get(old_link).status_code == 404
