"""Finding the pairs of books that share pages, among millions of hashes, in n log n.

Hashes that differ in a few bits come to lie side by side under some order of their bits. So they
are sorted under several, and each is compared with its next neighbours alone.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_ORDERS, _NEIGHBOURS, _MAX_DISTANCE = 12, 3, 6
# The search misses some pages of a true pair, so it asks for less than the verdict does.
_LEAST_PAGES, _LEAST_SHARE = 2, 0.25

type Hashes = NDArray[np.uint64]


def candidate_pairs(hashes: Hashes, page_counts: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """`hashes` are those of one book after another. Yields the books' positions."""
    books = np.repeat(np.arange(len(page_counts), dtype=np.int64), page_counts)
    # Each is a page and a later book that has its like, so that no page counts twice.
    sightings = np.empty(0, np.int64)
    orders = np.random.default_rng(0)
    for _ in range(_ORDERS):
        keys = _with_bits_in_order(hashes, orders.permutation(64))
        pages = np.argsort(keys)
        keys, found = keys[pages], [sightings]
        for step in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(np.bitwise_count(keys[step:] ^ keys[:-step]) <= _MAX_DISTANCE)
            one, other = np.sort([pages[near], pages[near + step]], axis=0)
            found.append((one << 32 | books[other])[books[one] != books[other]])
        # Asked for counts, NumPy sorts. Its hash table is many times slower on millions.
        sightings, _ = np.unique(np.concatenate(found), return_counts=True)
    pairs, shared = np.unique(
        books[sightings >> 32] << 32 | sightings & 0xFFFFFFFF, return_counts=True
    )
    first, second = pairs >> 32, pairs & 0xFFFFFFFF
    shorter = np.minimum(page_counts[first], page_counts[second])
    enough = (shared >= _LEAST_PAGES) & (shared >= _LEAST_SHARE * shorter)
    return zip(first[enough].tolist(), second[enough].tolist(), strict=True)


def _with_bits_in_order(hashes: Hashes, places: NDArray[np.int64]) -> Hashes:
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.uint64)
    keys = np.zeros_like(hashes)
    for column, byte in zip(
        places.reshape(8, 8), hashes.view(np.uint8).reshape(-1, 8).T, strict=True
    ):
        keys |= (bits << column.astype(np.uint64)).sum(axis=1, dtype=np.uint64)[byte]
    return keys
