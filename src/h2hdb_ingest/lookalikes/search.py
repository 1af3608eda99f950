"""Finding the pairs of books that share pages, among millions of hashes, in n log n.

Hashes that differ in a few bits sort next to each other under some permutation of their bits. So
they are sorted under several permutations, and each is compared only with its neighbours.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_PERMUTATIONS, _NEIGHBOURS, _MAX_DISTANCE = 12, 3, 6
# The search misses some pages of a true pair, so it asks for less than `compare_books` does.
_MIN_PAGES, _MIN_SHARE = 2, 0.25

type Hashes = NDArray[np.uint64]


def candidate_pairs(hashes: Hashes, page_counts: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Return pairs of book positions. `hashes` holds each book's page hashes in turn."""
    books = np.repeat(np.arange(len(page_counts), dtype=np.int64), page_counts)
    # A match packs a page with a later book that has a similar page, so no page counts twice.
    matches = np.empty(0, np.int64)
    rng = np.random.default_rng(0)
    for _ in range(_PERMUTATIONS):
        keys = _permute_bits(hashes, rng.permutation(64))
        pages = np.argsort(keys)
        keys, found = keys[pages], [matches]
        for step in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(np.bitwise_count(keys[step:] ^ keys[:-step]) <= _MAX_DISTANCE)
            one, other = np.sort([pages[near], pages[near + step]], axis=0)
            found.append((one << 32 | books[other])[books[one] != books[other]])
        # `return_counts` makes NumPy sort, which is many times faster here than its hash table.
        matches, _ = np.unique(np.concatenate(found), return_counts=True)
    pairs, shared = np.unique(books[matches >> 32] << 32 | matches & 0xFFFFFFFF, return_counts=True)
    first, second = pairs >> 32, pairs & 0xFFFFFFFF
    shorter = np.minimum(page_counts[first], page_counts[second])
    enough = (shared >= _MIN_PAGES) & (shared >= _MIN_SHARE * shorter)
    return zip(first[enough].tolist(), second[enough].tolist(), strict=True)


def _permute_bits(hashes: Hashes, places: NDArray[np.int64]) -> Hashes:
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.uint64)
    keys = np.zeros_like(hashes)
    for column, byte in zip(
        places.reshape(8, 8), hashes.view(np.uint8).reshape(-1, 8).T, strict=True
    ):
        keys |= (bits << column.astype(np.uint64)).sum(axis=1, dtype=np.uint64)[byte]
    return keys
