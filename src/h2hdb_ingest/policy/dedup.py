"""The rules that detect spam pages and choose a winner among duplicate galleries."""

from dataclasses import dataclass

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.model import Header
from h2hdb_ingest.policy.names import resample_of

SPAM_OCCURRENCES = 3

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


def completeness(pages: int, locator: str, header: Header) -> tuple[object, ...]:
    return pages, resample_of(locator) is None, header.downloaded


def repeats_pages(file_count: int, repeated_hashes: int) -> bool:
    """True if nearly all of a gallery's pages occur in it twice."""
    rest = file_count - repeated_hashes
    return rest > 0 and 10 * repeated_hashes > 9 * rest


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    header: Header
    # 1 for a winner of the last plan, and 2 for one that an undone override had displaced.
    incumbent: int
    # Set only if `deduplication.prefer_originals` is on.
    resample: bool = False
    # The ID of the latest override that prefers it, and how well that override matches it.
    preferred: tuple[int, int] = (0, 0)
    # From `completeness`. Set only against a folder of the same gid, with `prefer_complete`.
    complete: tuple[object, ...] = (0, 0, 0)

    @property
    def precedence(self) -> tuple[object, ...]:
        """The sort key. The greatest wins, both among equal content and within one gid."""
        header = self.header
        original = all(tag.value.casefold() != "already uploaded" for tag in header.tags)
        # A copy of a local book has a longer name and a later date, and is no better for that.
        stated = (0, 0) if header.is_local else (len(header.title), header.downloaded)
        usual = original, *stated, self.incumbent, header.gid, self.name
        return self.preferred, not header.is_local, *self.complete, not self.resample, *usual


def deciding_rule(winner: Candidate, loser: Candidate) -> str:
    """Return the first of `RULES` on which the two differ."""
    comparisons = zip(RULES, winner.precedence, loser.precedence, strict=True)
    return next(rule for rule, won, lost in comparisons if won != lost)
