"""The rules that tell adverts from pages and pick one gallery among equals."""

from dataclasses import dataclass

from h2hdb_ingest.model import Header

SPAM_OCCURRENCES = 3

# Why one gallery beats another, in the order of `Candidate.precedence`.
RULES = (
    "it is not tagged 'already uploaded'",
    "its title is longer",
    "it was downloaded later",
    "it was in the library first",
    "its gid is greater",
    "its name sorts later",
)


def is_spam(distinct_artists: int, most_artists_in_one_gallery: int) -> bool:
    """For a file seen `SPAM_OCCURRENCES` times: do its galleries have too many artists?"""
    return 0 < 2 * most_artists_in_one_gallery < distinct_artists


def is_most(part: int, whole: int) -> bool:
    return 2 * part > whole


def repeats_pages(file_count: int, repeated_hashes: int) -> bool:
    rest = file_count - repeated_hashes
    return rest > 0 and 10 * repeated_hashes > 9 * rest


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    header: Header
    incumbent: bool

    @property
    def precedence(self) -> tuple[object, ...]:
        """The greatest wins, both among equal content and within one gid."""
        header = self.header
        original = all(tag.value.casefold() != "already uploaded" for tag in header.tags)
        title_length = len(header.title)
        return original, title_length, header.downloaded, self.incumbent, header.gid, self.name


def deciding_rule(winner: Candidate, loser: Candidate) -> str:
    comparisons = zip(RULES, winner.precedence, loser.precedence, strict=True)
    return next(rule for rule, won, lost in comparisons if won != lost)
