"""The rate limit on revisions that the service starts itself, and the cost of history."""

import time
from datetime import UTC, datetime

import pytest

from support import wait_until
from support.galleries import page


@pytest.fixture
def limited(library):
    """A rate limit of about one revision in two days, which one change has just used up."""
    library.configure("resident", catalog_mb_per_day=0.002)
    library.add_many(1)
    library.sync(rate_limited=True)
    library.add("First [2]")
    assert library.sync(rate_limited=True).publications == 2
    return library


@pytest.mark.slow
def test_a_change_waits_with_its_book_built_and_goes_out_in_time(limited, monkeypatch):
    revision, _ = limited.revision, limited.add("Second [3]")
    summary = limited.sync(rate_limited=True)
    assert (limited.revision, summary.books_built, summary.publications) == (revision, 1, 2)
    status = limited.answer("status")
    assert (status["waiting"]["added"], "Waiting:    1 added" in limited.call("status").stdout) == (
        1,
        True,
    )
    until = datetime.fromisoformat(status["waiting"]["until"])
    assert (until - datetime.now(UTC)).days in (1, 2, 3)

    (limited.komga / "First [2].cbz").unlink()
    assert limited.answer("prune", "--older-than", 0)["books"] == 0
    summary = limited.sync(rate_limited=True)
    assert (summary.books_built, summary.komga_changes, limited.revision) == (0, 1, revision)

    monkeypatch.setattr("h2hdb_ingest.steps.rate_limit.time", Clock(until.timestamp() + 1))
    summary = limited.sync(rate_limited=True)
    assert (summary.added, summary.books_built, limited.answer("status")["waiting"]) == (1, 0, None)


class Clock:
    def __init__(self, now):
        self.time = lambda: now


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("section", "settings"),
    [
        ("resident", {"catalog_mb_per_day": None}),
        ("resident", {"catalog_mb_per_day": 1000}),
        ("paths", {"cbz_grouping": "date-yyyy"}),
    ],
)
def test_a_new_setting_takes_effect_at_once(limited, section, settings):
    limited.add("Second [3]")
    limited.configure(section, **settings)
    assert limited.sync(rate_limited=True).publications == 3


@pytest.mark.slow
def test_a_small_library_never_notices(library):
    [folder] = library.add_many(1)
    for edit in range(4):
        (folder / "1.jpg").write_bytes(page(edit))
        assert library.sync(rate_limited=True).waiting is None


@pytest.mark.slow
def test_the_service_waits_but_a_hand_over_and_once_publish(limited):
    limited.configure("resident", poll_seconds=0.2, settle_seconds=0)
    limited.add("Second [3]")
    service = limited.start()
    service.wait_for("Pass done")
    assert set(limited.publications()) == {1, 2}
    turn = wait_until(lambda: limited.core.claim_download_turn(lease_seconds=300))
    limited.core.finish_download_turn(turn, limited.core.request_download(3))
    wait_until(lambda: "Second [3].cbz" in limited.komga_names())
    assert service.stop() == 0
    limited.add("Third [4]")
    assert (limited.call("--once").returncode, len(limited.publications())) == (0, 4)


@pytest.mark.slow
def test_the_service_publishes_what_waits_when_its_time_comes(limited):
    usage = f'{{"bytes": 3606, "at": {time.time()}}}'
    limited.query(
        limited.config.index_path, "UPDATE meta SET value = ? WHERE key = 'rate limit'", usage
    )
    limited.configure("resident", catalog_mb_per_day=0.0864, settle_seconds=0)  # A byte a second.
    limited.add("Second [3]")
    limited.start()
    wait_until(lambda: "Second [3].cbz" in limited.komga_names())


@pytest.mark.slow
def test_status_says_what_history_costs_and_what_frees_it(library):
    tags = ", ".join(f"other:subject {number}" for number in range(20))
    folders = [library.add(f"Book [{gid}]", 8, tags=tags) for gid in range(1, 101)]
    library.run()
    sizes = []
    for edit in range(5):
        (folders[0] / "1.jpg").write_bytes(page(edit))
        library.run()
        sizes.append(library.config.sqlite_path.stat().st_size)
    catalog, words = library.answer("status")["catalog"], library.call("status").stdout
    assert catalog["revision_bytes"] == pytest.approx((sizes[4] - sizes[1]) / 3, rel=0.25)
    assert "`compact` would free" in words and "`prune --older-than 0` would free" in words
    result = library.answer("compact")
    freed = result["bytes_before"] - result["bytes_after"]
    assert catalog["history_bytes"] == pytest.approx(freed, rel=0.25)
