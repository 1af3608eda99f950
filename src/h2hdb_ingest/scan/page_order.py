"""Putting a gallery's pages into the order that its metadata states."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence

from h2hdb_ingest.policy.names import collision_key, leaf, reading_order


def stated_order(paths: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Map each page that `names` lists to the path whose place in natural order it takes.

    The listed pages swap places among themselves, so every other file stays where it is.
    """
    by_stem: dict[str, list[str]] = defaultdict(list)
    for path in sorted(paths, key=reading_order):
        by_stem[_stem(path)].append(path)
    listed = []
    for name in names:
        # The extension only breaks ties, since the pages may have been converted.
        if candidates := by_stem[_stem(name)]:
            listed.append(next((path for path in candidates if leaf(path) == name), candidates[0]))
            candidates.remove(listed[-1])
    return dict(zip(listed, sorted(listed, key=reading_order), strict=True))


def _stem(path: str) -> str:
    return collision_key(os.path.splitext(leaf(path))[0])
