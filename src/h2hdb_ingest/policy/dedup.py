"""The rules that detect spam pages and choose a winner among duplicate galleries."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.model import Header
from h2hdb_ingest.policy.names import resample_of

SPAM_OCCURRENCES = 3
_UNRANKED = (0, 0, 0)

_FULL_SIZE, _LATER = "it is the full-size download", "it was downloaded later"
# Why one gallery beats another, in the order of `Candidate.precedence`.
RULES = (
    "an override prefers it",
    "it has a gid",
    *("it has more pages", _FULL_SIZE, _LATER),
    _FULL_SIZE,
    "it is not tagged 'already uploaded'",
    "its title is longer",
    _LATER,
    "it was in the library first",
    "its gid is greater",
    "its name sorts later",
)


def is_spam(distinct_artists: int, most_artists_in_one_gallery: int) -> bool:
    """True if a file seen at least `SPAM_OCCURRENCES` times spans too many artists."""
    return 0 < 2 * most_artists_in_one_gallery < distinct_artists


def is_majority(part: int, whole: int) -> bool:
    return 2 * part > whole


def is_resample(locator: str, settings: Deduplication) -> bool:
    return settings.prefer_originals and resample_of(locator) is not None


def completeness(pages: int | None, locator: str, header: Header) -> tuple[object, ...]:
    """Rank a folder among those of its gid. Pages are counted only with `prefer_complete`."""
    return _UNRANKED if pages is None else (pages, resample_of(locator) is None, header.downloaded)


def repeats_pages(file_count: int, repeated_hashes: int) -> bool:
    """True if nearly all of a gallery's pages occur in it twice."""
    rest = file_count - repeated_hashes
    return rest > 0 and 10 * repeated_hashes > 9 * rest


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    locator: str
    header: Header
    # 1 for a winner of the last plan, and 2 for one that an undone override had displaced.
    incumbent: int
    # Set only if `deduplication.prefer_originals` is on.
    resample: bool
    # The ID of the latest override that prefers it, or 0.
    preferred: int
    # From `completeness`. It counts only against a folder of the same gid.
    complete: tuple[object, ...]

    @property
    def precedence(self) -> tuple[object, ...]:
        """The sort key. The greatest wins, both among equal content and within one gid."""
        header = self.header
        original = all(tag.value.casefold() != "already uploaded" for tag in header.tags)
        # A copy of a local book has a longer name and a later date, and is no better for that.
        stated = (0, 0) if header.is_local else (len(header.title), header.downloaded)
        usual = original, *stated, self.incumbent, header.gid, self.name
        return self.preferred, not header.is_local, *self.complete, not self.resample, *usual


def best_of(rivals: Iterable[Candidate]) -> Candidate:
    """Return the winner: the best folder of each gid goes on to compete with the others."""
    by_gid = {rival.header.gid: rival for rival in sorted(rivals, key=lambda r: r.precedence)}
    return max(by_gid.values(), key=lambda rival: replace(rival, complete=_UNRANKED).precedence)


def deciding_rule(winner: Candidate, loser: Candidate) -> str:
    """Say why `winner` beat `loser`, which is nearly always the first of `RULES` that differs."""
    if winner.preferred:
        return f"override {winner.preferred} prefers it"
    if winner.header.gid != loser.header.gid:
        winner, loser = replace(winner, complete=_UNRANKED), replace(loser, complete=_UNRANKED)
    # Every winner is the incumbent from its second pass on, so that is given as the reason only
    # where it would lose otherwise.
    loser = replace(loser, incumbent=0)
    for incumbent in (0, 1):
        if (precedence := replace(winner, incumbent=incumbent).precedence) > loser.precedence:
            comparisons = zip(RULES, precedence, loser.precedence, strict=True)
            return next(rule for rule, won, lost in comparisons if won != lost)
    return "it is the best of all the copies"  # A third one beat the loser, and lost to it.
