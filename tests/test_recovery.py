"""The procedures in docs/recovery.md."""

import shutil

import pytest

from h2hdb_ingest.errors import RefusedError
from support.library import STATE


@pytest.mark.parametrize(("lost", "rebuilt"), [("*", 2), (f"{STATE}*", 0)], ids=["store", "state"])
def test_a_lost_store_or_state_is_rebuilt_on_request(library, lost, rebuilt):
    library.add_many(2)
    library.sync()
    for path in (*library.store.glob(lost), *library.komga.iterdir()):
        path.unlink()
    with pytest.raises(RefusedError, match="--rebuild-store"):
        library.run()
    assert library.sync(allow_removals=True).books_built == rebuilt
    assert library.komga_names() == {"Book [1].cbz", "Book [2].cbz"}


@pytest.mark.slow
@pytest.mark.parametrize("catalog", ["older", "new"])
def test_an_older_or_a_new_catalog_is_taken_on_request(library, empty_catalog, catalog):
    library.add_many(1)
    library.sync()
    older = shutil.copy(library.config.sqlite_path, library.home / "older")
    library.add("New [2]")
    library.sync()
    shutil.copy(older if catalog == "older" else empty_catalog, library.config.sqlite_path)
    with pytest.raises(RefusedError, match=r"docs/recovery\.md"):
        library.run()
    assert library.call("--once", "--accept-catalog", "--dry-run").returncode == 0
    assert "--accept-catalog" in library.call("--once").stderr
    done = library.call("--once", "--accept-catalog")
    assert (done.returncode, "Book built" in done.stderr) == (0, False)
    assert library.sync().books_built == 0
    assert library.komga_names() == {"Book [1].cbz", "New [2].cbz"}
