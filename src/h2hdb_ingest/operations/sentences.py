"""What the terminal and the web page say in the same words."""

from collections.abc import Iterator

from h2hdb_ingest.cluster.usage import ClusterUsage
from h2hdb_ingest.operations.explain import Account
from h2hdb_ingest.runtime.words import counted


def standing(account: Account) -> Iterator[str]:
    """Whether a gallery is in the library, and why."""
    if held := account.held_back:
        yield from (f"Held back: {held.cause}.", held.remedy)
    if account.in_library:
        yield f"In the library as gid {account.gid}{', as it was before' if held else ''}."
    elif defeat := account.lost_to:
        yield f"Not in the library: it has the same {defeat.shared} as {defeat.winner}."
        yield f"That one wins because {defeat.rule}."
    elif other := account.not_imported:
        yield from (f"Not imported: {other.cause}.", other.remedy)
    elif account.removed_at:
        yield f"Removed from the library on {account.removed_at[:10]}, when its folder was gone."
    elif any(override.verb == "hide" for override in account.overrides):
        yield "Not in the library: it is hidden."
    else:
        yield "Not in the library." if held else "Seen, and waiting to be published."
    yield from (f"Override {entry.override} applies: {entry.verb}." for entry in account.overrides)
    if held and account.in_library and any(o.verb.endswith("-page") for o in account.overrides):
        yield "While it is held back, its book keeps the pages that it had."
    if account.deletion_requested:
        yield "Its deletion is requested, so deleting the folder queues no download."
    elif account.on_deletion_view:
        yield f"Warning: the core's deletion view lists this folder, as {account.on_deletion_view}."
    if account.download_queued:
        yield "A download of it is queued."


def describe_cluster_usage(shares: ClusterUsage) -> Iterator[str]:
    if shares.trouble:
        yield f"Not usable when it was last tried: {shares.trouble}"
    for name, pages in [*sorted(shares.workers.items()), ("This machine", shares.here)]:
        yield f"{name}: {counted(pages, 'page')}, {pages / (shares.pages or 1):.0%}"
    yield from (f"{name} is not used: {why}" for name, why in sorted(shares.unused.items()))
